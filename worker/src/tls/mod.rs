//! TLS with rustls: a generation's certificate and ticket keys, which its workers inherit.

mod chain;
mod session;
mod tickets;

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
pub(crate) use session::Session;
use tine_shared::settings::{Files, Settings, SettingsError};

static CONFIG: OnceLock<ServerConfig> = OnceLock::new();

/// Reads and checks the certificate and the key, if there are any, for the workers to use. Returns
/// warnings: a certificate that has expired must not keep a fix from being deployed.
pub fn load(settings: &Settings, files: &mut Files) -> Result<Vec<String>, SettingsError> {
    let invalid = |path: &Path, cause: &dyn Display| SettingsError::Invalid {
        place: path.display().to_string(),
        cause: cause.to_string(),
    };
    let (chain_path, key_path) = match (&settings.tls_cert, &settings.tls_key) {
        (None, None) => return Ok(Vec::new()),
        (Some(chain), Some(key)) => (chain, key),
        (Some(path), None) | (None, Some(path)) => {
            return Err(invalid(path, &"TLS needs both --tls-cert and --tls-key"));
        }
    };
    let at_line = |line: usize| format!("{}, line {line}", chain_path.display());
    let chain = chain::read(files.read("tls-cert", chain_path)?).map_err(|line| SettingsError::Invalid {
        place: at_line(line),
        cause: "this is not a PEM certificate, from BEGIN CERTIFICATE to END CERTIFICATE (check --tls-cert)".to_owned(),
    })?;
    let warning = |(line, certificate): &(usize, CertificateDer<'_>)| {
        Some(format!("{}: {}", at_line(*line), chain::validity_warning(certificate)?))
    };
    let warnings = chain.iter().filter_map(warning).collect();
    let chain: Vec<_> = chain.into_iter().map(|(_, certificate)| certificate).collect();
    let own = chain.first().cloned().ok_or_else(|| {
        invalid(chain_path, &"this is not a PEM certificate chain (check --tls-cert)")
    })?;
    ParsedCertificate::try_from(&own)
        .map_err(|error| invalid(chain_path, &chain::explain_certificate(&own, &error)))?;

    // The parser's own message could quote a line of the key.
    let blocks = chain::blocks(files.read("tls-key", key_path)?).unwrap_or_default();
    let key: PrivateKeyDer<'_> = blocks.iter().find_map(chain::Block::parse).ok_or_else(|| {
        invalid(key_path, &"this is not an unencrypted PEM private key (check --tls-key)")
    })?;

    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => invalid(
                key_path,
                &format_args!("this key does not match the certificate {}", chain_path.display()),
            ),
            _ => invalid(key_path, &chain::explain_key(&own)),
        })?;
    // A cache would be one worker's alone. A ticket is good for all.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Arc::new(
        tickets::Tickets::new()
            .ok_or_else(|| invalid(key_path, &"the system gives no random bytes"))?,
    );
    let _ = CONFIG.set(config);
    Ok(warnings)
}

/// rustls would rather have aws-lc, for its post-quantum key exchange. ring is a far smaller build,
/// and keeps no random state that forked workers could share.
fn provider() -> CryptoProvider {
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider()
}

/// Gives the application's TLS clients a provider, unless it has chosen one. With ring compiled in
/// beside its own default, rustls would not choose, and panic.
///
/// This waits until set-up is over, since an application that chooses there expects to be the first.
pub(crate) fn offer_provider() {
    let _ = provider().install_default();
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
