//! The files that a generation's settings came from.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SettingsError;

/// The largest settings file, env file, certificate chain or key, in bytes.
const FILE_LIMIT: u64 = 1 << 20;
/// Begins the name of a text that is used only if its file cannot be read.
const SPARE: &str = "spare ";

/// The text of each file, by the setting that names it.
///
/// The master keeps these, so that a template that dies comes back with what it read the first
/// time, whatever is on disk by then.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Files(BTreeMap<String, String>);

impl Files {
    /// Returns the text of the file that `setting` names, reading it only the first time.
    pub fn read(&mut self, setting: &'static str, path: &Path) -> Result<&str, SettingsError> {
        self.read_as(setting.to_owned(), setting, path)
    }

    /// Like [`read`](Self::read), for a setting that names several files.
    pub fn read_one_of(
        &mut self,
        setting: &'static str,
        path: &Path,
    ) -> Result<&str, SettingsError> {
        self.read_as(format!("{setting} {}", path.display()), setting, path)
    }

    fn read_as(
        &mut self,
        name: String,
        setting: &'static str,
        path: &Path,
    ) -> Result<&str, SettingsError> {
        let unreadable = |source| SettingsError::Unreadable { setting, path: path.into(), source };
        if !self.0.contains_key(&name) {
            let spare = self.0.remove(&format!("{SPARE}{name}"));
            let text = read_text(path).or_else(|error| spare.ok_or(error)).map_err(unreadable)?;
            self.0.insert(name.clone(), text);
        }
        Ok(self.0[&name].trim_start_matches('\u{feff}'))
    }

    /// The same files for a rollback, but that those of TLS are read again: the old certificates may
    /// have expired. For one that is gone from the disk, the `running` generation's copy stands in.
    pub fn for_rollback(&self, running: &Self) -> Self {
        let is_tls = |(name, _): &(&String, &String)| name.starts_with("tls-");
        let kept = self.0.iter().filter(|file| !is_tls(file));
        let kept = kept.map(|(name, text)| (name.clone(), text.clone()));
        let spares = self.0.iter().chain(&running.0).filter(is_tls);
        Self(
            kept.chain(spares.map(|(name, text)| (format!("{SPARE}{name}"), text.clone())))
                .collect(),
        )
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(FILE_LIMIT + 1);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8 text (save it as UTF-8)"))
}

/// Leaves out the texts, which may hold secrets.
impl fmt::Debug for Files {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}
