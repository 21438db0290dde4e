//! Merging the sources of settings: flags over the environment, over the file, over the builder.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Address, Files, Form, KEYS, Key, Settings, env_file};

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A file cannot be read.
    #[error("cannot read the --{setting} file {}: {source}", path.display())]
    Unreadable {
        /// The setting that names the file.
        setting: &'static str,
        /// The file.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// Something that was written makes no sense.
    #[error("{place}: {cause}")]
    Invalid {
        /// The flag, the variable, or the file and line.
        place: String,
        /// What is wrong, and what would be right.
        cause: String,
    },
}

/// Where settings come from.
pub struct Sources<'a> {
    /// The flags that were given, by name. A repeated flag's values are joined with commas.
    pub flags: &'a BTreeMap<String, String>,
    /// The process's environment.
    pub environment: BTreeMap<String, String>,
    /// The application's changes to the defaults.
    pub builder: &'a dyn Fn(&mut Settings),
    /// Whether systemd passed sockets.
    pub socket_activated: bool,
}

impl std::fmt::Debug for Sources<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Sources").field("flags", self.flags).finish_non_exhaustive()
    }
}

/// The outcome of [`Sources::load`].
#[derive(Debug)]
pub struct Loaded {
    /// The settings.
    pub settings: Settings,
    /// The variables of the env file.
    pub variables: BTreeMap<String, String>,
    /// Variables that look like misspelt settings. They are no error, because others set
    /// variables too: Kubernetes sets `TINE_PORT` for a service called tine.
    pub warnings: Vec<String>,
}

impl Sources<'_> {
    /// Reads and checks the settings. Files come from `files` if they are there, and are added
    /// to it if not.
    pub fn load(mut self, files: &mut Files) -> Result<Loaded, SettingsError> {
        let config = self.config();
        let mut settings = self.merge(config.as_deref(), files)?;

        let mut variables = BTreeMap::new();
        if let Some(path) = settings.env_file {
            variables =
                env_file::parse(files.read("env-file", &path)?).map_err(|(line, cause)| {
                    SettingsError::Invalid { place: at_line(&path, line), cause }
                })?;
            self.environment.extend(variables.clone());
            settings = self.merge(config.as_deref(), files)?;
            settings.env_file = Some(path);
        }

        if settings.bind.is_empty() && settings.plain_bind.is_empty() {
            settings.bind.push(self.default_address()?);
        }
        Ok(Loaded { settings, variables, warnings: self.misspelt_variables() })
    }

    /// Finds the control socket. A broken file is in the way only if nothing else names the
    /// socket, so that `ctl` still works when the operator most needs it.
    pub fn control_path(self) -> Result<Option<PathBuf>, SettingsError> {
        let without_files =
            self.merge(None, &mut Files::default()).ok().and_then(|settings| settings.control);
        match self.load(&mut Files::default()) {
            Ok(loaded) => Ok(loaded.settings.control),
            Err(error) => without_files.map(Some).ok_or(error),
        }
    }

    fn config(&self) -> Option<PathBuf> {
        self.flags
            .get("config")
            .map(String::as_str)
            .or(self.variable("TINE_CONFIG"))
            .map(PathBuf::from)
    }

    /// An empty variable counts as unset, as `NAME=` does in a Compose file or a unit.
    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn under_kubernetes(&self) -> bool {
        self.variable("KUBERNETES_SERVICE_HOST").is_some()
    }

    fn merge(&self, config: Option<&Path>, files: &mut Files) -> Result<Settings, SettingsError> {
        let mut settings = self.defaults();
        (self.builder)(&mut settings);
        for key in KEYS {
            let text = (key.show)(&settings);
            set(&mut settings, key, &text, || "the application's settings".to_owned())?;
        }
        if let Some(path) = config {
            apply_file(&mut settings, path, files.read("config", path)?)?;
        }
        for key in KEYS {
            if let Some(text) = self.flags.get(&key.name()) {
                set(&mut settings, key, text, || format!("--{}", key.name()))?;
            } else if let Some(text) = self.variable(&key.variable()) {
                set(&mut settings, key, text, || key.variable())?;
            }
        }
        Ok(settings)
    }

    fn defaults(&self) -> Settings {
        let mut settings = Settings::default();
        if self.under_kubernetes() {
            settings.drain_delay = Duration::from_secs(5);
        }
        // systemd separates several directories with colons.
        if let Some(directory) =
            self.variable("RUNTIME_DIRECTORY").and_then(|all| all.split(':').next())
        {
            settings.control = Some(Path::new(directory).join("control.sock"));
            settings.pidfile = Some(Path::new(directory).join("master.pid"));
        }
        settings
    }

    fn default_address(&self) -> Result<Address, SettingsError> {
        let address = match self.variable("PORT") {
            _ if self.socket_activated => return Ok(Address::Systemd(None)),
            Some(text) => {
                let port = text.parse().map_err(|_| SettingsError::Invalid {
                    place: "PORT".to_owned(),
                    cause: format!("{text:?} is not a port: expected 0 to 65535, or use --bind"),
                })?;
                (Ipv4Addr::UNSPECIFIED, port)
            }
            None if self.under_kubernetes() => (Ipv4Addr::UNSPECIFIED, 8080),
            None => (Ipv4Addr::LOCALHOST, 8080),
        };
        Ok(Address::Tcp(address.into()))
    }

    fn misspelt_variables(&self) -> Vec<String> {
        let misspelt = |variable: &String| {
            let meant = closest_key(variable.strip_prefix("TINE_")?)?.variable();
            (meant != *variable)
                .then(|| format!("{variable} is not a setting (did you mean {meant}?)"))
        };
        self.environment.keys().filter_map(misspelt).collect()
    }
}

fn at_line(path: &Path, line: usize) -> String {
    format!("{}, line {line}", path.display())
}

fn set(
    settings: &mut Settings,
    key: &Key,
    text: &str,
    place: impl Fn() -> String,
) -> Result<(), SettingsError> {
    (key.set)(settings, text.trim()).map_err(|expected| SettingsError::Invalid {
        place: place(),
        cause: format!("bad value {text:?} for {}: {expected}", key.name()),
    })
}

fn closest_key(name: &str) -> Option<&'static Key> {
    let name = name.to_lowercase().replace('-', "_");
    let distances = KEYS.iter().map(|key| (strsim::damerau_levenshtein(key.field, &name), key));
    distances
        .filter(|(distance, _)| *distance <= 2)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, key)| key)
}

fn apply_file(settings: &mut Settings, path: &Path, text: &str) -> Result<(), SettingsError> {
    let line_number = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    let table: BTreeMap<toml::Spanned<String>, toml::Value> =
        toml::from_str(text).map_err(|error| {
            let number = line_number(error.span().map_or(0, |span| span.start));
            let line: String =
                text.lines().nth(number - 1).unwrap_or("").chars().take(80).collect();
            let cause = format!(
                "{line:?} is not TOML: {} (write lines such as: drain-timeout = \"20s\")",
                error.message()
            );
            SettingsError::Invalid { place: at_line(path, number), cause }
        })?;

    for (name, value) in &table {
        let place = || at_line(path, line_number(name.span().start));
        let invalid = |cause| SettingsError::Invalid { place: place(), cause };
        let name = name.get_ref();
        let Some(key) = KEYS.iter().find(|key| key.name() == *name) else {
            let remedy = match closest_key(name) {
                _ if value.is_table() => "the file has no sections".to_owned(),
                Some(key) => format!("did you mean {}?", key.name()),
                None => "--help lists the settings".to_owned(),
            };
            return Err(invalid(format!("unknown key {name:?} ({remedy})")));
        };
        let text = as_text(value, key.form).ok_or_else(|| {
            invalid(format!(
                "{name} takes one string, number or boolean, not this {}",
                value.type_str()
            ))
        })?;
        set(settings, key, &text, place)?;
    }
    Ok(())
}

/// Turns a TOML value into what a flag would have been given.
fn as_text(value: &toml::Value, form: Form) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Float(number) => Some(format!("{number:?}")),
        toml::Value::Boolean(on) => Some(on.to_string()),
        toml::Value::Array(items) if form == Form::List => {
            let items: Option<Vec<_>> =
                items.iter().map(|item| as_text(item, Form::Single)).collect();
            Some(items?.join(","))
        }
        toml::Value::Array(_) | toml::Value::Table(_) | toml::Value::Datetime(_) => None,
    }
}
