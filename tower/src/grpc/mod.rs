//! What tine knows of gRPC: how a call looks, what tonic's own server does for one, and the health service.

pub(crate) mod health;

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Response, Version};
use tine_http::{Refusal, rules};
use tine_worker::Error;
use tonic::transport::server::TcpConnectInfo;
use tonic::{Status, TimeoutExpired};

/// A flag for compression, and a length.
const PREFIX_SIZE: usize = 5;

/// Whether a request has the head of a call: `POST /package.Service/Method`, with gRPC's type.
/// Any client can write that, so its body must look the part too; see [`Messages`].
pub(crate) fn is_call(head: &Parts) -> bool {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
    };
    let names = head.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
    head.version == Version::HTTP_2
        && head.method == Method::POST
        && names.is_some_and(|(service, method)| is_name(service) && is_name(method))
        && has_content_type(&head.headers)
}

pub(crate) fn has_content_type(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Whether a response's head or trailers say UNKNOWN or INTERNAL, which are gRPC's 500.
pub(crate) fn is_error(fields: &HeaderMap) -> bool {
    const STATUS: HeaderName = HeaderName::from_static("grpc-status");
    fields.get(STATUS).is_some_and(|status| status == "2" || status == "13")
}

/// What tonic's `Request::remote_addr` looks for.
pub(crate) fn connect_info(peer: Option<SocketAddr>) -> TcpConnectInfo {
    TcpConnectInfo { local_addr: None, remote_addr: peer }
}

/// How long the client waits for a call: up to eight digits, and a unit. Anything else is ignored.
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let number = str::from_utf8(digits).ok().filter(|digits| digits.len() <= 8)?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * number)
}

/// The answer of tonic's own server, once that time has passed.
pub(crate) fn timed_out() -> Response<Body> {
    Status::cancelled(TimeoutExpired(()).to_string()).into_http()
}

/// A call has passed `request-timeout`. A client would take a plain 504 for UNAVAILABLE, and try again.
pub(crate) fn overdue(refusal: &Refusal) -> Response<Body> {
    Status::deadline_exceeded(refusal.to_string()).into_http()
}

/// The response for a layer's error, if that is a `Status` or has one among its causes.
pub(crate) fn as_status(error: Error) -> Result<Response<Body>, Error> {
    Status::try_from_error(error).map(Status::into_http)
}

/// Follows the messages in the body of a call.
pub(crate) struct Messages {
    limit: usize,
    /// What has passed of a message's prefix, and what is to come of the message.
    prefix: Vec<u8>,
    rest: usize,
}

impl Messages {
    pub fn new(limit: usize) -> Self {
        Self { limit, prefix: Vec::new(), rest: 0 }
    }

    /// Whether `data` goes on with gRPC's framing. A message over the limit is refused.
    pub fn follow(&mut self, mut data: &[u8]) -> Result<bool, Refusal> {
        loop {
            let skipped = self.rest.min(data.len());
            let (part, after) = data[skipped..]
                .split_at((data.len() - skipped).min(PREFIX_SIZE - self.prefix.len()));
            self.rest -= skipped;
            self.prefix.extend_from_slice(part);
            data = after;
            self.rest = match self.prefix[..] {
                [2..=u8::MAX, ..] => return Ok(false),
                [_, first, second, third, fourth] => {
                    u32::from_be_bytes([first, second, third, fourth]) as usize
                }
                _ => return Ok(true),
            };
            self.prefix.clear();
            if self.rest > self.limit {
                return Err(rules::body_too_large(self.limit as u64));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framing_is_judged_alike_wherever_the_body_is_split() {
        let good = b"\0\0\0\0\x03xyz\x01\0\0\0\0";
        let too_large = Err(rules::body_too_large(3));
        for (last, wanted) in
            [(&b"\0\0"[..], Ok(true)), (b"x", Ok(false)), (b"\0\0\0\0\x04", too_large)]
        {
            let body = [good, last].concat();
            for cut in 0..body.len() {
                let mut messages = Messages::new(3);
                assert_eq!(messages.follow(&body[..cut]), Ok(true));
                assert_eq!(messages.follow(&body[cut..]), wanted);
            }
        }
    }
}
