//! Writing a response's head and the framing of its body.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING, UPGRADE};
use tine_shared::Moment;

use super::field::has_element;
use super::head::content_length;
use crate::Response;
use crate::body::Content;

pub(crate) const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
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
        let declared = || {
            let (_, value) = response.headers.iter().find(|(name, _)| name == CONTENT_LENGTH)?;
            content_length(value.as_bytes())
        };
        match (response.status, &response.body.0) {
            (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => Self::Absent,
            (StatusCode::RESET_CONTENT, _) => Self::Length(0),
            // The handler may have spared itself a body that `GET` would have got.
            (_, Content::Whole(bytes)) if is_head && bytes.is_empty() => {
                declared().map_or(Self::Absent, Self::Length)
            }
            (_, Content::Whole(bytes)) => Self::Length(bytes.len() as u64),
            (_, Content::Stream(_)) => declared().map_or(Self::unknown(is_http_10), Self::Length),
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
    if response.status == StatusCode::OK {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        let _ = write!(
            out,
            "HTTP/1.1 {} {}\r\n",
            response.status.as_str(),
            response.status.canonical_reason().unwrap_or("")
        );
    }
    if let Some(content_type) = response.content_type {
        write_field(out, b"Content-Type: ", content_type.as_bytes());
    }
    let mut has_upgrade = false;
    // The framing is tine's to state: a handler's word for it could disagree with the bytes.
    for (name, value) in &response.headers {
        has_upgrade |= name == UPGRADE;
        if ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, DATE].contains(name) {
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
    out.extend_from_slice(date);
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
