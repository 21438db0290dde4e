//! The way to the client: its socket's buffer, and what its settings and its window allow.

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use crate::http::h2::frame;
use crate::http::h2::frame::{DATA, END_STREAM, FIRST_WINDOW, PAYLOAD_LIMIT};
use crate::http::h2::hpack::NO_TABLE;

/// Go's client opens its windows each time that it has read this much.
const PIECE_SIZE: usize = 4096;

/// The connection's output during one event.
#[derive(Debug)]
pub struct Wire<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    /// The length of `bytes` at which bodies have to wait.
    full_at: usize,
    pub(super) now: Moment,
    /// How many streams have been reset because their clients read nothing, and because their sources are gone.
    pub stalled: u64,
    pub cut: u64,
}

impl<'a> Wire<'a> {
    /// `room` is how much of bodies may be added to `bytes`. Other frames never wait.
    pub fn new(bytes: &'a mut Vec<u8>, room: usize, now: Moment) -> Self {
        Self { full_at: bytes.len().saturating_add(room), bytes, now, stalled: 0, cut: 0 }
    }

    pub fn room(&self) -> usize {
        self.full_at.saturating_sub(self.bytes.len())
    }
}

/// What all responses of a connection share. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Sender {
    /// The client's window for the whole connection.
    pub window: i64,
    /// Its window for a new stream.
    pub initial_window: i64,
    /// Whether it has been told that responses use no HPACK table. Two instances that both
    /// filled one would give it wrong headers, and some clients insist on hearing that.
    pub has_emptied_table: bool,
    /// How many pieces of responses have been sent: one for each frame, and more for a large one.
    pub pieces: u64,
    /// When a part of a body was last sent.
    pub sent_at: Moment,
}

impl Default for Sender {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            initial_window: FIRST_WINDOW,
            has_emptied_table: false,
            pieces: 0,
            sent_at: Moment::default(),
        }
    }
}

impl Sender {
    /// How much of bodies could leave now.
    pub fn room(&self, wire: &Wire<'_>) -> usize {
        wire.room().min(self.window.max(0) as usize)
    }

    pub fn send_block(&mut self, stream: u32, block: &[u8], is_last: bool, wire: &mut Wire<'_>) {
        self.pieces += 1;
        if std::mem::replace(&mut self.has_emptied_table, true) {
            frame::write_block(wire.bytes, stream, block, is_last);
        } else {
            frame::write_block(wire.bytes, stream, &[&[NO_TABLE], block].concat(), is_last);
        }
    }

    /// `data` must fit the [room](Self::room).
    pub fn send_data(&mut self, stream: u32, mut data: &[u8], is_last: bool, wire: &mut Wire<'_>) {
        self.window -= data.len() as i64;
        self.sent_at = wire.now;
        loop {
            let (part, rest) = data.split_at(data.len().min(PAYLOAD_LIMIT));
            let flags = if is_last && rest.is_empty() { END_STREAM } else { 0 };
            frame::write(wire.bytes, DATA, flags, stream, part);
            self.pieces += 1 + (part.len() / PIECE_SIZE) as u64;
            if rest.is_empty() {
                return;
            }
            data = rest;
        }
    }
}
