//! The files that a generation's settings came from.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SettingsError;

/// The largest settings file, env file, certificate chain or key, in bytes.
const FILE_LIMIT: u64 = 1 << 20;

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
        let text = match self.0.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(read_text(path).map_err(unreadable)?),
        };
        Ok(text.trim_start_matches('\u{feff}'))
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
