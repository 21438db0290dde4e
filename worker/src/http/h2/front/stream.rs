//! One open stream: who answers it, and the part of its response that waits for the client.

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::output::{Sender, Wire};
use crate::http::h2::frame::FIRST_WINDOW;

/// Where a response comes from. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The handlers in one worker, by their number on this connection.
    Instance(u32),
    /// The plain body of this stream, from a session.
    Session(u32),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Response {
    #[default]
    Awaited,
    Flowing,
    /// It ends with what is held.
    Ending,
    /// These follow what is held.
    Trailers(#[serde(with = "serde_bytes")] Vec<u8>),
    Ended,
}

/// This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Stream {
    pub id: u32,
    /// `None` once that has no more to do with it.
    pub source: Option<Source>,
    /// The client's window for it. A change of its settings can make that negative.
    pub window: i64,
    pub opened: Moment,
    pub has_request_ended: bool,
    /// How much of its request's body the client may send, and how much of that its handler has yet to read.
    pub granted: i64,
    pub unread: i64,
    /// How much of its response an instance in another worker may send.
    pub credit: usize,
    /// The size of the request's header fields.
    pub head_size: usize,
    /// A gRPC stream may rightly be held back by its reader.
    pub may_be_held_back: bool,
    shut_since: Option<Moment>,
    response: Response,
    #[serde(with = "serde_bytes")]
    held: Vec<u8>,
}

impl Stream {
    pub fn new(id: u32, instance: u32, window: i64, head_size: usize, opened: Moment) -> Self {
        let source = Some(Source::Instance(instance));
        Self { id, source, window, opened, granted: FIRST_WINDOW, head_size, ..Self::default() }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn is_awaited(&self) -> bool {
        self.response == Response::Awaited
    }

    /// Whether the response has begun, and more of it is to come from its source.
    pub fn is_flowing(&self) -> bool {
        self.response == Response::Flowing
    }

    /// Whether all of the response has come from its source.
    pub fn is_answered(&self) -> bool {
        !matches!(self.response, Response::Awaited | Response::Flowing)
    }

    pub fn has_response_ended(&self) -> bool {
        self.response == Response::Ended
    }

    /// Whether the client has yet to take something.
    pub fn is_waiting(&self) -> bool {
        self.is_answered() && !self.has_response_ended() || !self.held.is_empty()
    }

    /// Since when a window has been shut that its client has no right to keep so. That counts only from when
    /// the socket has taken all that came before.
    pub fn held_back_since(
        &mut self,
        sender: &Sender,
        has_unsent: bool,
        now: Moment,
    ) -> Option<Moment> {
        let is_shut =
            (self.is_flowing() || self.is_waiting()) && self.window.min(sender.window) <= 0;
        let since = self.shut_since.or((!has_unsent).then_some(now));
        self.shut_since = since.filter(|_| is_shut && !self.may_be_held_back);
        // The connection's window may be going to other streams.
        self.shut_since.map(|since| if self.window > 0 { since.max(sender.sent_at) } else { since })
    }

    pub fn excuse_pause(&mut self, pause: std::time::Duration) {
        self.shut_since = self.shut_since.map(|since| since + pause);
    }

    /// Returns how much more its instance is to be allowed, so that `share` is held or on its way.
    pub fn lend_up_to(&mut self, share: usize) -> Option<u32> {
        let more = share.saturating_sub(self.credit + self.held.len());
        (!self.is_answered() && more >= share / 2).then(|| {
            self.credit += more;
            more as u32
        })
    }

    pub fn room(&self, sender: &Sender, wire: &Wire<'_>) -> usize {
        sender.room(wire).min(self.window.max(0) as usize)
    }

    /// The response's head, or its trailers.
    pub fn add_block(
        &mut self,
        block: &[u8],
        is_last: bool,
        sender: &mut Sender,
        wire: &mut Wire<'_>,
    ) {
        if self.held.is_empty() {
            sender.send_block(self.id, block, is_last, wire);
            self.response = if is_last { Response::Ended } else { Response::Flowing };
        } else {
            self.response = Response::Trailers(block.to_vec());
        }
    }

    pub fn add_data(
        &mut self,
        data: &[u8],
        is_last: bool,
        sender: &mut Sender,
        wire: &mut Wire<'_>,
    ) {
        if is_last {
            self.response = Response::Ending;
        }
        let sent = if self.held.is_empty() { self.send(data, sender, wire) } else { 0 };
        self.held.extend_from_slice(&data[sent..]);
    }

    /// Sends what has been held, as far as there is room.
    pub fn release(&mut self, sender: &mut Sender, wire: &mut Wire<'_>) {
        let mut held = std::mem::take(&mut self.held);
        let sent = self.send(&held, sender, wire);
        if sent < held.len() {
            held.drain(..sent);
            self.held = held;
        } else if let Response::Trailers(block) = &self.response {
            sender.send_block(self.id, block, true, wire);
            self.response = Response::Ended;
        }
    }

    /// `data` is all that the stream has. Returns how much of it has left.
    fn send(&mut self, data: &[u8], sender: &mut Sender, wire: &mut Wire<'_>) -> usize {
        let length = data.len().min(self.room(sender, wire));
        let is_last = length == data.len() && self.response == Response::Ending;
        if length > 0 || is_last {
            sender.send_data(self.id, &data[..length], is_last, wire);
            self.window -= length as i64;
            self.shut_since = None;
        }
        if is_last {
            self.response = Response::Ended;
        }
        length
    }
}
