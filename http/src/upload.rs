//! A request body that flows from the event loop to a handler on the pool.

use std::io::{self, ErrorKind, Read};

use bytes::{Buf, Bytes};
use crossbeam_channel::{Receiver, Sender, unbounded};
use tine_worker::Remote;

use crate::{Http, Refusal};

/// The loop stops reading from the client while this many pieces, of up to 64 KiB, are unread.
const PIECE_LIMIT: usize = 4;

/// Bytes, the end (no bytes), or why there will be neither.
type Piece = Result<Bytes, Refusal>;

pub(crate) fn channel(connection: Remote<Http>) -> (Feed, Upload) {
    let (sender, pieces) = unbounded();
    (Feed(sender), Upload { pieces, current: Bytes::new(), end: None, connection })
}

/// The event loop's end.
pub(crate) struct Feed(Sender<Piece>);

impl Feed {
    pub fn is_full(&self) -> bool {
        self.0.len() >= PIECE_LIMIT
    }

    /// A handler that has dropped its reader has no use for the rest, which is discarded.
    pub fn push(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let _ = self.0.send(Ok(bytes.into()));
        }
    }

    pub fn end(self, outcome: Result<(), Refusal>) {
        let _ = self.0.send(outcome.map(|()| Bytes::new()));
    }
}

/// The handler's end.
pub(crate) struct Upload {
    pieces: Receiver<Piece>,
    current: Bytes,
    end: Option<Result<(), Refusal>>,
    connection: Remote<Http>,
}

impl Upload {
    fn ask_for_more(&self) {
        // If the connection has gone, so has the feed. If it is busy, it has been asked already.
        let _ = self.connection.call(0, Http::want_body);
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() && self.end.is_none() {
            if self.pieces.len() <= 1 {
                self.ask_for_more();
            }
            match self.pieces.recv().unwrap_or_else(|_| {
                Err(Refusal::bad_request("the connection ended before the body did"))
            }) {
                Ok(bytes) if !bytes.is_empty() => self.current = bytes,
                end => self.end = Some(end.map(drop)),
            }
        }
        match &self.end {
            Some(Err(refusal)) => {
                Err(io::Error::new(ErrorKind::ConnectionAborted, refusal.clone()))
            }
            Some(Ok(())) | None => (&mut self.current).reader().read(buffer),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // The loop may be waiting for room, which it would otherwise never get.
        if self.end.is_none() {
            drop(std::mem::replace(&mut self.pieces, crossbeam_channel::never()));
            let _ = self.connection.call(0, |_, link| link.resume());
        }
    }
}
