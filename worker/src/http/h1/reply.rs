//! What is owed to one request: the head of its response, and what becomes of the connection after it.

use std::time::Duration;

use http::{Method, StatusCode};
use tine_shared::AccessLine;
use tine_shared::in_flight::ShortMethod;

use super::encode;
use super::encode::{CONTINUE, Delimiter, Persistence, VERSION};
use crate::Link;
use crate::http::Http;
use crate::http::request::outbound::Extent;
use crate::http::request::resume;
use crate::http::request::tally::Tally;
use crate::http::response::Response;
use crate::http::syntax::head::{Framing, Head};

/// How much of a head that makes no sense is looked at for the access log.
const GARBAGE_LIMIT: usize = 1024;

/// What becomes of the connection after a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum After {
    NextRequest,
    /// The client may still be sending.
    Close,
    /// The client asked for it, and has sent all that it had.
    CloseAtOnce,
}

/// What comes ahead of a response's head.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Prelude {
    Nothing,
    /// The client has asked for `100 Continue`.
    Continue,
    /// The head's first word has been sent.
    FirstWord,
}

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub delimiter: Delimiter,
    /// What the client would have.
    persistence: Persistence,
    pub prelude: Prelude,
    /// Whether some of the request has not been read, and maybe never will be.
    pub is_request_unread: bool,
    /// The bytes that this request has taken on the wire, and those that are waiting behind it.
    pub length: usize,
    pub following: usize,
    pub tally: Tally,
}

impl Reply {
    /// `at_hand` is the length of the input that the head begins.
    #[inline]
    pub fn to(head: &Head<'_>, at_hand: usize, tally: Tally) -> Self {
        Self {
            delimiter: if head.line.is_http_10 { Delimiter::Close } else { Delimiter::Chunks },
            persistence: match (head.wants_keep_alive, head.line.is_http_10) {
                (false, _) => Persistence::Close,
                (true, true) => Persistence::KeepAlive,
                (true, false) => Persistence::Implied,
            },
            prelude: if head.expects_continue { Prelude::Continue } else { Prelude::Nothing },
            is_request_unread: head.framing != Framing::Length(0),
            length: head.bytes.len(),
            following: at_hand - head.bytes.len(),
            tally,
        }
    }

    /// For a request whose head could not be understood. `input` is what is at hand of that.
    pub fn to_garbage(input: &[u8], link: &Link<'_, Http>) -> Self {
        let access_line = || {
            let mut words =
                input[..input.len().min(GARBAGE_LIMIT)].split(|byte| b" \r\n".contains(byte));
            let method = words.next().and_then(|word| Method::from_bytes(word).ok());
            let target = words.next().unwrap_or_default();
            let stripped = resume::split_target(target);
            let target = stripped.as_ref().map_or(target, |(rest, _)| rest);
            AccessLine::new(
                link.peer(),
                method.as_ref().map_or("-", Method::as_str),
                target,
                "-",
                |_| None,
            )
        };
        let method = if input.starts_with(b"HEAD ") { Method::HEAD } else { Method::GET };
        Self {
            delimiter: Delimiter::Chunks,
            persistence: Persistence::Close,
            prelude: Prelude::Nothing,
            is_request_unread: true,
            length: 0,
            following: 0,
            tally: Tally::new(link.worker(), link.now(), &method, access_line),
        }
    }

    /// For a request after which nothing more is read.
    pub fn closing(self) -> Self {
        Self { is_request_unread: true, ..self }
    }

    pub fn allow_trailers(&mut self) {
        if self.delimiter == Delimiter::Chunks {
            self.delimiter = Delimiter::ChunksAndTrailers;
        }
    }

    /// Sends what every response begins with, once, to learn whether the client is still there.
    pub fn begin_status_line(&mut self, link: &mut Link<'_, Http>) {
        if std::mem::replace(&mut self.prelude, Prelude::FirstWord) != Prelude::FirstWord {
            link.send(VERSION);
        }
    }

    /// Writes the response's head. `pipelined` is the connection's field. `reads_on` says that what is
    /// unread of the request will yet be read.
    #[inline(always)]
    pub fn write_head(
        &self,
        response: &Response,
        reads_on: bool,
        pipelined: &mut Option<u32>,
        link: &mut Link<'_, Http>,
    ) -> (Extent, After) {
        let extent = Extent::of(response, self.tally.method);
        let wants_close = self.persistence == Persistence::Close;
        let is_too_old = link.too_old_at().is_some_and(|limit| limit <= link.now());
        let after = if wants_close && !self.is_request_unread && self.following == 0 {
            After::CloseAtOnce
        } else if wants_close
            || (self.is_request_unread && !reads_on)
            || (extent, self.delimiter) == (Extent::Unknown, Delimiter::Close)
            || encode::asks_to_close(response)
            || link.settings().keep_alive == Duration::ZERO
            || ((link.is_ending() || is_too_old) && !self.has_pipelined(pipelined))
        {
            After::Close
        } else {
            After::NextRequest
        };
        let persistence =
            if after == After::NextRequest { self.persistence } else { Persistence::Close };
        self.write(response, extent, persistence, link);
        (extent, after)
    }

    /// Writes the head after which the connection is a stream's, and counts it.
    pub fn write_head_of_stream(&self, response: &Response, link: &mut Link<'_, Http>) {
        let (extent, persistence) = if response.status == StatusCode::SWITCHING_PROTOCOLS {
            // RFC 9110, section 7.8.
            if self.prelude == Prelude::Continue {
                link.send(CONTINUE);
            }
            (Extent::Absent, Persistence::Upgrade)
        } else if self.tally.method == ShortMethod::CONNECT {
            (Extent::Absent, Persistence::Implied)
        } else {
            (Extent::Unknown, Persistence::Close)
        };
        self.write(response, extent, persistence, link);
        self.tally.record(response.status, 0, link);
    }

    #[inline]
    fn write(
        &self,
        response: &Response,
        extent: Extent,
        persistence: Persistence,
        link: &mut Link<'_, Http>,
    ) {
        let date = link.context().date.at(link.now());
        let start = link.output().len();
        encode::write_head(link.output(), response, (extent, self.delimiter), persistence, &date);
        if self.prelude == Prelude::FirstWord {
            link.output().drain(start..start + VERSION.len());
        }
    }

    /// Requests that had arrived when the connection began to end are still answered. Later ones
    /// are not, or a client that pipelines for ever would hold up a stop.
    fn has_pipelined(&self, pipelined: &mut Option<u32>) -> bool {
        let bytes = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        *pipelined.insert(
            pipelined.map_or(bytes(self.following), |left| left.saturating_sub(bytes(self.length))),
        ) > 0
    }
}
