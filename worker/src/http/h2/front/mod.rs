//! The front of HTTP/2: all of a connection that has to move, as a state machine without I/O.
//!
//! It answers settings and pings itself, and keeps the client's windows and HPACK table. So no instance
//! needs to know of another, and none is waited for.

mod allowance;
#[cfg(any(test, feature = "fuzzing"))]
pub mod check;
mod from_client;
mod from_sources;
mod output;
mod stream;
#[cfg(test)]
mod tests;
mod timeouts;

use std::time::Duration;

use allowance::Allowance;
use output::Sender;
pub use output::Wire;
use serde::{Deserialize, Serialize};
pub use stream::Source;
use stream::Stream;
use timeouts::{Activity, Due, Timeouts};
pub use timeouts::{Circumstances, Step};
use tine_shared::Moment;
use tine_shared::settings::Settings;

use super::frame::{self, Code, FIRST_WINDOW, GOAWAY_PING, LARGEST, PAYLOAD_LIMIT, PING, Reader};
use super::{hpack, internal};

/// What the streams share: of requests that may be on their way, beside each one's first window, and of
/// responses that may come from other workers ahead of the client's windows.
const SHARED_WINDOW: usize = 1 << 20;
/// How often a front that holds its client back looks whether the worker has memory again.
const HOLD_CHECK: Duration = Duration::from_millis(100);

/// What the client has been told. It holds for the connection's life. This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// How many streams may be open.
    pub streams: u32,
    /// The size of one request's header fields.
    pub head: u32,
}

impl Limits {
    /// Those for a new connection.
    pub fn of(settings: &Settings) -> Self {
        Self {
            streams: settings.max_streams.min(LARGEST as usize) as u32,
            head: settings.max_head.min(internal::SIZE_LIMIT) as u32,
        }
    }
}

/// How far the connection is in its life. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Life {
    /// So many bytes of the preface have come.
    Preface(usize),
    #[default]
    AwaitingSettings,
    Open,
    /// The ping behind the first GOAWAY has been answered. Requests that came with the answer are still taken: h2's client
    /// writes it ahead of those that it has queued, and does not repeat them.
    Acknowledged,
    /// The second GOAWAY has named the last stream.
    Closing,
    /// The client has broken the protocol, and has been told so.
    Failed,
}

/// A header block that waits for its CONTINUATION. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
struct OpenBlock {
    stream: u32,
    ends_stream: bool,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// The front's end of the way to one instance. This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Channel {
    id: u32,
    /// The streams' windows bound it.
    #[serde(with = "serde_bytes")]
    outbox: Vec<u8>,
    reader: Reader,
}

/// One HTTP/2 connection. This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Front {
    limits: Limits,
    life: Life,
    reader: Reader,
    block: Option<OpenBlock>,
    table: hpack::Table,
    allowance: Allowance,
    /// How much of requests' bodies the client may send.
    granted: i64,
    /// Whether that is next to nothing, as the instances have been told.
    is_holding_back: bool,
    sender: Sender,
    /// In the order of their ids.
    streams: Vec<Stream>,
    /// The highest id that the client has used, and the highest that may have been acted on.
    last_seen: u32,
    last_taken: u32,
    /// Frames for streams up to this one may have crossed a reset, and are ignored.
    last_reset: u32,
    /// The client can have seen no response to a later stream.
    last_flushed: u32,
    /// To the instance that gets new streams, and to those in retiring workers.
    current: Channel,
    retired: Vec<Channel>,
    timeouts: Timeouts,
}

impl Front {
    /// Begins a connection that was accepted at `opened`, with the server's settings.
    pub fn new(limits: Limits, opened: Moment, wire: &mut Wire<'_>) -> Self {
        let settings = [
            (frame::MAX_CONCURRENT_STREAMS, limits.streams),
            (frame::MAX_HEADER_LIST_SIZE, limits.head),
        ];
        frame::write_settings(wire.bytes, &settings);
        Self {
            limits,
            life: Life::Preface(0),
            allowance: Allowance::new(limits.streams, wire.now),
            granted: FIRST_WINDOW,
            timeouts: Timeouts::new(opened),
            ..Self::default()
        }
    }

    /// Whether no stream is open.
    pub fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    /// It has been parked for this long.
    pub fn excuse_pause(&mut self, pause: Duration) {
        self.timeouts.excuse_pause(pause);
        self.sender.sent_at = self.sender.sent_at + pause;
        self.streams.iter_mut().for_each(|stream| stream.excuse_pause(pause));
    }

    pub fn has_failed(&self) -> bool {
        self.life == Life::Failed
    }

    /// The instance that gets new streams.
    pub fn current(&self) -> Source {
        Source::Instance(self.current.id)
    }

    /// Gives the current instance no more streams, and returns it.
    pub fn retire_current(&mut self) -> Source {
        let (retired, next) =
            (self.current(), Channel { id: self.current.id + 1, ..Channel::default() });
        self.retired.push(std::mem::replace(&mut self.current, next));
        if self.is_holding_back {
            frame::write(&mut self.current.outbox, internal::HOLD, internal::ON, 0, &[]);
        }
        retired
    }

    /// Has the current instance serve a stream anew, from the `frames` of its request.
    pub fn restart(&mut self, id: u32, frames: &[u8]) {
        if let Some(place) = self.place_of(id) {
            self.streams[place].source = Some(self.current());
            self.current.outbox.extend(frames);
        }
    }

    /// Whether a source still has a part in the connection. An instance has until it closes its own end.
    pub fn needs(&self, source: Source) -> bool {
        match source {
            Source::Instance(id) => self.retired.iter().any(|channel| channel.id == id),
            Source::Session(id) => {
                self.place_of(id).is_some_and(|place| self.streams[place].source == Some(source))
            }
        }
    }

    /// What is to be written to an instance. The caller removes what it has written.
    pub fn outbox(&mut self, source: Source) -> Option<&mut Vec<u8>> {
        Some(&mut self.channel(source)?.outbox)
    }

    fn channel(&mut self, source: Source) -> Option<&mut Channel> {
        let mut all = std::iter::once(&mut self.current).chain(&mut self.retired);
        all.find(|channel| source == Source::Instance(channel.id))
    }

    /// Queues a frame for the instance that has a stream, if one has.
    fn tell(&mut self, place: usize, kind: u8, flags: u8, payload: &[u8]) {
        let Stream { id, source, .. } = self.streams[place];
        if let Some(outbox) = source.and_then(|source| self.outbox(source)) {
            frame::write(outbox, kind, flags, id, payload);
        }
    }

    /// Sends what has waited for room, and lets the instances in other workers send more.
    pub fn flush(&mut self, wire: &mut Wire<'_>) {
        let share = (SHARED_WINDOW / self.streams.len().max(8)).max(PAYLOAD_LIMIT / 4);
        let (mut place, current) = (0, self.current());
        while let Some(stream) = self.streams.get_mut(place) {
            if stream.is_waiting() {
                stream.release(&mut self.sender, wire);
                if self.close_if_done(place, wire) {
                    continue;
                }
            }
            let stream = &mut self.streams[place];
            if stream.source != Some(current)
                && let Some(more) = stream.lend_up_to(share)
            {
                self.tell(place, frame::WINDOW_UPDATE, 0, &more.to_be_bytes());
            }
            place += 1;
        }
    }

    /// To be called last at each event. It does what is due, and says what to wait for.
    pub fn conclude(&mut self, around: Circumstances<'_>, wire: &mut Wire<'_>) -> Step {
        let stalled_at = self.reset_stalled(around, wire);
        if self.life == Life::Failed || (self.life == Life::Closing && self.streams.is_empty()) {
            return Step::Close;
        }
        self.grant(around.is_short_of_memory, wire);
        let check_at = self.is_holding_back.then_some(wire.now + HOLD_CHECK);
        let activity = match (self.streams.len(), self.last_seen) {
            (1.., _) => Activity::Busy,
            (0, 0) => Activity::Unused,
            (0, _) => Activity::Idle,
        };
        if activity != Activity::Busy {
            self.streams = Vec::new();
        }
        loop {
            match self.timeouts.next(activity, self.sender.pieces, around, wire.now) {
                Due::Goaway => self.warn(wire),
                Due::Ping => frame::write(wire.bytes, PING, 0, 0, b"keepopen"),
                Due::Step(Step::Wait(until)) => {
                    return Step::Wait([until, stalled_at, check_at].into_iter().flatten().min());
                }
                Due::Step(step) => return step,
            }
        }
    }

    /// Resets each stream whose client has held it back for `body-timeout`. Returns when the next may be.
    fn reset_stalled(&mut self, around: Circumstances<'_>, wire: &mut Wire<'_>) -> Option<Moment> {
        let mut next = None::<Moment>;
        for place in (0..self.streams.len()).rev() {
            let since =
                self.streams[place].held_back_since(&self.sender, around.has_unsent, wire.now);
            match since.map(|since| since + around.settings.body_timeout) {
                Some(due) if due <= wire.now => {
                    wire.stalled += 1;
                    self.reset(self.streams[place].id, Code::CANCEL, wire);
                }
                due => next = next.into_iter().chain(due).min(),
            }
        }
        next
    }

    /// The connection's output has been written to its socket.
    pub fn flushed(&mut self, now: Moment) {
        self.last_flushed = self.last_seen;
        self.timeouts.on_flush(now);
    }

    /// Ends event streams cleanly, and says which requests may be sent again.
    pub fn farewell(&self) -> Vec<u8> {
        let mut farewell = Vec::new();
        for stream in &self.streams {
            if stream.source == Some(Source::Session(stream.id)) {
                frame::write(&mut farewell, frame::DATA, frame::END_STREAM, stream.id, &[]);
            } else {
                frame::write_reset(&mut farewell, stream.id, Code::INTERNAL_ERROR);
            }
        }
        frame::write_goaway(&mut farewell, self.last_taken, Code::NO_ERROR);
        farewell
    }

    /// A body that waits does so by its own window, and holds up no other. Only while the worker is short of
    /// memory does what is unread count against the connection's.
    fn grant(&mut self, is_short_of_memory: bool, wire: &mut Wire<'_>) {
        let unread = if is_short_of_memory {
            self.streams.iter().map(|stream| stream.unread).sum()
        } else {
            0
        };
        let more = SHARED_WINDOW as i64 - unread - self.granted;
        if more > self.granted / 2 {
            frame::write_window_update(wire.bytes, 0, more as u32);
            self.granted += more;
        }
        let is_holding_back = self.granted < PAYLOAD_LIMIT as i64;
        if std::mem::replace(&mut self.is_holding_back, is_holding_back) != is_holding_back {
            for channel in std::iter::once(&mut self.current).chain(&mut self.retired) {
                frame::write(&mut channel.outbox, internal::HOLD, is_holding_back.into(), 0, &[]);
            }
        }
    }

    /// Lets the client send more of a request whose handler reads it.
    fn widen(&mut self, place: usize, wire: &mut Wire<'_>) {
        if self.streams[place].has_request_ended {
            return;
        }
        let uploads =
            self.streams.iter().filter(|stream| !stream.has_request_ended || stream.unread > 0);
        let wanted = FIRST_WINDOW + (SHARED_WINDOW / uploads.count()) as i64;
        let stream = &mut self.streams[place];
        let more = wanted - stream.granted - stream.unread;
        if more >= wanted / 2 {
            frame::write_window_update(wire.bytes, stream.id, more as u32);
            stream.granted += more;
        }
    }

    /// The first of two GOAWAY, so that no request that is on its way is refused (RFC 9113, 6.8).
    fn warn(&self, wire: &mut Wire<'_>) {
        frame::write_goaway(wire.bytes, LARGEST, Code::NO_ERROR);
        frame::write(wire.bytes, PING, 0, 0, GOAWAY_PING);
    }

    fn fail(&mut self, code: Code, wire: &mut Wire<'_>) {
        frame::write_goaway(wire.bytes, self.last_taken, code);
        self.life = Life::Failed;
        self.streams.clear();
        self.current.outbox.clear();
    }

    fn place_of(&self, id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }

    /// Ends a stream towards the client, and towards its source if it is open.
    fn reset(&mut self, id: u32, code: Code, wire: &mut Wire<'_>) {
        frame::write_reset(wire.bytes, id, code);
        self.last_reset = self.last_reset.max(id);
        self.cancel(id);
    }

    /// Forgets a stream, and tells its instance.
    fn cancel(&mut self, id: u32) {
        if let Some(place) = self.place_of(id) {
            self.tell(place, frame::RST_STREAM, 0, &[]);
            self.streams.remove(place);
        }
    }

    /// Returns whether the stream has been closed.
    fn close_if_done(&mut self, place: usize, wire: &mut Wire<'_>) -> bool {
        let stream = &mut self.streams[place];
        if stream.is_answered() && stream.has_request_ended {
            stream.source = None;
        }
        let is_done = stream.has_response_ended() && stream.source.is_none();
        if is_done && stream.has_request_ended {
            self.streams.remove(place);
        } else if is_done {
            // Nobody would read the rest of the request (RFC 9113, 8.1).
            let id = stream.id;
            self.reset(id, Code::NO_ERROR, wire);
        }
        is_done
    }
}
