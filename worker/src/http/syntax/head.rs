//! Parsing a request's head, and refusing any whose framing two parsers could read differently
//! (RFC 9112, sections 3, 6 and 11.2).

use std::mem::MaybeUninit;

use http::{Method, StatusCode};
use httparse::{Header, Status};

use super::field::{elements, has_element, skip_token};
use super::host::{end_of_authority, is_host};
use crate::http::refusal::Refusal;

/// A head with more headers than this is parsed a second time, on the heap.
const USUAL_HEADERS: usize = 48;
pub(crate) const BAD_TARGET: &str = "the request target is not a path";
pub(crate) const BAD_HOST: &str = "a request needs exactly one valid Host header";

/// The request line, as positions in the head.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub method: Method,
    pub is_http_10: bool,
    path_start: usize,
    path_end: usize,
    target_end: usize,
}

impl Line {
    #[inline]
    pub fn path<'a>(&self, head: &'a [u8]) -> &'a str {
        or_root(str::from_utf8(&head[self.path_start..self.path_end]).ok())
    }

    #[inline]
    pub fn has_query(&self) -> bool {
        self.path_end < self.target_end
    }

    pub fn query<'a>(&self, head: &'a [u8]) -> &'a str {
        head.get(self.path_end + 1..self.target_end)
            .and_then(|query| str::from_utf8(query).ok())
            .unwrap_or("")
    }

    /// The `host:port` of an absolute target.
    pub fn authority<'a>(&self, head: &'a [u8]) -> Option<&'a [u8]> {
        let origin = &head[self.method.as_str().len() + 1..self.path_start];
        Some(&origin[origin.iter().rposition(|&byte| byte == b'/')? + 1..])
    }

    /// The target in whatever form the client wrote it.
    pub fn whole_target<'a>(&self, head: &'a [u8]) -> &'a [u8] {
        &head[self.method.as_str().len() + 1..self.target_end]
    }

    pub fn target<'a>(&self, head: &'a [u8]) -> &'a str {
        str::from_utf8(&head[self.path_start..self.target_end]).unwrap_or("")
    }
}

/// The name and the value of each header, in a head that has been parsed.
#[inline]
pub(crate) fn fields(head: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut ends = memchr::memchr_iter(b'\n', head);
    let mut start = ends.next().unwrap_or(0);
    ends.filter_map(move |end| {
        let line = &head[std::mem::replace(&mut start, end) + 1..end];
        let colon = line.iter().position(|&byte| byte == b':')?;
        Some((&line[..colon], line[colon + 1..].trim_ascii()))
    })
}

/// The values of one header.
pub(crate) fn values<'a>(head: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> {
    fields(head)
        .filter(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, value)| value)
}

/// Where a request's body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
}

#[derive(Debug)]
pub(crate) struct Head<'a> {
    pub bytes: &'a [u8],
    pub line: Line,
    /// What [`Line::path`] gives, without checking its text again.
    pub path: &'a str,
    pub framing: Framing,
    pub wants_keep_alive: bool,
    pub expects_continue: bool,
}

/// Returns `None` if the head is incomplete, and fine so far.
#[inline]
pub(crate) fn parse(input: &[u8]) -> Result<Option<Head<'_>>, Refusal> {
    let mut few = [const { MaybeUninit::uninit() }; USUAL_HEADERS];
    let mut many;
    let mut request = httparse::Request::new(&mut []);
    let mut outcome = request.parse_with_uninit_headers(input, &mut few);
    if outcome == Err(httparse::Error::TooManyHeaders) {
        many = vec![MaybeUninit::uninit(); memchr::memchr_iter(b'\n', input).count()];
        outcome = request.parse_with_uninit_headers(input, &mut many);
    }
    match (outcome, request.method, request.path, request.version) {
        (Ok(Status::Complete(length)), Some(method), Some(target), Some(minor)) => {
            let (line, path) = request_line(method, target, minor)?;
            interpret(&input[..length], line, path, request.headers).map(Some)
        }
        (Ok(_), ..) => Ok(None),
        (Err(error), ..) => Err(malformed(input, error)),
    }
}

#[cold]
fn malformed(input: &[u8], error: httparse::Error) -> Refusal {
    let version = input
        .split(|byte| b" \r\n".contains(byte))
        .nth(2)
        .and_then(|word| word.strip_prefix(b"HTTP/"));
    match (error, version) {
        (httparse::Error::Version, Some([b'0' | b'2'..=b'9', ..])) => {
            Refusal::new(StatusCode::HTTP_VERSION_NOT_SUPPORTED, "this server speaks HTTP/1.1")
        }
        _ => Refusal::bad_request(format!("malformed request head: {error}")),
    }
}

#[inline]
fn request_line<'a>(method: &str, target: &'a str, minor: u8) -> Result<(Line, &'a str), Refusal> {
    let target_start = method.len() + 1;
    let method = match method {
        "GET" => Method::GET,
        other => other.parse().map_err(|_| Refusal::bad_request("invalid method"))?,
    };
    let path_start = match target.as_bytes() {
        [b'/', ..] => 0,
        b"*" if method == Method::OPTIONS => 0,
        authority if method == Method::CONNECT && is_host(authority) => authority.len(),
        _ => end_of_authority(target).ok_or_else(|| Refusal::bad_request(BAD_TARGET))?,
    };
    let path_end = target.bytes().position(|byte| matches!(byte, b'?' | b'#'));
    // Some parsers drop a fragment and others keep it.
    if path_end.is_some_and(|end| target[end..].contains('#')) {
        return Err(Refusal::bad_request(BAD_TARGET));
    }
    let path_end = path_end.unwrap_or(target.len());
    let line = Line {
        method,
        is_http_10: minor == 0,
        path_start: target_start + path_start,
        path_end: target_start + path_end,
        target_end: target_start + target.len(),
    };
    Ok((line, or_root(target.get(path_start..path_end))))
}

/// Only an absolute target, `http://host`, can have no path.
#[inline]
fn or_root(path: Option<&str>) -> &str {
    path.filter(|path| !path.is_empty()).unwrap_or("/")
}

/// Digits and nothing else: no sign, no space, no list.
pub(crate) fn content_length(value: &[u8]) -> Option<u64> {
    str::from_utf8(value)
        .ok()
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))?
        .parse()
        .ok()
}

#[inline]
fn interpret<'a>(
    bytes: &'a [u8],
    line: Line,
    path: &'a str,
    headers: &[Header<'_>],
) -> Result<Head<'a>, Refusal> {
    let (mut hosts, mut declared, mut codings) = (0, None, None::<Vec<&[u8]>>);
    let (mut says_close, mut says_keep_alive, mut expects_continue) = (false, false, false);
    for &Header { name, value } in headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("host") {
            hosts += if is_host(value) { 1 } else { 2 };
        } else if is("connection") && value == b"keep-alive" {
            // This and the next are nearly all that clients send, and need no splitting.
            says_keep_alive = true;
        } else if is("connection") && value == b"close" {
            says_close = true;
        } else if is("connection") {
            says_close |= has_element(value, "close");
            says_keep_alive |= has_element(value, "keep-alive");
        } else if is("content-length") {
            let length = content_length(value)
                .filter(|length| declared.is_none_or(|earlier| earlier == *length));
            declared =
                Some(length.ok_or_else(|| {
                    Refusal::bad_request("invalid or conflicting Content-Length")
                })?);
        } else if is("transfer-encoding") {
            codings.get_or_insert_default().extend(elements(value));
        } else if is("expect") && !line.is_http_10 {
            expects_continue |= is_continue_expected(value)?;
        }
    }
    if hosts > 1 || (hosts == 0 && !line.is_http_10) {
        return Err(Refusal::bad_request(BAD_HOST));
    }
    let framing = match codings {
        None => Framing::Length(declared.unwrap_or(0)),
        Some(_) if declared.is_some() => {
            return Err(Refusal::bad_request("both Content-Length and Transfer-Encoding"));
        }
        Some(_) if line.is_http_10 => {
            return Err(Refusal::bad_request("HTTP/1.0 has no Transfer-Encoding"));
        }
        Some(codings) => chunked_alone(&codings)?,
    };
    let wants_keep_alive = !says_close && (says_keep_alive || !line.is_http_10);
    Ok(Head { bytes, line, path, framing, wants_keep_alive, expects_continue })
}

/// Reads a value of `Expect`.
pub(crate) fn is_continue_expected(value: &[u8]) -> Result<bool, Refusal> {
    if !elements(value).all(|element| element.eq_ignore_ascii_case(b"100-continue")) {
        return Err(Refusal::new(
            StatusCode::EXPECTATION_FAILED,
            "only 100-continue can be expected",
        ));
    }
    Ok(elements(value).next().is_some())
}

fn chunked_alone(codings: &[&[u8]]) -> Result<Framing, Refusal> {
    let is_coding = |coding: &&[u8]| {
        skip_token(coding).is_some_and(|rest| matches!(rest.trim_ascii_start(), [] | [b';', ..]))
    };
    match codings.iter().position(|coding| coding.eq_ignore_ascii_case(b"chunked")) {
        Some(0) if codings.len() == 1 => Ok(Framing::Chunked),
        Some(last) if last + 1 == codings.len() && codings.iter().all(is_coding) => Err(
            Refusal::new(StatusCode::NOT_IMPLEMENTED, "chunked is the only transfer coding here"),
        ),
        Some(_) | None => {
            Err(Refusal::bad_request("Transfer-Encoding must end with chunked, once"))
        }
    }
}
