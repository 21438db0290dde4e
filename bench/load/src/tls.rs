//! A client's side of TLS, with one version and one cipher, so that all servers do the same work.

use std::env;
use std::io::{self, Error};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// Trusts only the certificate that `SSL_CERT_FILE` names.
pub fn config(protocol: &str) -> io::Result<Arc<ClientConfig>> {
    let path = env::var("SSL_CERT_FILE")
        .map_err(|_| Error::other("for TLS, set SSL_CERT_FILE to the server's certificate"))?;
    let certificate = CertificateDer::from_pem_file(&path)
        .map_err(|error| Error::other(format!("cannot read {path}: {error}")))?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate).map_err(Error::other)?;
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_256_GCM_SHA384];
    #[allow(deprecated, reason = "ring offers X25519, which every server here has, and no more")]
    let provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // Each connection stands for a client of its own.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![protocol.into()];
    Ok(config.into())
}

/// The first read or write makes the handshake.
pub fn wrap(
    socket: TcpStream,
    config: &Arc<ClientConfig>,
) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let name = socket.peer_addr()?.ip().into();
    let session = ClientConnection::new(Arc::clone(config), name).map_err(Error::other)?;
    Ok(StreamOwned::new(session, socket))
}
