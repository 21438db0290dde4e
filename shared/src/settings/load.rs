//! Merging the sources of settings: flags over the environment, over the file, over the builder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::listeners::Offer;
use super::syntax::{count, mode};
use super::{
    Files, Form, Interfaces, KEYS, Key, Settings, WORKER_LIMIT, Written, env_file, proxies,
    usable_cpus, without_secret,
};

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A file cannot be read.
    #[error("cannot read the --{setting} file {}: {source}", without_secret(&path.to_string_lossy()))]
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

impl SettingsError {
    /// See [`Invalid`](Self::Invalid).
    pub fn invalid(place: impl ToString, cause: impl ToString) -> Self {
        Self::Invalid { place: place.to_string(), cause: cause.to_string() }
    }
}

/// What kind of handlers an application has. Some defaults depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Handlers {
    /// Those of tine's own API, which are written for several workers.
    #[default]
    Native,
    /// A tower service, which may count on one memory.
    Tower,
}

/// Where settings come from.
#[allow(missing_debug_implementations)]
pub struct Sources<'a> {
    /// The flags that were given, by name. A repeated flag's values are joined with commas.
    pub flags: &'a BTreeMap<String, String>,
    /// The process's environment.
    pub environment: BTreeMap<String, String>,
    /// The application's changes to the defaults.
    pub builder: &'a dyn Fn(&mut Settings),
    /// The application's.
    pub handlers: Handlers,
    /// The names of the sockets that systemd has passed.
    pub systemd_sockets: &'a [String],
}

/// The outcome of [`Sources::load`].
#[derive(Debug)]
pub struct Loaded {
    /// The settings.
    pub settings: Settings,
    /// The variables of the env file.
    pub variables: BTreeMap<String, String>,
    /// What looks like a mistake, but does not keep the server from running.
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
            variables = env_file::parse(files.read("env-file", &path)?)
                .map_err(|(line, cause)| SettingsError::invalid(at_line(&path, line), cause))?;
            self.environment.extend(variables.clone());
            settings = self.merge(config.as_deref(), files)?;
            settings.env_file = Some(path);
        }

        let offer = Offer {
            systemd: self.systemd_sockets,
            port: self.variable("PORT"),
            default_host: self.default_host(),
        };
        let mut warnings = self.misspelt_variables();
        warnings.extend(offer.apply(&mut settings)?);
        proxies::check(&settings, self.systemd_sockets)?;
        if self.handlers == Handlers::Native && settings.loops > Some(1) {
            warnings.push(
                "ignoring --loops: only a tower service has several in a worker (use --workers)"
                    .to_owned(),
            );
        }
        settings.loops = Some(self.loops(&settings)?);
        warnings.extend(self.web_concurrency().err());
        Ok(Loaded { settings, variables, warnings })
    }

    /// Finds the control socket, and what is wrong with the settings if anything is. A mistake
    /// elsewhere is not in the way, so that `ctl` still works when the operator most needs it.
    pub fn control_path(self) -> (Option<PathBuf>, Option<SettingsError>) {
        let mut files = Files::default();
        let despite_mistakes = self.control_path_despite_mistakes(&mut files);
        match self.load(&mut files.for_next_generation()) {
            Ok(loaded) => (loaded.settings.control, None),
            Err(error) => (despite_mistakes, Some(error)),
        }
    }

    /// Takes each line of the files by itself, and passes over the bad ones.
    fn control_path_despite_mistakes(&self, files: &mut Files) -> Option<PathBuf> {
        let mut settings = self.defaults();
        (self.builder)(&mut settings);
        if let Some(path) = self.config() {
            for line in files.read("config", &path).unwrap_or_default().lines() {
                let _ = self.apply_file(&mut settings, &path, line);
            }
        }
        for key in KEYS.iter() {
            let _ = self.apply_flag_or_variable(&mut settings, key);
        }
        let control = KEYS.iter().find(|key| key.field == "control")?;
        if let Some(path) =
            settings.env_file.clone().filter(|_| !self.flags.contains_key("control"))
        {
            for line in files.read("env-file", &path).unwrap_or_default().lines() {
                if let Some(text) = env_file::parse(line).unwrap_or_default().get("TINE_CONTROL") {
                    let _ =
                        self.set(&mut settings, control, &Written::Text(text.clone()), String::new);
                }
            }
        }
        settings.control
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
        let settings = self.merge_over(self.defaults(), config, files)?;
        if !settings.exclusive {
            return Ok(settings);
        }
        let alone = self.merge_over(Settings { workers: 1, ..self.defaults() }, config, files)?;
        let workers @ 2.. = alone.workers else { return Ok(alone) };
        let cause = format!(
            "it lets only one process run the application, and --workers is {workers} (take that out)"
        );
        Err(SettingsError::invalid("--exclusive", cause))
    }

    fn merge_over(
        &self,
        mut settings: Settings,
        config: Option<&Path>,
        files: &mut Files,
    ) -> Result<Settings, SettingsError> {
        (self.builder)(&mut settings);
        for key in KEYS.iter() {
            let written = (key.show)(&settings);
            self.set(&mut settings, key, &written, || "the application's settings".to_owned())?;
        }
        if let Some(path) = config {
            self.apply_file(&mut settings, path, files.read("config", path)?)?;
        }
        for key in KEYS.iter() {
            self.apply_flag_or_variable(&mut settings, key)?;
        }
        Ok(settings)
    }

    fn apply_flag_or_variable(
        &self,
        settings: &mut Settings,
        key: &Key,
    ) -> Result<(), SettingsError> {
        let (text, place) = match (self.flags.get(&key.name()), self.variable(&key.variable())) {
            (Some(text), _) => (text.as_str(), format!("--{}", key.name())),
            (None, Some(text)) => (text, key.variable()),
            (None, None) => return Ok(()),
        };
        self.set(settings, key, &Written::Text(text.to_owned()), || place.clone())
    }

    fn loops(&self, &Settings { workers, loops, .. }: &Settings) -> Result<usize, SettingsError> {
        match (self.handlers, loops) {
            (Handlers::Native, _) => Ok(1),
            (Handlers::Tower, None) => Ok((usable_cpus() / workers).max(1)),
            (Handlers::Tower, Some(loops)) if workers * loops <= WORKER_LIMIT => Ok(loops),
            (Handlers::Tower, Some(loops)) => Err(SettingsError::invalid(
                "--loops",
                format!(
                    "{workers} workers with {loops} loops each are more than {WORKER_LIMIT} loops (lower either)"
                ),
            )),
        }
    }

    fn defaults(&self) -> Settings {
        let mut settings = Settings::default();
        if self.handlers == Handlers::Tower {
            settings.workers = 1;
        }
        if let Ok(Some(workers)) = self.web_concurrency() {
            settings.workers = workers;
        }
        if self.under_kubernetes() {
            settings.drain_delay = Duration::from_secs(5);
            settings.close_spread = Duration::from_secs(3);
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

    /// The error is only a warning, since the variable may be meant for another program.
    fn web_concurrency(&self) -> Result<Option<usize>, String> {
        let parse = |text| {
            count(WORKER_LIMIT)
                .parse(text)
                .map_err(|expected| format!("ignoring WEB_CONCURRENCY={text:?}: {expected}"))
        };
        self.variable("WEB_CONCURRENCY").map(parse).transpose()
    }

    fn default_host(&self) -> Interfaces {
        if self.under_kubernetes() {
            Interfaces::All
        } else if self.variable("PORT").is_some() {
            Interfaces::AllIpv4
        } else {
            Interfaces::Loopback
        }
    }

    /// They are no error, because others set variables too: Kubernetes sets `TINE_PORT` for a
    /// service called tine.
    fn misspelt_variables(&self) -> Vec<String> {
        let misspelt = |variable: &String| {
            let meant = closest_key(variable.strip_prefix("TINE_")?)?.variable();
            (meant != *variable)
                .then(|| format!("{variable} is not a setting (did you mean {meant}?)"))
        };
        self.environment.keys().filter_map(misspelt).collect()
    }

    fn set(
        &self,
        settings: &mut Settings,
        key: &Key,
        written: &Written,
        place: impl Fn() -> String,
    ) -> Result<(), SettingsError> {
        (key.set)(settings, written, self.default_host()).map_err(|expected| {
            let text = key.censor(&written.to_string());
            let (text, name) = (without_secret(&text), key.name());
            SettingsError::invalid(place(), format!("bad value {text:?} for {name}: {expected}"))
        })
    }

    fn apply_file(
        &self,
        settings: &mut Settings,
        path: &Path,
        text: &str,
    ) -> Result<(), SettingsError> {
        let line_number =
            |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let table: BTreeMap<toml::Spanned<String>, toml::Spanned<toml::Value>> =
            toml::from_str(text).map_err(|error| {
                let number = line_number(error.span().map_or(0, |span| span.start));
                // The line is never quoted, since it may hold a password.
                let line = text.lines().nth(number - 1).unwrap_or("");
                let key = closest_key(line.split(['=', ':']).next().unwrap_or("").trim());
                let cause = format!(
                    "{} is not TOML: {} (write lines such as: drain-timeout = \"20s\")",
                    key.map_or("this line".to_owned(), |key| format!("the line of {}", key.name())),
                    error.message()
                );
                SettingsError::invalid(at_line(path, number), cause)
            })?;

        for (name, value) in &table {
            let place = || at_line(path, line_number(name.span().start));
            let invalid = |cause| SettingsError::Invalid { place: place(), cause };
            let (name, written, value) = (name.get_ref(), text.get(value.span()), value.get_ref());
            let Some(key) = KEYS.iter().find(|key| key.name() == *name) else {
                let remedy = match closest_key(name) {
                    _ if value.is_table() => "the file has no sections".to_owned(),
                    Some(key) => format!("did you mean {}?", key.name()),
                    None => "--help lists the settings".to_owned(),
                };
                return Err(invalid(format!("unknown key {:?} ({remedy})", without_secret(name))));
            };
            // As a number, `0o660` would be taken for the mode 432.
            let digits =
                written.filter(|_| key.placeholder == mode().placeholder && value.is_integer());
            let digits = digits.map(|digits| Written::Text(digits.to_owned()));
            let written = digits.or_else(|| as_written(value, key.form)).ok_or_else(|| {
                invalid(format!(
                    "{name} takes one string, number or boolean, not this {}",
                    value.type_str()
                ))
            })?;
            self.set(settings, key, &written, place)?;
        }
        Ok(())
    }
}

fn at_line(path: &Path, line: usize) -> String {
    format!("{}, line {line}", path.display())
}

fn closest_key(name: &str) -> Option<&'static Key> {
    let name = name.to_lowercase().replace('-', "_");
    let distances = KEYS.iter().map(|key| (strsim::damerau_levenshtein(key.field, &name), key));
    distances
        .filter(|(distance, _)| *distance <= 2)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, key)| key)
}

fn as_written(value: &toml::Value, form: Form) -> Option<Written> {
    match value {
        toml::Value::Array(items) if form == Form::List => {
            items.iter().map(as_text).collect::<Option<_>>().map(Written::Items)
        }
        single => as_text(single).map(Written::Text),
    }
}

/// Turns a TOML value into what a flag would have been given.
fn as_text(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Float(number) => Some(format!("{number:?}")),
        toml::Value::Boolean(on) => Some(on.to_string()),
        toml::Value::Array(_) | toml::Value::Table(_) | toml::Value::Datetime(_) => None,
    }
}
