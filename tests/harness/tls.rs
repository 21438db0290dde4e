//! Certificates for a site, and clients that trust them.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, SupportedProtocolVersion};

use crate::Site;

impl Site {
    /// Writes a new key and its self-signed certificate to `key.pem` and `cert.pem`, and returns the
    /// certificate. From now on, [`app`](Self::app) serves TLS, and its server's clients speak it.
    pub fn certify(&self) -> String {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        self.write("key.pem", made.signing_key.serialize_pem());
        self.write("cert.pem", made.cert.pem());
        self.serves_tls.get_or_init(|| ());
        made.cert.pem()
    }

    /// A client that trusts only what is in `cert.pem` now.
    pub fn tls_client(
        &self,
        versions: &[&'static SupportedProtocolVersion],
    ) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("cert.pem")).unwrap()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots)
    }
}
