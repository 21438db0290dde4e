//! TLS: rustls does each handshake, and a record layer that can move carries the connection.
//!
//! This file has what a generation loads once, and its workers inherit. `keys.md` says where a connection's keys can be.

mod certificates;
mod chain;
mod clients;
mod handshake;
pub(crate) mod provider;
mod records;
mod session;
mod shapes;
#[cfg(test)]
mod tests;
mod tickets;

use std::sync::{Arc, OnceLock};

use certificates::Certificates;
pub(crate) use clients::verify as verify_client;
#[cfg(feature = "fuzzing")]
pub use records::check::check as check_records;
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
pub(crate) use session::Session;
use tickets::Tickets;
pub(crate) use tickets::rotate as rotate_tickets;
use tine_shared::settings::{Files, Settings, SettingsError};

use self::provider::provider;

static CONFIG: OnceLock<ServerConfig> = OnceLock::new();

fn invalid(path: &std::path::Path, cause: impl ToString) -> SettingsError {
    SettingsError::invalid(path.display(), cause)
}

/// Reads and checks the certificates and keys, if there are any, for the workers to use. Returns
/// warnings: a certificate that has expired must not keep a fix from being deployed.
pub fn load(settings: &Settings, files: &mut Files) -> Result<Vec<String>, SettingsError> {
    let (chain_path, key_path) = match (&settings.tls_cert, &settings.tls_key) {
        (Some(chain), Some(key)) => (chain, key),
        _ => {
            let cause = "TLS needs both --tls-cert and --tls-key";
            return settings.tls_file().map_or(Ok(Vec::new()), |path| Err(invalid(path, cause)));
        }
    };
    let mut warnings = Vec::new();
    let certificates =
        Certificates::load((chain_path, key_path), &settings.tls_sni, files, &mut warnings)?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(chain_path, error))?
        .with_client_cert_verifier(clients::load(settings.tls_client_ca.as_deref(), files)?)
        .with_cert_resolver(Arc::new(certificates));
    // A cache would be one worker's alone. A ticket is good for all.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Arc::new(Tickets::of_generation().map_err(|error| {
        invalid(key_path, format_args!("cannot set up session tickets: {error}"))
    })?);
    handshake::allow_extraction(&mut config);
    let _ = CONFIG.set(config);
    Ok(warnings)
}

/// The configuration of this worker's one engine, which offers `alpn`.
fn config(alpn: &[&str]) -> Option<Arc<ServerConfig>> {
    static OF_ENGINE: OnceLock<Arc<ServerConfig>> = OnceLock::new();
    let common = CONFIG.get()?;
    Some(Arc::clone(OF_ENGINE.get_or_init(|| {
        let mut config = common.clone();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config)
    })))
}
