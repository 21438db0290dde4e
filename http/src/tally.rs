//! Counting a response, and its optional line in the access log.

use std::net::SocketAddr;

use http::StatusCode;
use tine_shared::Moment;
use tine_shared::settings::Settings;
use tine_worker::{Meter, Weight};

/// What is kept of a request for the books, until its response is over.
#[derive(Clone, Debug)]
pub struct Tally {
    started: Moment,
    /// How its response counts for or against the release.
    pub weight: Weight,
    /// The part of the access line that is known once the request's head is.
    line: Option<Box<str>>,
}

impl Tally {
    /// The target is quoted and escaped, since the client chose it.
    #[inline]
    pub fn new<'a>(
        settings: &Settings,
        started: Moment,
        peer: Option<SocketAddr>,
        method: &str,
        target: impl FnOnce() -> &'a str,
    ) -> Self {
        let line = settings.access_log.then(|| {
            let peer = peer.map_or_else(|| "-".to_owned(), |peer| peer.to_string());
            format!("{peer} {method} {:?}", target()).into()
        });
        Self { started, weight: Weight::Later, line }
    }

    /// Whether the request began `now`, and needs nothing but counting.
    #[inline]
    pub(crate) fn is_prompt(&self, now: Moment) -> bool {
        self.started == now && self.line.is_none()
    }

    /// The line goes straight to the logger, so that none is dropped under load.
    pub fn record(&self, now: Moment, status: StatusCode, body_bytes: u64, meter: Meter) {
        let (status, latency) = (status.as_u16(), now - self.started);
        meter.count_weighed(status, latency, self.weight);
        if let Some(line) = &self.line {
            log::info!(target: "tine::access", "{line} {status} {body_bytes} {:.6}", latency.as_secs_f64());
        }
    }
}
