//! What tine knows of gRPC: which requests are calls, their statuses, and their framing.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method};
use tine_shared::in_flight::OTHER_ROUTE;
use tine_shared::scoreboard::GRPC_STATUSES;

use crate::http::refusal::Refusal;
use crate::http::request::tally::Tally;
use crate::http::response::Response;
use crate::http::rules;

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const CANCELLED: u8 = 1;
pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
pub(crate) const UNAVAILABLE: u8 = 14;
pub(crate) const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";
pub(crate) const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
pub(crate) const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";
/// A flag for compression, and a length.
const PREFIX_SIZE: usize = 5;

/// How much a head looks like that of a call: `POST /package.Service/Method`, with gRPC's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Resemblance {
    None,
    WithoutPackage,
    WithPackage,
}

impl Resemblance {
    #[inline]
    pub fn of(head: &Parts) -> Self {
        let has_type =
            || head.headers.get(CONTENT_TYPE).is_some_and(|kind| is_content_type(kind.as_bytes()));
        if head.method != Method::POST || !has_type() {
            return Self::None;
        }
        match head.uri.path().strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((service, method)) if !is_name(service) || !is_name(method) => Self::None,
            Some((service, _)) if service.contains('.') => Self::WithPackage,
            Some(_) => Self::WithoutPackage,
            None => Self::None,
        }
    }

    /// Any client can write such a head, so its route decides, if it has one that tine can see.
    pub fn is_call(self, pattern: Option<&str>) -> bool {
        let Some(pattern) = pattern.filter(|&pattern| pattern != OTHER_ROUTE) else {
            return self == Self::WithPackage;
        };
        match (self, pattern.strip_prefix('/').and_then(|rest| rest.split_once("/{*"))) {
            (Self::None, _) | (_, None) => false,
            (Self::WithPackage, Some((service, _))) => is_name(service),
            // As tonic routes a service.
            (Self::WithoutPackage, Some((service, wildcard))) => {
                is_name(service) && wildcard == "rest}"
            }
        }
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
}

pub(crate) fn is_content_type(value: &[u8]) -> bool {
    value.starts_with(b"application/grpc")
}

/// A number that gRPC does not define means UNKNOWN.
pub(crate) fn parse_status(value: &[u8]) -> Option<u8> {
    let number: usize = str::from_utf8(value).ok()?.parse().ok()?;
    Some(if number < GRPC_STATUSES.len() { number as u8 } else { 2 })
}

/// As google/rpc/code.proto maps them.
pub(crate) fn http_equivalent(status: u8) -> u16 {
    const BY_NUMBER: [u16; GRPC_STATUSES.len()] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    BY_NUMBER[usize::from(status)]
}

/// The answer with which tine ends a call before its handler has answered.
pub(crate) fn failure(status: u8, message: &str, tally: &mut Tally) -> Response {
    tally.grpc_status = Some(status);
    Response::typed("application/grpc", "")
        .header(STATUS, u16::from(status))
        .header("grpc-message", message.replace(' ', "%20"))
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

/// Follows the messages in the body of a call.
pub(crate) struct Messages {
    limit: usize,
    /// What has passed of a message's prefix, and what is to come of the message.
    prefix: Vec<u8>,
    rest: usize,
    /// How many have begun, and the length of the last.
    pub count: u64,
    pub length: usize,
}

impl Messages {
    pub fn new(limit: usize) -> Self {
        Self { limit, prefix: Vec::new(), rest: 0, count: 0, length: 0 }
    }

    /// How much of the last message has passed.
    pub fn passed(&self) -> usize {
        self.length - self.rest
    }

    pub fn is_between_messages(&self) -> bool {
        self.rest == 0 && self.prefix.is_empty()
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
            self.count += 1;
            self.length = self.rest;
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
