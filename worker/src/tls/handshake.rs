//! A handshake by rustls, without I/O, and the record layer that it leads to.

use std::cell::RefCell;
use std::sync::Arc;

use rustls::{
    CertificateError, ConnectionTrafficSecrets, HandshakeKind, KeyLog, ProtocolVersion,
    ServerConfig, ServerConnection,
};
use tine_shared::Secret;

use super::records::{Cipher, Failed, Keys, RecordLayer, Suite, Version, record_length};

const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\n\
content-length: 66\r\nconnection: close\r\n\r\n\
this port serves TLS, but the request was plain HTTP: use https://";

/// The client's and the server's first traffic secret.
type TrafficSecrets = [Option<Secret>; 2];
const LABELS: [&str; 2] = ["CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0"];

thread_local! {
    /// Those of the handshake that rustls is working on. A key log is not told which that is.
    static LOGGED: RefCell<TrafficSecrets> = RefCell::default();
}

/// rustls gives out the keys, but only its key log has the secrets that a KeyUpdate needs.
#[derive(Debug)]
struct SecretCatcher;

impl KeyLog for SecretCatcher {
    fn will_log(&self, label: &str) -> bool {
        LABELS.contains(&label)
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if let Some(side) = LABELS.iter().position(|known| *known == label) {
            LOGGED.with_borrow_mut(|logged| logged[side] = Some(secret.to_vec().into()));
        }
    }
}

/// Lets the connections of `config` pass to a record layer.
pub(super) fn allow_extraction(config: &mut ServerConfig) {
    config.enable_secret_extraction = true;
    config.key_log = Arc::new(SecretCatcher);
}

pub(super) struct Handshake {
    rustls: ServerConnection,
    secrets: TrafficSecrets,
    /// What has come of a record's header, and how much of that record rustls has had.
    header: Vec<u8>,
    given: usize,
    /// Whether this is an HTTP server, and the client has sent nothing yet.
    may_be_plain_http: bool,
    /// Why it has failed, unless the client did not even speak TLS.
    pub cause: Option<String>,
}

/// What a handshake has led to.
pub(super) struct Agreement {
    pub records: RecordLayer,
    /// The client's chain, if one was asked for.
    pub certificates: Vec<Vec<u8>>,
    /// Whether that chain comes from a ticket, and so has not been verified just now.
    pub is_resumed: bool,
}

impl Handshake {
    pub fn new(config: Arc<ServerConfig>) -> Option<Self> {
        let may_be_plain_http = config.alpn_protocols.iter().any(|name| name == b"http/1.1");
        let rustls = ServerConnection::new(config).ok()?;
        let (secrets, header) = Default::default();
        Some(Self { rustls, secrets, header, given: 0, may_be_plain_http, cause: None })
    }

    pub fn is_done(&self) -> bool {
        !self.rustls.is_handshaking()
    }

    pub fn has_chosen_http_2(&self) -> bool {
        self.rustls.alpn_protocol() == Some(b"h2")
    }

    /// Takes as much of `input` as belongs to the handshake. The answers go on the `wire`.
    pub fn receive(&mut self, input: &mut &[u8], wire: &mut Vec<u8>) -> Result<(), Failed> {
        // No record begins with a letter, and every method does.
        if std::mem::take(&mut self.may_be_plain_http)
            && input.first().is_some_and(u8::is_ascii_uppercase)
        {
            wire.extend_from_slice(NOT_TLS);
            return Err(Failed);
        }
        while !input.is_empty() && !self.is_done() {
            // What rustls has read beyond the handshake would be lost, so it gets one record at most.
            self.header.extend(input.iter().take(5 - self.header.len()));
            let length = record_length(&self.header).unwrap_or(usize::MAX);
            // No such record is valid, and rustls would try each again with every later one, while it
            // skips early data.
            if length == 5 {
                return Err(Failed);
            }
            let mut part = &input[..input.len().min(length - self.given)];
            let taken = self.rustls.read_tls(&mut part).ok().filter(|&taken| taken > 0);
            let taken = taken.ok_or(Failed)?;
            *input = &input[taken..];
            self.given += taken;
            if self.given == length {
                self.given = 0;
                self.header.clear();
            }
            self.process(wire)?;
        }
        Ok(())
    }

    fn process(&mut self, wire: &mut Vec<u8>) -> Result<(), Failed> {
        LOGGED.set(std::mem::take(&mut self.secrets));
        let outcome = self.rustls.process_new_packets();
        self.secrets = LOGGED.take();
        self.cause = outcome.as_ref().err().and_then(explain);
        while self.rustls.wants_write() {
            self.rustls.write_tls(wire).or(Err(Failed))?;
        }
        outcome.map(drop).or(Err(Failed))
    }

    /// It must be done. rustls must have no part in what follows: it holds some answers back.
    pub fn finish(self) -> Option<Agreement> {
        let chain = self.rustls.peer_certificates().unwrap_or_default();
        let certificates = chain.iter().map(|certificate| certificate.to_vec()).collect();
        let is_resumed = self.rustls.handshake_kind() == Some(HandshakeKind::Resumed);
        let version = match self.rustls.protocol_version()? {
            ProtocolVersion::TLSv1_2 => Version::Tls12,
            ProtocolVersion::TLSv1_3 => Version::Tls13,
            _ => return None,
        };
        let extracted = self.rustls.dangerous_extract_secrets().ok()?;
        let [client_secret, server_secret] = self.secrets;
        let (suite, client) = convert(version, extracted.rx, client_secret)?;
        let (_, server) = convert(version, extracted.tx, server_secret)?;
        Some(Agreement {
            records: RecordLayer::new(suite, client, server),
            certificates,
            is_resumed,
        })
    }
}

fn explain(error: &rustls::Error) -> Option<String> {
    use rustls::Error::*;
    match error {
        InvalidMessage(_) | InappropriateMessage { .. } | PeerSentOversizedRecord => None,
        InvalidCertificate(CertificateError::Other(other))
            if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
        {
            Some("the client's certificate is X.509 v1, and TLS needs v3 (issue it again with an extension, such as extendedKeyUsage=clientAuth)".to_owned())
        }
        InvalidCertificate(_) | NoCertificatesPresented => Some(format!("{error} (see --tls-client-ca)")),
        _ => Some(error.to_string()),
    }
}

fn convert(
    version: Version,
    (sequence, extracted): (u64, ConnectionTrafficSecrets),
    secret: Option<Secret>,
) -> Option<(Suite, Keys)> {
    let (cipher, key, iv) = match &extracted {
        ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (Cipher::Aes128Gcm, key, iv),
        ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (Cipher::Aes256Gcm, key, iv),
        ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
            (Cipher::Chacha20Poly1305, key, iv)
        }
        _ => return None,
    };
    let (suite, key, iv) = (Suite { version, cipher }, key.as_ref(), iv.as_ref());
    let keys = match version {
        Version::Tls12 => Keys {
            secret: Secret::default(),
            key: key.to_vec().into(),
            iv: iv.to_vec().into(),
            sequence,
        },
        Version::Tls13 => Keys { sequence, ..Keys::derive(suite, secret?).ok()? },
    };
    // Otherwise the secret is not this key's, and the first KeyUpdate would go wrong.
    (*keys.key == *key && *keys.iv == *iv).then_some((suite, keys))
}
