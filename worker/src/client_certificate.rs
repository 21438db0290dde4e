//! Who a TLS client has proved to be.

use std::fmt;
use std::sync::Arc;

/// A client's certificate, verified against `tls-client-ca` as that is set now.
///
/// A tower service finds it among a request's extensions.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientCertificate(pub(crate) Arc<Verified>);

#[derive(PartialEq, Eq)]
pub(crate) struct Verified {
    pub subject: String,
    /// The client's own comes first, and is always there.
    pub chain: Vec<Vec<u8>>,
}

impl ClientCertificate {
    /// The subject as RFC 4514 writes it, such as `CN=alice,O=Example`.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The certificate in DER, for an X.509 parser or a fingerprint.
    pub fn der(&self) -> &[u8] {
        &self.0.chain[0]
    }

    pub(crate) fn chain(&self) -> &[Vec<u8>] {
        &self.0.chain
    }
}

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("ClientCertificate").field(&self.subject()).finish()
    }
}
