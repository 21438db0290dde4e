//! Sending a response's body no faster than the client reads it.

use bytes::Bytes;
use http::StatusCode;
use tine_shared::note;
use tine_worker::{Lane, Link, Ticket};

use super::Http;
use super::encode::{self, Extent, LAST_CHUNK};
use crate::Response;
use crate::body::{Chunks, Content};

/// A body is copied to the connection's output in pieces of at most this size.
pub(super) const PIECE_SIZE: usize = 128 << 10;

enum Source {
    Resting(Chunks),
    /// The iterator is on the pool.
    Working(Ticket),
    Ended,
    Failed(String),
}

pub(super) enum Progress {
    UnderWay,
    Done,
    Broken,
}

pub(super) struct Outbound {
    pub status: StatusCode,
    pub sent: u64,
    extent: Extent,
    at_hand: Bytes,
    source: Source,
    lane: Lane,
}

impl Outbound {
    pub fn new(response: Response, extent: Extent, is_head: bool, lane: Lane) -> Self {
        let (extent, at_hand, source) = match response.body.0 {
            _ if is_head || matches!(extent, Extent::Absent | Extent::Length(0)) => {
                (Extent::Absent, Bytes::new(), Source::Ended)
            }
            Content::Whole(bytes) => (extent, bytes, Source::Ended),
            Content::Stream(chunks) => (extent, Bytes::new(), Source::Resting(chunks)),
        };
        Self { status: response.status, sent: 0, extent, at_hand, source, lane }
    }

    /// The connection has closed, so a chunk that waits for a thread is of no use.
    pub fn abandon(&mut self, link: &mut Link<'_, Http>) {
        if let Source::Working(ticket) = self.source {
            link.withdraw(ticket);
        }
    }

    pub fn advance(&mut self, route: &str, link: &mut Link<'_, Http>) -> Progress {
        // Output is added only to none, so that a body never counts as too much unsent. The head
        // is no reason to wait.
        if !self.at_hand.is_empty() && (link.unsent() == 0 || self.sent == 0) {
            let piece = self.at_hand.split_to(self.at_hand.len().min(PIECE_SIZE));
            self.sent += piece.len() as u64;
            encode::write_piece(link.output(), &piece, self.extent == Extent::Chunked);
        }
        if !self.at_hand.is_empty() {
            return Progress::UnderWay;
        }
        match (std::mem::replace(&mut self.source, Source::Ended), self.extent) {
            (working @ Source::Working(_), _) => {
                self.source = working;
                Progress::UnderWay
            }
            (Source::Resting(chunks), _) => {
                self.source = Source::Working(fetch(chunks, self.lane, link));
                Progress::UnderWay
            }
            (Source::Ended, Extent::Length(length)) if self.sent < length => {
                self.break_off(route, "it is shorter than its content-length", link)
            }
            (Source::Ended, extent) => {
                if extent == Extent::Chunked {
                    link.send(LAST_CHUNK);
                }
                Progress::Done
            }
            (Source::Failed(cause), _) => self.break_off(route, &cause, link),
        }
    }

    fn break_off(&self, route: &str, cause: &str, link: &mut Link<'_, Http>) -> Progress {
        note!(Error, "the body from {route} broke off: {cause}");
        // Otherwise the client can tell from the framing.
        if self.extent == Extent::UntilClose {
            link.reset();
        }
        Progress::Broken
    }

    fn accept(&mut self, fetched: tine_worker::Result<Option<(Bytes, Chunks)>>) {
        self.source = match (fetched, self.extent) {
            (Ok(Some((chunk, _))), Extent::Length(length))
                if self.sent + chunk.len() as u64 > length =>
            {
                Source::Failed("it is longer than its content-length".to_owned())
            }
            (Ok(Some((chunk, chunks))), _) => {
                self.at_hand = chunk;
                Source::Resting(chunks)
            }
            (Ok(None), _) => Source::Ended,
            (Err(error), _) => Source::Failed(error.to_string()),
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
