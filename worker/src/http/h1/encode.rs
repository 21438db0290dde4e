//! Writing a response's head and the framing of its body.

use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::http::request::date::Date;
use crate::http::request::outbound::Extent;
use crate::http::response::Response;
use crate::http::syntax::field::{elements, has_element};

pub(super) const VERSION: &str = "HTTP/1.1 ";
pub(super) const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// How a client can be told where a body of unknown length ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delimiter {
    /// HTTP/1.0 has no other way.
    Close,
    Chunks,
    ChunksAndTrailers,
}

/// What the `Connection` header says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Persistence {
    Implied,
    KeepAlive,
    Close,
    Upgrade,
}

#[inline]
pub(crate) fn asks_to_close(response: &Response) -> bool {
    response
        .headers
        .iter()
        .any(|(name, value)| name == CONNECTION && has_element(value.as_bytes(), "close"))
}

#[inline]
pub(super) fn write_head(
    out: &mut Vec<u8>,
    response: &Response,
    (extent, delimiter): (Extent, Delimiter),
    persistence: Persistence,
    date: &Date,
) {
    let rare = response.rare.as_deref();
    if response.status == StatusCode::OK && rare.is_none() {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        let usual = response.status.canonical_reason().unwrap_or("").as_bytes();
        out.extend_from_slice(VERSION.as_bytes());
        out.extend_from_slice(response.status.as_str().as_bytes());
        write_field(out, b" ", rare.and_then(|rare| rare.reason.as_deref()).unwrap_or(usual));
    }
    if let Some(content_type) = response.content_type {
        write_field(out, b"Content-Type: ", content_type.as_bytes());
    }
    let mut has_upgrade = false;
    // The framing is tine's to state: a handler's word for it could disagree with the bytes.
    for (name, value) in &response.headers {
        has_upgrade |= name == UPGRADE;
        let is_void = (extent, delimiter) == (Extent::Unknown, Delimiter::Close) && name == TRAILER;
        if !is_void && ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, DATE].contains(name) {
            out.extend_from_slice(name.as_ref());
            write_field(out, b": ", value.as_bytes());
        }
    }
    match extent {
        Extent::Length(length) => {
            write_field(out, b"Content-Length: ", itoa::Buffer::new().format(length).as_bytes())
        }
        Extent::Unknown if delimiter != Delimiter::Close => {
            write_field(out, b"Transfer-Encoding: ", b"chunked")
        }
        Extent::Absent | Extent::Unknown => {}
    }
    // RFC 9110, section 7.8: whoever sends `Upgrade` names it here, in a 426 too.
    let options = match (persistence, has_upgrade) {
        (Persistence::Implied, false) => None,
        (Persistence::KeepAlive, false) => Some("keep-alive"),
        (Persistence::KeepAlive, true) => Some("keep-alive, Upgrade"),
        (Persistence::Close, false) => Some("close"),
        (Persistence::Close, true) => Some("close, Upgrade"),
        (Persistence::Implied, true) | (Persistence::Upgrade, _) => Some("Upgrade"),
    };
    if let Some(options) = options {
        write_field(out, b"Connection: ", options.as_bytes());
    }
    match rare.and_then(|rare| rare.date.as_ref()) {
        Some(own) => write_field(out, b"Date: ", own.as_bytes()),
        None => write_field(out, b"Date: ", date),
    }
    out.extend_from_slice(b"\r\n");
}

/// Inlined, the copies of fixed length need no call.
#[inline(always)]
fn write_field(out: &mut Vec<u8>, label: &[u8], value: &[u8]) {
    out.extend_from_slice(label);
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

/// The trailer fields that a response has announced, and that may be ones (RFC 9110, section 6.5.1).
pub(super) fn announced_trailers(response: &Response) -> Vec<HeaderName> {
    const NEEDED_EARLY: &str = "authorization cache-control content-encoding content-length \
        content-range content-type host max-forwards set-cookie te trailer transfer-encoding";
    (response.headers.iter().filter(|(name, _)| name == TRAILER))
        .flat_map(|(_, value)| elements(value.as_bytes()))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .filter(|name| NEEDED_EARLY.split(' ').all(|early| name != early))
        .collect()
}

/// Ends a chunked body, with those of `trailers` that are `announced`.
pub(super) fn write_last_chunk(out: &mut Vec<u8>, trailers: &HeaderMap, announced: &[HeaderName]) {
    out.extend_from_slice(b"0\r\n");
    for (name, value) in trailers.iter().filter(|(name, _)| announced.contains(name)) {
        out.extend_from_slice(name.as_ref());
        write_field(out, b": ", value.as_bytes());
    }
    out.extend_from_slice(b"\r\n");
}
