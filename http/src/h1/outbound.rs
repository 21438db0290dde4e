//! Sending a response's body no faster than the client reads it.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use tine_shared::journal::Causes;
use tine_shared::note;
use tine_worker::{DUPLEX_OUTPUT, Lane, Link, Ticket};

use super::Http;
use super::encode::{self, Extent};
use super::reply::Reply;
use crate::body::{Chunks, Content, Frames};
use crate::session::COMMENT;
use crate::{Response, rules};

/// So much of a body is put into the connection's output at a time.
pub(super) const PIECE_SIZE: usize = 128 << 10;
/// The most frames that are taken in one go, however small they are.
const FRAME_LIMIT: usize = 256;

enum Source {
    Resting(Chunks),
    /// The iterator is on the pool.
    Working(Ticket),
    Polled(Frames, Waker),
    Ended(Option<Box<HeaderMap>>),
    Failed(String),
    /// Its worker must go, which is no failure.
    BrokenOff,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    UnderWay,
    Done,
    /// Nothing can follow on this connection.
    Final,
}

/// What can be written into a body without changing it, to learn whether the client is still there.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    /// A chunk's size may have leading zeros.
    Zero,
    /// An event stream may have a comment between two lines.
    Comment { is_between_lines: bool },
    /// There is no such thing, or it has been sent.
    Nothing,
}

pub(super) struct Outbound {
    pub status: StatusCode,
    pub sent: u64,
    pub is_event_stream: bool,
    extent: Extent,
    at_hand: Bytes,
    source: Source,
    lane: Lane,
    probe: Probe,
    announced_trailers: Vec<HeaderName>,
}

impl Outbound {
    pub fn new(
        response: Response,
        extent: Extent,
        reply: &Reply,
        lane: Lane,
        link: &Link<'_, Http>,
    ) -> Self {
        let is_event_stream = response.value_of(&CONTENT_TYPE).is_some_and(rules::is_event_stream);
        let probe = match extent {
            Extent::Chunked => Probe::Zero,
            Extent::UntilClose
                if is_event_stream && response.value_of(&CONTENT_ENCODING).is_none() =>
            {
                Probe::Comment { is_between_lines: true }
            }
            Extent::UntilClose | Extent::Length(_) | Extent::Absent => Probe::Nothing,
        };
        let announced_trailers =
            if reply.accepts_trailers { encode::announced_trailers(&response) } else { Vec::new() };
        let (extent, at_hand, source) = match response.body.0 {
            _ if reply.is_head || matches!(extent, Extent::Absent | Extent::Length(0)) => {
                (Extent::Absent, Bytes::new(), Source::Ended(None))
            }
            Content::Whole(bytes) => (extent, bytes, Source::Ended(None)),
            Content::Stream(chunks) => (extent, Bytes::new(), Source::Resting(chunks)),
            Content::Polled(frames) => (extent, Bytes::new(), Source::Polled(frames, link.waker())),
        };
        let status = response.status;
        Self {
            status,
            sent: 0,
            is_event_stream,
            extent,
            at_hand,
            source,
            lane,
            probe,
            announced_trailers,
        }
    }

    /// The connection has closed, so a chunk that waits for a thread is of no use.
    pub fn abandon(&mut self, link: &mut Link<'_, Http>) {
        if let Source::Working(ticket) = self.source {
            link.withdraw(ticket);
        }
    }

    /// Writes something, once, to which a client that has gone answers with a reset.
    pub fn probe(&mut self, link: &mut Link<'_, Http>) {
        match self.probe {
            Probe::Zero => link.send("0"),
            Probe::Comment { is_between_lines: true } => link.send(COMMENT),
            Probe::Comment { is_between_lines: false } | Probe::Nothing => return,
        }
        self.probe = Probe::Nothing;
    }

    pub fn advance(&mut self, reply: &Reply, link: &mut Link<'_, Http>) -> Progress {
        // Output is added only to none, so that a body never counts as too much unsent. The head
        // is no reason to wait.
        let mut room = match link.unsent() {
            1.. if self.sent > 0 => 0,
            _ if reply.is_request_unread => DUPLEX_OUTPUT,
            _ => PIECE_SIZE,
        };
        for _ in 0..FRAME_LIMIT {
            room -= self.write(room, link);
            if !self.at_hand.is_empty() {
                return Progress::UnderWay;
            }
            let is_whole = self.extent == Extent::Length(self.sent);
            match std::mem::replace(&mut self.source, Source::Ended(None)) {
                working @ Source::Working(_) => self.source = working,
                Source::Resting(chunks) => {
                    self.source = Source::Working(fetch(chunks, self.lane, link))
                }
                // Its client may send the next request now, however long the body takes to end.
                Source::Polled(..) if is_whole => return Progress::Done,
                Source::Polled(frames, waker) => match self.poll(frames, waker) {
                    Poll::Ready(()) => continue,
                    Poll::Pending => {}
                },
                Source::Ended(trailers) => return self.end(trailers, reply.tally.pattern(), link),
                Source::Failed(cause) => {
                    return self.fail(reply.tally.pattern(), &cause, link);
                }
                Source::BrokenOff => return self.break_off(link),
            }
            return Progress::UnderWay;
        }
        link.waker().wake();
        Progress::UnderWay
    }

    /// Writes up to `room` bytes of what is at hand, and returns how many.
    fn write(&mut self, room: usize, link: &mut Link<'_, Http>) -> usize {
        let piece = self.at_hand.split_to(self.at_hand.len().min(room));
        self.sent += piece.len() as u64;
        encode::write_piece(link.output(), &piece, self.extent == Extent::Chunked);
        if let (Probe::Comment { is_between_lines }, Some(last)) = (&mut self.probe, piece.last()) {
            *is_between_lines = *last == b'\n';
        }
        piece.len()
    }

    fn poll(&mut self, mut frames: Frames, waker: Waker) -> Poll<()> {
        let Poll::Ready(frame) = frames.as_mut().poll_frame(&mut Context::from_waker(&waker))
        else {
            self.source = Source::Polled(frames, waker);
            return Poll::Pending;
        };
        self.source = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
            Some(Ok(Ok(data))) => self.take(data, Source::Polled(frames, waker)),
            Some(Ok(Err(frame))) => Source::Ended(frame.into_trailers().ok().map(Box::new)),
            Some(Err(error)) if error.is::<rules::BrokenOff>() => Source::BrokenOff,
            Some(Err(error)) => Source::Failed(Causes(&*error).to_string()),
            None => Source::Ended(None),
        };
        Poll::Ready(())
    }

    /// Returns `rest`, unless `data` is too much.
    fn take(&mut self, data: Bytes, rest: Source) -> Source {
        if matches!(self.extent, Extent::Length(length) if self.sent + data.len() as u64 > length) {
            return Source::Failed("it is longer than its content-length".to_owned());
        }
        self.at_hand = data;
        rest
    }

    fn end(
        &self,
        trailers: Option<Box<HeaderMap>>,
        route: &str,
        link: &mut Link<'_, Http>,
    ) -> Progress {
        match self.extent {
            Extent::Length(length) if self.sent < length => {
                self.fail(route, "it is shorter than its content-length", link)
            }
            Extent::Chunked => {
                let trailers = trailers.unwrap_or_default();
                encode::write_last_chunk(link.output(), &trailers, &self.announced_trailers);
                Progress::Done
            }
            Extent::Length(_) | Extent::Absent => Progress::Done,
            Extent::UntilClose => Progress::Final,
        }
    }

    fn fail(&self, route: &str, cause: &str, link: &mut Link<'_, Http>) -> Progress {
        note!(Error, "the body from {route} broke off: {cause}");
        self.break_off(link)
    }

    fn break_off(&self, link: &mut Link<'_, Http>) -> Progress {
        match self.extent {
            Extent::UntilClose => link.reset(),
            // Some clients would take the probe's zero for the last chunk.
            Extent::Chunked if self.probe == Probe::Nothing => link.send("1\r\n"),
            // The client can tell from the framing.
            Extent::Chunked | Extent::Length(_) | Extent::Absent => {}
        }
        Progress::Final
    }

    fn accept(&mut self, fetched: tine_worker::Result<Option<(Bytes, Chunks)>>) {
        self.source = match fetched {
            Ok(Some((chunk, chunks))) => self.take(chunk, Source::Resting(chunks)),
            Ok(None) => Source::Ended(None),
            Err(error) => Source::Failed(error.to_string()),
        };
    }
}

fn fetch(mut chunks: Chunks, lane: Lane, link: &mut Link<'_, Http>) -> Ticket {
    link.offload_to(
        lane,
        move || Ok(chunks.next().transpose()?.map(|chunk| (chunk, chunks))),
        |http, fetched, link| {
            http.step(link, |exchange, _| {
                if let Some(outbound) = exchange.outbound() {
                    outbound.accept(fetched.flatten());
                }
            })
        },
    )
}
