//! The cryptography that rustls uses, for tine and for the application.

use rustls::crypto::CryptoProvider;

/// rustls would rather have aws-lc, for its post-quantum key exchange. ring is a far smaller build,
/// and keeps no random state that forked workers could share.
pub(crate) fn provider() -> CryptoProvider {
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
