//! The optional line per request.

use std::net::SocketAddr;
use std::time::Duration;

/// The part of an access line that is known once the request's head is.
#[derive(Debug)]
pub struct AccessLine(Box<str>);

impl AccessLine {
    /// The target is quoted and escaped, since the client chose it.
    pub fn new(peer: Option<SocketAddr>, method: &str, target: &str) -> Self {
        let peer = peer.map_or_else(|| "-".to_owned(), |peer| peer.to_string());
        Self(format!("{peer} {method} {target:?}").into())
    }

    /// Logs the line. It goes straight to the logger, so that none is dropped under load.
    pub fn log(self, status: u16, body_bytes: u64, latency: Duration) {
        log::info!(target: "tine::access", "{} {status} {body_bytes} {:.6}", self.0, latency.as_secs_f64());
    }
}
