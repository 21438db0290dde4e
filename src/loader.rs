//! Reading the settings, and checking them against what this binary was built with.

use tine_shared::message::Fleet;
use tine_shared::settings::{Files, Handlers, Loaded, SettingsError, Sources, require_fleet_name};
#[cfg(feature = "tls")]
use tine_worker::tls::load as load_tls;

use crate::{Flags, Result, Settings};

type Configure = Box<dyn Fn(&mut Settings)>;

/// What the application has said about its settings.
#[derive(Default)]
pub(crate) struct Loader {
    pub changes: Vec<Configure>,
    /// `None` if tine is to parse the command line.
    pub flags: Option<Flags>,
    pub handlers: Handlers,
}

impl Loader {
    pub fn flags(&self) -> Result<Flags, clap::Error> {
        self.flags.clone().map_or_else(Flags::parse, Ok)
    }

    pub fn with_sources<T>(
        &self,
        systemd_sockets: &[String],
        action: impl FnOnce(Sources<'_>) -> T,
    ) -> Result<T> {
        let text = |string: std::ffi::OsString| string.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Ok(action(Sources {
            flags: &self.flags()?.values,
            environment: variables.collect(),
            builder: &|settings| self.changes.iter().for_each(|change| change(settings)),
            handlers: self.handlers,
            systemd_sockets,
        }))
    }

    pub fn load(&self, systemd_sockets: &[String], files: &mut Files) -> Result<Loaded> {
        let mut loaded = self.with_sources(systemd_sockets, |sources| sources.load(files))??;
        if let Some(fleet) = Fleet::of(&loaded.settings) {
            // First, since without a client for Redis, mending the rest would be in vain.
            tine_master::check_fleet(&fleet)
                .map_err(|cause| SettingsError::invalid("--fleet", cause))?;
            require_fleet_name(&loaded.settings)?;
        }
        loaded.warnings.extend(load_tls(&loaded.settings, files)?);
        Ok(loaded)
    }
}

#[cfg(not(feature = "tls"))]
fn load_tls(settings: &Settings, _: &mut Files) -> Result<Vec<String>, SettingsError> {
    let cause = "this binary has no TLS (build it with tine's feature `tls`)";
    settings.tls_file().map_or(Ok(Vec::new()), |_| Err(SettingsError::invalid("--tls-cert", cause)))
}
