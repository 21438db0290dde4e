//! Writing a response's body no faster than the client reads it.

use std::task::Waker;

use bytes::Bytes;
use http::HeaderName;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::encode;
use super::encode::Delimiter;
use super::reply::Reply;
use crate::http::body::Chunks;
use crate::http::request::budget::Account;
use crate::http::request::outbound::{Extent, FRAME_LIMIT, Outbound, Piece};
use crate::http::response::Response;
use crate::http::stream::ending::count_broken_off;
use crate::http::stream::session::COMMENT;
use crate::http::syntax::chunk::write_size;
use crate::http::{Http, rules};
use crate::{DUPLEX_OUTPUT, Lane, Link, Ticket};

/// So much of a body is put into the connection's output at a time.
pub(super) const PIECE_SIZE: usize = 128 << 10;
/// Or so much, where its large pieces are not copied.
const LENT_SIZE: usize = 512 << 10;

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

pub(super) struct Sending {
    pub body: Outbound,
    /// Set if the body's length is unknown.
    delimiter: Option<Delimiter>,
    waker: Waker,
    lane: Lane,
    /// That of the last chunk that was asked of the pool.
    ticket: Option<Ticket>,
    probe: Probe,
    announced_trailers: Vec<HeaderName>,
}

impl Sending {
    pub fn new(
        response: Response,
        extent: Extent,
        reply: &Reply,
        (lane, account): (Lane, Option<Account>),
        link: &Link<'_, Http>,
    ) -> Self {
        let delimiter = (extent == Extent::Unknown && extent.has_body(reply.tally.method))
            .then_some(reply.delimiter);
        let takes_comments = response.value_of(&CONTENT_TYPE).is_some_and(rules::is_event_stream)
            && response.value_of(&CONTENT_ENCODING).is_none();
        let probe = match delimiter {
            Some(Delimiter::Chunks | Delimiter::ChunksAndTrailers) => Probe::Zero,
            Some(Delimiter::Close) if takes_comments => Probe::Comment { is_between_lines: true },
            Some(Delimiter::Close) | None => Probe::Nothing,
        };
        let announced_trailers = match delimiter {
            Some(Delimiter::ChunksAndTrailers) => encode::announced_trailers(&response),
            _ => Vec::new(),
        };
        let body = Outbound::new(response, extent, reply.tally.method, account);
        Self { body, delimiter, waker: link.waker(), lane, ticket: None, probe, announced_trailers }
    }

    fn is_chunked(&self) -> bool {
        self.delimiter.is_some_and(|delimiter| delimiter != Delimiter::Close)
    }

    /// The connection has closed, so a chunk that waits for a thread is of no use.
    pub fn abandon(&mut self, link: &mut Link<'_, Http>) {
        if let Some(ticket) = self.ticket {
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

    pub fn advance(&mut self, reply: &mut Reply, link: &mut Link<'_, Http>) -> Progress {
        // Output is added only to none, so that a body never counts as too much unsent. The head
        // is no reason to wait.
        let mut room = match link.unsent() {
            1.. if self.body.sent > 0 => 0,
            _ if reply.is_request_unread => DUPLEX_OUTPUT,
            _ if self.body.may_lend() && !link.is_tls() => LENT_SIZE,
            _ => PIECE_SIZE,
        };
        for _ in 0..FRAME_LIMIT {
            // Its client may send the next request now, however long the body takes to end.
            if self.body.has_given_its_length() {
                return Progress::Done;
            }
            match self.body.next(room, &self.waker, &mut reply.tally) {
                Piece::Data(piece) => {
                    room -= piece.len();
                    self.write(&piece, link);
                }
                Piece::Pending => return self.wait(link),
                Piece::Fetch(chunks) => self.ticket = Some(fetch(chunks, self.lane, link)),
                Piece::End(trailers) if self.is_chunked() => {
                    let trailers = trailers.unwrap_or_default();
                    encode::write_last_chunk(link.output(), &trailers, &self.announced_trailers);
                    return Progress::Done;
                }
                Piece::End(_) if self.delimiter.is_some() => return Progress::Final,
                Piece::End(_) => return Progress::Done,
                Piece::Failed => return self.break_off(link),
            }
        }
        self.waker.wake_by_ref();
        self.wait(link)
    }

    fn write(&mut self, piece: &Bytes, link: &mut Link<'_, Http>) {
        let is_chunk = self.is_chunked() && !piece.is_empty();
        if is_chunk {
            write_size(link.output(), piece.len());
        }
        if self.body.may_lend() {
            link.lend(piece)
        } else {
            link.send(piece)
        }
        if is_chunk {
            link.send("\r\n");
        }
        if let (Probe::Comment { is_between_lines }, Some(last)) = (&mut self.probe, piece.last()) {
            *is_between_lines = *last == b'\n';
        }
    }

    fn wait(&mut self, link: &mut Link<'_, Http>) -> Progress {
        if self.body.end_at(link).is_none_or(|end| link.now() < end) {
            return Progress::UnderWay;
        }
        count_broken_off(link);
        self.break_off(link)
    }

    fn break_off(&self, link: &mut Link<'_, Http>) -> Progress {
        match self.delimiter {
            Some(Delimiter::Close) => link.reset(),
            // Some clients would take the probe's zero for the last chunk.
            Some(_) if self.probe == Probe::Nothing => link.send("1\r\n"),
            // The client can tell from the framing.
            Some(_) | None => {}
        }
        Progress::Final
    }
}

fn fetch(mut chunks: Chunks, lane: Lane, link: &mut Link<'_, Http>) -> Ticket {
    link.offload_to(
        lane,
        move || Ok(chunks.next().transpose()?.map(|chunk| (chunk, chunks))),
        |http, fetched, link| {
            http.step(link, |exchange, _| exchange.accept_chunk(fetched.flatten()))
        },
    )
}
