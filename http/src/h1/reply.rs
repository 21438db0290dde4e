//! What is owed to one request: the head of its response, and its entry in the books.

use std::net::SocketAddr;
use std::time::Duration;

use http::{Method, StatusCode};
use tine_shared::AccessLine;
use tine_worker::Link;

use super::Http;
use super::encode::{self, CONTINUE, Extent, Persistence, VERSION};
use super::head::{self, Framing, Head};
use crate::{Response, Tally};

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

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub is_head: bool,
    pub is_http_10: bool,
    is_connect: bool,
    wants_keep_alive: bool,
    pub(super) expects_continue: bool,
    pub(super) accepts_trailers: bool,
    /// Whether some of the request has not been read, and maybe never will be.
    pub(super) is_request_unread: bool,
    /// The bytes that this request has taken on the wire, and those that are waiting behind it.
    pub(super) length: usize,
    pub(super) following: usize,
    /// Whether the first word of the response has been sent ahead.
    has_status_line_begun: bool,
    pub(super) tally: Tally,
}

impl Reply {
    /// `input` begins with the head.
    #[inline]
    pub(super) fn to(
        head: &Head<'_>,
        input: &[u8],
        client: Option<SocketAddr>,
        link: &Link<'_, Http>,
    ) -> Self {
        let access_line = || {
            let protocol = if head.line.is_http_10 { "HTTP/1.0" } else { "HTTP/1.1" };
            let header = |name: &str| head::values(&input[..head.length], name).next();
            AccessLine::new(
                client,
                head.line.method.as_str(),
                head.line.target(input).as_bytes(),
                protocol,
                header,
            )
        };
        Self {
            is_head: head.line.method == Method::HEAD,
            is_http_10: head.line.is_http_10,
            is_connect: head.line.method == Method::CONNECT,
            wants_keep_alive: head.wants_keep_alive,
            expects_continue: head.expects_continue,
            accepts_trailers: false,
            is_request_unread: head.framing != Framing::Length(0),
            length: head.length,
            following: input.len() - head.length,
            has_status_line_begun: false,
            tally: Tally::new(link.worker(), link.now(), &head.line.method, access_line),
        }
    }

    /// For a request whose head could not be understood. `input` is what is at hand of that.
    pub(super) fn to_garbage(input: &[u8], link: &Link<'_, Http>) -> Self {
        let access_line = || {
            let mut words =
                input[..input.len().min(GARBAGE_LIMIT)].split(|byte| b" \r\n".contains(byte));
            let method = words.next().and_then(|word| Method::from_bytes(word).ok());
            let target = words.next().unwrap_or_default();
            AccessLine::new(
                link.peer(),
                method.as_ref().map_or("-", Method::as_str),
                target,
                "-",
                |_| None,
            )
        };
        Self {
            is_head: input.starts_with(b"HEAD "),
            is_http_10: false,
            is_connect: false,
            wants_keep_alive: false,
            expects_continue: false,
            accepts_trailers: false,
            is_request_unread: true,
            length: 0,
            following: 0,
            has_status_line_begun: false,
            tally: Tally::new(link.worker(), link.now(), &Method::GET, access_line),
        }
    }

    /// Replaces a response that cannot be sent with a 500.
    #[inline]
    pub(super) fn vet(&self, response: &mut Response) {
        if response.status.is_informational() {
            *response = Response::failed("a 1xx status cannot end an exchange");
        }
        response.vet(self.tally.pattern());
    }

    /// Sends what every response begins with, once, to learn whether the client is still there.
    pub(super) fn begin_status_line(&mut self, link: &mut Link<'_, Http>) {
        if !self.has_status_line_begun {
            self.has_status_line_begun = true;
            link.send(VERSION);
        }
    }

    /// Writes the response's head. `pipelined` is the field of [`Http`]. `reads_on` says that what is
    /// unread of the request will yet be read.
    #[inline]
    pub(super) fn write_head(
        &self,
        response: &Response,
        reads_on: bool,
        pipelined: &mut Option<u32>,
        link: &mut Link<'_, Http>,
    ) -> (Extent, After) {
        let extent = Extent::of(response, self.is_head, self.is_http_10);
        let is_too_old = link.too_old_at().is_some_and(|limit| limit <= link.now());
        let after = if !self.wants_keep_alive && !self.is_request_unread && self.following == 0 {
            After::CloseAtOnce
        } else if !self.wants_keep_alive
            || (self.is_request_unread && !reads_on)
            || extent == Extent::UntilClose
            || encode::asks_to_close(response)
            || link.settings().keep_alive == Duration::ZERO
            || ((link.is_ending() || is_too_old) && !self.has_pipelined(pipelined))
        {
            After::Close
        } else {
            After::NextRequest
        };
        let persistence = match after {
            After::NextRequest if self.is_http_10 => Persistence::KeepAlive,
            After::NextRequest => Persistence::Implied,
            After::Close | After::CloseAtOnce => Persistence::Close,
        };
        self.write(response, extent, persistence, link);
        (extent, after)
    }

    /// Writes the head after which the connection is a stream's, and counts it.
    pub(super) fn write_head_of_stream(&self, response: &Response, link: &mut Link<'_, Http>) {
        let (extent, persistence) = if response.status == StatusCode::SWITCHING_PROTOCOLS {
            // RFC 9110, section 7.8.
            if self.expects_continue && !self.has_status_line_begun {
                link.send(CONTINUE);
            }
            (Extent::Absent, Persistence::Upgrade)
        } else if self.is_connect {
            (Extent::Absent, Persistence::Implied)
        } else {
            (Extent::unknown(self.is_http_10), Persistence::Close)
        };
        self.write(response, extent, persistence, link);
        self.record(response.status, 0, link);
    }

    #[inline]
    fn write(
        &self,
        response: &Response,
        extent: Extent,
        persistence: Persistence,
        link: &mut Link<'_, Http>,
    ) {
        let date = link.context().date.line(link.now());
        let start = link.output().len();
        encode::write_head(link.output(), response, extent, persistence, &date);
        if self.has_status_line_begun {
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

    /// Counts and logs the response.
    #[inline]
    pub fn record(&self, status: StatusCode, body_bytes: u64, link: &mut Link<'_, Http>) {
        let route = self.tally.route_meter(link.worker());
        if !(self.tally.is_prompt(link.now())
            && link.count_prompt_response(status.as_u16(), self.tally.weight, route))
        {
            self.tally.record(link.refresh_clock(), status, body_bytes, link.meter());
        }
    }
}
