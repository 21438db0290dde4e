//! Client certificates: `tls-client-ca`, and asking it again where rustls has not just done so.

use std::sync::{Arc, OnceLock};

use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use tine_shared::settings::{Files, SettingsError};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::chain::ChainFile;
use crate::ClientCertificate;
use crate::client_certificate::Verified;

static VERIFIER: OnceLock<Arc<dyn ClientCertVerifier>> = OnceLock::new();

/// Why a client that was let in before is not now.
#[derive(Debug, thiserror::Error)]
#[error("--tls-client-ca refuses its client: {0}")]
pub(crate) struct Refused(rustls::Error);

/// Reads the authorities, if there are any.
pub(super) fn load(
    path: Option<&std::path::Path>,
    files: &mut Files,
) -> Result<Arc<dyn ClientCertVerifier>, SettingsError> {
    let Some(path) = path else { return Ok(WebPkiClientVerifier::no_client_auth()) };
    let file = ChainFile::read("tls-client-ca", path, files)?;
    let mut authorities = RootCertStore::empty();
    for (line, certificate) in &file.certificates {
        authorities.add(certificate.clone()).map_err(|error| {
            file.invalid_at(
                *line,
                format_args!("cannot use this certificate as an authority: {error}"),
            )
        })?;
    }
    let builder =
        WebPkiClientVerifier::builder_with_provider(authorities.into(), super::provider().into());
    let verifier = builder.build().map_err(|error| super::invalid(path, error))?;
    Ok(Arc::clone(VERIFIER.get_or_init(|| verifier)))
}

/// Judges a chain whose client has proved earlier that it has the key. Without authorities, every
/// client is let in, and none has a certificate.
pub(crate) fn verify(chain: Vec<Vec<u8>>) -> Result<Option<ClientCertificate>, Refused> {
    let Some(verifier) = VERIFIER.get() else { return Ok(None) };
    let parsed: Vec<_> = chain.iter().map(|der| CertificateDer::from_slice(der)).collect();
    let (own, issuers) =
        parsed.split_first().ok_or(Refused(rustls::Error::NoCertificatesPresented))?;
    verifier.verify_client_cert(own, issuers, UnixTime::now()).map_err(Refused)?;
    Ok(describe(chain))
}

/// `chain` has been verified, or is empty.
pub(super) fn describe(chain: Vec<Vec<u8>>) -> Option<ClientCertificate> {
    let parsed = Certificate::from_der(chain.first()?);
    let subject = parsed.map(|own| own.tbs_certificate().subject().to_string()).unwrap_or_default();
    Some(ClientCertificate(Arc::new(Verified { subject, chain })))
}
