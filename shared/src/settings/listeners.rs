//! Where a server listens beyond what `bind` says.

use super::{Address, Interfaces, Settings, SettingsError};

const DEFAULT_PORT: u16 = 8080;

/// What the platform asks a server to listen on.
pub(super) struct Offer<'a> {
    pub systemd: &'a [String],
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

    /// systemd's sockets that are not among those `given`, each name once.
    fn passed_beside(&self, given: &[Address]) -> Vec<Address> {
        let mut others = Vec::new();
        for socket in self.systemd.iter().map(|name| Address::Systemd(Some(name.clone()))) {
            let takes_it = |own: &Address| [&socket, &Address::Systemd(None)].contains(&own.bare());
            if !given.iter().chain(&others).any(takes_it) {
                others.push(socket);
            }
        }
        others
    }

    /// systemd has the clients of its sockets wait for ever if nobody accepts them. Named and plain
    /// listeners come on top of those sockets, and only another `bind` takes their place.
    fn add_systemds(&self, settings: &mut Settings) -> Vec<String> {
        let unserved = self.passed_beside(&[&settings.bind[..], &settings.plain_bind].concat());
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
        unserved.into_iter().map(warn).collect()
    }

    fn fill_empty(&self, settings: &mut Settings) -> Result<Option<String>, SettingsError> {
        if !settings.bind.is_empty() {
            return Ok(None);
        }
        if settings.plain_bind.is_empty() {
            settings.bind = match self.systemd {
                [] => self.default_host.with_port(self.port()?),
                _ => vec![Address::Systemd(None)],
            };
            return Ok(None);
        }
        if settings.tls_cert.is_none() {
            return Ok(None);
        }
        let remedy = match self.beside(&settings.plain_bind) {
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
        let cause = format!("{text:?} is not a port: expected 0 to 65535, or use --bind");
        text.parse().map_err(|_| SettingsError::invalid("PORT", cause))
    }

    /// What is offered, less what `plain` has taken. The error is why that cannot be told.
    fn beside(&self, plain: &[Address]) -> Result<Vec<Address>, String> {
        if !self.systemd.is_empty() || self.port.is_none() {
            return Ok(self.passed_beside(plain));
        }
        let port = self.port().map_err(|error| error.to_string())?;
        let has_it = |own: &Address| matches!(own.bare(), Address::Tcp(tcp) if tcp.port() == port);
        let is_taken = port != 0 && plain.iter().any(has_it);
        Ok(if is_taken { Vec::new() } else { self.default_host.with_port(port) })
    }
}
