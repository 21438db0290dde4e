//! Writing a response's head and the framing of its body.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, StatusCode};
use tine_shared::Moment;

use super::field::{elements, has_element};
use super::head::content_length;
use crate::Response;
use crate::body::Content;

pub(super) const VERSION: &str = "HTTP/1.1 ";
pub(super) const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
pub(crate) const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

type DateLine = [u8; "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len()];

/// The `Date` header, which is formatted once a second.
#[derive(Debug, Default)]
pub(crate) struct DateCache(Cell<Option<(Moment, DateLine)>>);

impl DateCache {
    #[inline]
    pub fn line(&self, now: Moment) -> DateLine {
        match self.0.get() {
            Some((expiry, line)) if now < expiry => line,
            _ => self.refresh(now),
        }
    }

    #[cold]
    fn refresh(&self, now: Moment) -> DateLine {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut line = [0; size_of::<DateLine>()];
        let _ = write!(
            &mut line[..],
            "Date: {}\r\n",
            httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + since_epoch)
        );
        let rest_of_second = Duration::from_secs(since_epoch.as_secs() + 1) - since_epoch;
        self.0.set(Some((now + rest_of_second, line)));
        line
    }
}

/// How the client can tell where a response's body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    /// There is no body, and no length to state.
    Absent,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Extent {
    #[inline]
    pub fn of(response: &Response, is_head: bool, is_http_10: bool) -> Self {
        let declared = || content_length(response.value_of(&CONTENT_LENGTH)?);
        match (response.status, &response.body.0) {
            (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => Self::Absent,
            (StatusCode::RESET_CONTENT, _) => Self::Length(0),
            // The handler may have spared itself a body that `GET` would have got.
            (_, Content::Whole(bytes)) if is_head && bytes.is_empty() => {
                declared().map_or(Self::Absent, Self::Length)
            }
            (_, Content::Whole(bytes)) => Self::Length(bytes.len() as u64),
            (_, Content::Stream(_)) => declared().map_or(Self::unknown(is_http_10), Self::Length),
            (_, Content::Polled(frames)) => match frames.size_hint().exact().or_else(declared) {
                Some(length) => Self::Length(length),
                None if is_head => Self::Absent,
                None => Self::unknown(is_http_10),
            },
        }
    }

    pub fn unknown(is_http_10: bool) -> Self {
        if is_http_10 { Self::UntilClose } else { Self::Chunked }
    }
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
pub(crate) fn write_head(
    out: &mut Vec<u8>,
    response: &Response,
    extent: Extent,
    persistence: Persistence,
    date: &DateLine,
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
        let is_void = extent == Extent::UntilClose && name == TRAILER;
        if !is_void && ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, DATE].contains(name) {
            out.extend_from_slice(name.as_ref());
            write_field(out, b": ", value.as_bytes());
        }
    }
    match extent {
        Extent::Length(length) => {
            write_field(out, b"Content-Length: ", itoa::Buffer::new().format(length).as_bytes())
        }
        Extent::Chunked => write_field(out, b"Transfer-Encoding: ", b"chunked"),
        Extent::Absent | Extent::UntilClose => {}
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
        None => out.extend_from_slice(date),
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

/// Writes a piece of a body. An empty one is skipped, since as a chunk it would end the body.
pub(crate) fn write_piece(out: &mut Vec<u8>, piece: &[u8], is_chunked: bool) {
    if is_chunked && !piece.is_empty() {
        let _ = write!(out, "{:x}\r\n", piece.len());
        out.extend_from_slice(piece);
        out.extend_from_slice(b"\r\n");
    } else {
        out.extend_from_slice(piece);
    }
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
