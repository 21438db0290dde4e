//! The cryptography that rustls uses, for tine and for the application.

use rustls::crypto::CryptoProvider;

/// aws-lc notices a fork, and then seeds its random numbers anew.
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

/// Gives the application's TLS clients a provider, unless it has chosen one. With ring compiled in
/// beside aws-lc, rustls would not choose, and panic.
///
/// This waits until set-up is over, since an application that chooses there expects to be the first.
pub(crate) fn offer_provider() {
    let _ = provider().install_default();
}
