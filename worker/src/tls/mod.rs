//! TLS with rustls: a generation's certificate and ticket keys, which its workers inherit.

mod session;
mod tickets;

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
pub(crate) use session::Session;
use tine_shared::settings::{Files, Settings, SettingsError};

static CONFIG: OnceLock<ServerConfig> = OnceLock::new();

/// Reads and checks the certificate and the key, if there are any, for [`config`] to use.
pub fn load(settings: &Settings, files: &mut Files) -> Result<(), SettingsError> {
    let invalid = |path: &Path, cause: &dyn Display| SettingsError::Invalid {
        place: path.display().to_string(),
        cause: cause.to_string(),
    };
    let (chain_path, key_path) = match (&settings.tls_cert, &settings.tls_key) {
        (None, None) => return Ok(()),
        (Some(chain), Some(key)) => (chain, key),
        (Some(path), None) | (None, Some(path)) => {
            return Err(invalid(path, &"TLS needs both --tls-cert and --tls-key"));
        }
    };
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(files.read("tls-cert", chain_path)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        invalid(chain_path, &"this is not a PEM certificate chain (check --tls-cert)")
    })?;
    // The parser's own message could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(files.read("tls-key", key_path)?.as_bytes()).map_err(
        |_| invalid(key_path, &"this is not an unencrypted PEM private key (check --tls-key)"),
    )?;

    // rustls would rather have aws-lc, for its post-quantum key exchange. ring is a far smaller
    // build, and keeps no random state that forked workers could share.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => invalid(
                key_path,
                &format_args!("this key does not match the certificate {}", chain_path.display()),
            ),
            error => invalid(
                key_path,
                &format_args!(
                    "cannot use this key with the certificate {}: {error}",
                    chain_path.display()
                ),
            ),
        })?;
    // A cache would be one worker's alone. A ticket is good for all.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Arc::new(
        tickets::Tickets::new()
            .ok_or_else(|| invalid(key_path, &"the system gives no random bytes"))?,
    );
    let _ = CONFIG.set(config);
    Ok(())
}

/// The configuration of this worker's one engine, which offers `alpn`.
pub fn config(alpn: &[&str]) -> Option<Arc<ServerConfig>> {
    static OF_ENGINE: OnceLock<Arc<ServerConfig>> = OnceLock::new();
    let common = CONFIG.get()?;
    Some(Arc::clone(OF_ENGINE.get_or_init(|| {
        let mut config = common.clone();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config)
    })))
}
