//! The files that a generation's settings came from.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::SettingsError;
use crate::descriptor_path;
use crate::singletons::stable_hash;

/// The largest settings file, env file, certificate chain or key, in bytes.
const FILE_LIMIT: u64 = 1 << 20;
/// Begins the name of a text that is used only if its file cannot be read.
const SPARE: &str = "spare ";
/// Begins the name of what a pipe or a descriptor has given. Its path follows.
const READ_ONCE: &str = "once ";

/// The text of each file, by the setting that names it.
///
/// The master keeps these, so that a template that dies comes back with what it read the first
/// time, whatever is on disk by then.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Files {
    /// Flat, so that a binary with another protocol reads far enough to say that.
    #[serde(flatten)]
    texts: BTreeMap<String, String>,
    /// A link that a deploy has yet to point at this release's folder, and that folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redirect: Option<(PathBuf, PathBuf)>,
    #[serde(skip)]
    is_in_template: bool,
}

impl Files {
    /// The same for a template, in which `/dev/stdin` and the like are not what the operator meant.
    pub fn in_template(self) -> Self {
        Self { is_in_template: true, ..self }
    }

    /// The texts by their names, as a restart carries them.
    pub fn texts(&self) -> BTreeMap<String, String> {
        self.texts.clone()
    }

    /// The reverse of [`texts`](Self::texts).
    pub fn of_texts(texts: BTreeMap<String, String>) -> Self {
        Self { texts, ..Self::default() }
    }

    /// What a new generation begins with: only what cannot be read again.
    pub fn for_next_generation(&self) -> Self {
        let mut next = Self { redirect: None, ..self.clone() };
        next.texts.retain(|name, _| name.starts_with(READ_ONCE));
        next
    }

    /// Returns the text of the file that `setting` names, reading it only the first time.
    pub fn read(&mut self, setting: &'static str, path: &Path) -> Result<&str, SettingsError> {
        // Only that one names several files.
        let name = if setting == "tls-sni" {
            format!("{setting} {}", path.display())
        } else {
            setting.to_owned()
        };
        let unreadable = |source| SettingsError::Unreadable { setting, path: path.into(), source };
        if !self.texts.contains_key(&name) {
            let spare = self.texts.remove(&format!("{SPARE}{name}"));
            let text = self.fetch(setting, path).or_else(|error| spare.ok_or(error));
            self.texts.insert(name.clone(), text.map_err(unreadable)?);
        }
        Ok(self.texts[&name].trim_start_matches('\u{feff}'))
    }

    fn fetch(&mut self, setting: &str, path: &Path) -> io::Result<String> {
        let name = format!("{READ_ONCE}{}", path.display());
        if let Some(first) = self.texts.get(&name) {
            return Ok(first.clone());
        }
        let is_descriptor = descriptor_path::number(path).is_some();
        if is_descriptor && self.is_in_template {
            return Err(io::Error::other(
                "a descriptor can be read only at the start (stop and start the server, or name a file)",
            ));
        }
        let redirected =
            self.redirect.as_ref().and_then(|(link, folder)| redirect(path, link, folder));
        let path = redirected.as_deref().unwrap_or(path);
        let bytes = read_bytes(path)?;
        // Outside of its blocks, a PEM file may hold any bytes.
        let text = if is_tls(setting) {
            bytes.into_iter().map(char::from).collect()
        } else {
            utf_8(bytes)?
        };
        if is_descriptor || !fs::metadata(path)?.is_file() {
            self.texts.insert(name, text.clone());
        }
        Ok(text)
    }

    /// A hash of the texts that make a release what it is. Certificates do not, and are renewed by themselves.
    pub fn hash_of_settings(&self) -> u64 {
        self.hash(|name| !is_tls(name) && !name.starts_with(SPARE) && !name.starts_with(READ_ONCE))
    }

    /// A hash of the authorities of `tls-client-ca`.
    pub fn hash_of_client_authorities(&self) -> u64 {
        self.hash(|name| name == "tls-client-ca")
    }

    fn hash(&self, is_wanted: impl Fn(&str) -> bool) -> u64 {
        let texts = self.texts.iter().filter(|(name, _)| is_wanted(name));
        stable_hash(
            texts.map(|(name, text)| format!("{name}\0{text}\0")).collect::<String>().as_bytes(),
        )
    }

    /// The same files for a rollback, but that those of TLS are read again: the old certificates may
    /// have expired. For one that is gone from the disk, the `running` generation's copy stands in.
    pub fn for_rollback(&self, running: &Self) -> Self {
        let kept = self.texts.iter().filter(|(name, _)| !is_tls(name));
        let kept = kept.map(|(name, text)| (name.clone(), text.clone()));
        let spares = self.texts.iter().chain(&running.texts).filter(|(name, _)| is_tls(name));
        let spares = spares.map(|(name, text)| (format!("{SPARE}{name}"), text.clone()));
        Self { texts: kept.chain(spares).collect(), ..Self::default() }
    }
}

/// What `path` would lead to if `link` led to `folder`, if it passes through that link.
pub fn redirect(path: &Path, link: &Path, folder: &Path) -> Option<PathBuf> {
    let identity = |path: &Path| path.symlink_metadata().ok().map(|own| (own.dev(), own.ino()));
    let link = identity(link)?;
    let start = path.ancestors().find(|part| identity(part) == Some(link))?;
    Some(folder.join(path.strip_prefix(start).ok()?))
}

fn is_tls(setting: &str) -> bool {
    setting.starts_with("tls-")
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?.take(FILE_LIMIT + 1);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

fn utf_8(bytes: Vec<u8>) -> io::Result<String> {
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8 text (save it as UTF-8)"))
}

/// Leaves out the texts, which may hold secrets.
impl fmt::Debug for Files {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.texts.keys()).finish()
    }
}
