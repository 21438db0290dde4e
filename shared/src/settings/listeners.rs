//! Where a server listens beyond what `bind` says.

use super::{Address, Interfaces, Settings, SettingsError, SystemdSockets};

const DEFAULT_PORT: u16 = 8080;

/// What the platform asks a server to listen on.
pub(super) struct Offer<'a> {
    pub systemd: &'a SystemdSockets,
    /// The text of `$PORT`.
    pub port: Option<&'a str>,
    pub default_host: Interfaces,
}

impl Offer<'_> {
    /// Fills in `bind`. Returns warnings of a certificate or a socket that serves nothing.
    pub fn apply(&self, settings: &mut Settings) -> Result<Vec<String>, SettingsError> {
        let warning = self.fill_empty(settings)?;
        Ok(warning.into_iter().chain(self.add_systemds(settings)).collect())
    }

    /// systemd has the clients of its sockets wait for ever if nobody accepts them. Named and plain
    /// listeners come on top of those sockets, and only another `bind` takes their place.
    fn add_systemds(&self, settings: &mut Settings) -> Vec<String> {
        let SystemdSockets::Named(passed) = self.systemd else { return Vec::new() };
        let given: Vec<_> =
            settings.bind.iter().chain(&settings.plain_bind).map(Address::bare).cloned().collect();
        let all = passed.iter().map(|name| Address::Systemd(Some(name.clone())));
        let unserved = all
            .filter(|socket| !given.contains(socket) && !given.contains(&Address::Systemd(None)));
        if settings.bind.iter().all(|address| address.name().is_some()) {
            settings.bind.extend(unserved);
            return Vec::new();
        }
        let warn = |socket| {
            format!(
                "systemd has passed the socket {socket}, but --bind leaves it out, so its clients \
                 get no answer (add --bind {socket}, or take it out of the unit)"
            )
        };
        unserved.map(warn).collect()
    }

    fn fill_empty(&self, settings: &mut Settings) -> Result<Option<String>, SettingsError> {
        if !settings.bind.is_empty() {
            return Ok(None);
        }
        if settings.plain_bind.is_empty() {
            settings.bind = match self.systemd {
                SystemdSockets::None => self.default_host.with_port(self.port()?),
                SystemdSockets::Named(_) => vec![Address::Systemd(None)],
            };
            return Ok(None);
        }
        if settings.tls_cert.is_none() {
            return Ok(None);
        }
        let plain: Vec<_> = settings.plain_bind.iter().map(Address::bare).cloned().collect();
        let remedy = match self.beside(&plain) {
            Ok(addresses) if !addresses.is_empty() => {
                settings.bind = addresses;
                return Ok(None);
            }
            Ok(_) => "give --bind".to_owned(),
            Err(remedy) => remedy,
        };
        Ok(Some(format!(
            "the certificate serves nothing: every listener is a plain-bind ({remedy})"
        )))
    }

    fn port(&self) -> Result<u16, SettingsError> {
        let Some(text) = self.port else { return Ok(DEFAULT_PORT) };
        text.parse().map_err(|_| SettingsError::Invalid {
            place: "PORT".to_owned(),
            cause: format!("{text:?} is not a port: expected 0 to 65535, or use --bind"),
        })
    }

    /// What is offered, less what `plain` has taken. The error is why that cannot be told.
    fn beside(&self, plain: &[Address]) -> Result<Vec<Address>, String> {
        match self.systemd {
            SystemdSockets::None if self.port.is_none() => Ok(Vec::new()),
            SystemdSockets::None => {
                let port = self.port().map_err(|error| error.to_string())?;
                let has_it =
                    |address: &Address| matches!(address, Address::Tcp(tcp) if tcp.port() == port);
                let is_taken = port != 0 && plain.iter().any(has_it);
                Ok(if is_taken { Vec::new() } else { self.default_host.with_port(port) })
            }
            _ if plain.contains(&Address::Systemd(None)) => Ok(Vec::new()),
            SystemdSockets::Named(names) => {
                let all = names.iter().map(|name| Address::Systemd(Some(name.clone())));
                Ok(all.filter(|address| !plain.contains(address)).collect())
            }
        }
    }
}
