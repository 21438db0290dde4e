//! A request's line in the access log.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use log::Level;
use serde::Serialize;

use super::line;
use super::queue::{self, Sink, Urgency};
use crate::scoreboard::GRPC_STATUSES;

const TARGET: &str = "tine::access";

/// What is known of a request once its head is. Bytes that are not UTF-8 become U+FFFD.
#[derive(Clone, Debug, Serialize)]
pub struct AccessLine {
    client: Option<IpAddr>,
    port: Option<u16>,
    method: String,
    target: String,
    protocol: &'static str,
    user_agent: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize)]
struct Answered<'a> {
    #[serde(flatten)]
    request: &'a AccessLine,
    route: &'a str,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    grpc_status: Option<u8>,
    bytes: u64,
    seconds: f64,
}

impl AccessLine {
    /// `header` looks one of the request's up.
    pub fn new<'a>(
        client: Option<SocketAddr>,
        method: &str,
        target: &[u8],
        protocol: &'static str,
        header: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            client: client.map(|client| client.ip()),
            port: client.map(|client| client.port()),
            method: method.to_owned(),
            target: String::from_utf8_lossy(target).into_owned(),
            protocol,
            user_agent: header("user-agent").map(text),
            request_id: header("x-request-id").map(text),
        }
    }

    /// Logs it with its outcome, without ever blocking.
    pub fn write(
        &self,
        route: &str,
        (status, grpc_status): (u16, Option<u8>),
        bytes: u64,
        latency: Duration,
    ) {
        if !log::log_enabled!(target: TARGET, Level::Info) {
            return;
        }
        let answered = Answered {
            request: self,
            route,
            status,
            grpc_status,
            bytes,
            seconds: latency.as_micros() as f64 / 1e6,
        };
        let (sink, text) = match line::is_logger_tines() {
            true => (Sink::StandardError, line::render(Level::Info, TARGET, &answered)),
            false => (Sink::Logger(Level::Info, TARGET), answered.to_string()),
        };
        queue::push(sink, &text, Urgency::Bulk);
    }
}

/// Whatever the client has chosen is quoted and escaped. A method is a token, and needs neither.
impl fmt::Display for Answered<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { request, status, bytes, seconds, .. } = self;
        let AccessLine { client, port, method, target, protocol, user_agent, request_id } = request;
        match client.zip(*port) {
            Some(client) => write!(out, "{}", SocketAddr::from(client))?,
            None => out.write_str("-")?,
        }
        let [user_agent, request_id] =
            [user_agent, request_id].map(|text| text.as_deref().unwrap_or("-"));
        write!(
            out,
            " {method} {target:?} {status} {bytes} {seconds:.6} {protocol} {user_agent:?} {request_id:?}"
        )?;
        let Some(number) = self.grpc_status else { return Ok(()) };
        write!(out, " grpc-status={number} ({})", GRPC_STATUSES[usize::from(number)])
    }
}
