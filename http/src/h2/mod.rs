//! The front of HTTP/2: all of a connection that has to move, as a state machine without I/O.
//!
//! ```text
//! client ── front ─┬─ the current instance    in this worker; gets every new stream
//!                  ├─ older instances         in retiring workers; finish the streams that they have
//!                  └─ sessions                in any worker; give the plain body of one stream
//! ```
//!
//! An instance is an ordinary HTTP/2 server, which judges requests and runs their handlers. The front
//! is its client, and the client's server. It answers settings and pings itself, and keeps the
//! client's windows and HPACK table. So no instance needs to know of another, and none is waited for.

mod allowance;
#[cfg(any(test, fuzzing))]
pub mod check;
mod frame;
mod from_client;
mod from_sources;
mod hpack;
mod instance;
mod output;
mod stream;
#[cfg(test)]
mod tests;
mod timeouts;

use allowance::Allowance;
use frame::{Code, FIRST_WINDOW, GOAWAY_PING, LARGEST, PING, Reader};
pub use from_client::Received;
pub use instance::GREETING;
use instance::{Instance, OpenBlock};
use output::Sender;
pub use output::Wire;
use serde::{Deserialize, Serialize};
pub use stream::Source;
use stream::Stream;
use timeouts::{Activity, Due, Timeouts};
pub use timeouts::{Circumstances, Step};
use tine_shared::Moment;
use tine_shared::settings::Settings;
use tine_worker::Save;

/// No instance is lent more while this much of responses waits in the front.
const HELD_LIMIT: usize = 1 << 20;

/// What the client has been told. It holds for the connection's life, and for each of its instances.
/// This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// How many streams may be open.
    pub streams: u32,
    /// The size of one request's header fields.
    pub head: u32,
    /// How much of requests' bodies may be unread, on one stream and on all together.
    pub window: u32,
}

impl Limits {
    /// Those for a new connection.
    pub fn of(settings: &Settings) -> Self {
        let clamp = |number: usize| number.min(LARGEST as usize) as u32;
        Self {
            streams: clamp(settings.max_streams),
            head: clamp(settings.max_head),
            window: 1 << 20,
        }
    }
}

/// How far the connection is in its life. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// So many bytes of the preface have come.
    Preface(usize),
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

/// One HTTP/2 connection. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Front {
    limits: Limits,
    stage: Stage,
    reader: Reader,
    block: Option<OpenBlock>,
    table: hpack::Table,
    allowance: Allowance,
    /// How much of requests' bodies the client may send.
    granted: i64,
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
    instances: Vec<Instance>,
    current: Option<u32>,
    timeouts: Timeouts,
}

/// What crosses a reload. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedFront<F = Front> {
    /// The connection's state.
    pub front: F,
    /// What each of its attached descriptors leads to.
    pub attachments: Vec<Source>,
}

impl Front {
    /// Begins a connection, with the server's settings.
    pub fn new(limits: Limits, wire: &mut Wire<'_>) -> Self {
        let settings = [
            (frame::MAX_CONCURRENT_STREAMS, limits.streams),
            (frame::INITIAL_WINDOW_SIZE, limits.window),
            (frame::MAX_HEADER_LIST_SIZE, limits.head),
        ];
        frame::write_settings(wire.bytes, &settings);
        Self {
            limits,
            stage: Stage::Preface(0),
            reader: Reader::default(),
            block: None,
            table: hpack::Table::default(),
            allowance: Allowance::new(limits.streams, wire.now),
            granted: FIRST_WINDOW,
            sender: Sender::default(),
            streams: Vec::new(),
            last_seen: 0,
            last_taken: 0,
            last_reset: 0,
            last_flushed: 0,
            instances: Vec::new(),
            current: None,
            timeouts: Timeouts::new(wire.now),
        }
    }

    /// What an instance of this connection has to allow.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Whether no stream is open.
    pub fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    /// The instance that gets new streams. Without one, the next stream names a new one.
    pub fn current(&self) -> Option<Source> {
        self.current.map(Source::Instance)
    }

    /// Whether the current instance has a stream.
    pub fn is_current_in_use(&self) -> bool {
        let current = self.current();
        current.is_some() && self.streams.iter().any(|stream| stream.source == current)
    }

    /// Gives the current instance no more streams. Returns it, if it has some to finish.
    pub fn retire_current(&mut self, wire: &mut Wire<'_>) -> Option<Source> {
        let retired = Source::Instance(self.current.take()?);
        if self.needs(retired) {
            return Some(retired);
        }
        self.lose(retired, wire);
        self.streams.shrink_to_fit();
        self.instances.shrink_to_fit();
        None
    }

    /// Whether a source still has a part in the connection. If not, close it and call [`lose`](Self::lose).
    pub fn needs(&self, source: Source) -> bool {
        let is_fed = |stream: &Stream| stream.source == Some(source);
        match source {
            Source::Instance(id) => {
                // A handler that has answered may still want the end of its request.
                let has_mail =
                    |instance: &Instance| instance.id == id && !instance.outbox.is_empty();
                self.current == Some(id)
                    || self.instances.iter().any(has_mail)
                    || self.streams.iter().any(is_fed)
            }
            Source::Session(id) => {
                self.place_of(id).is_some_and(|place| is_fed(&self.streams[place]))
            }
        }
    }

    /// What is to be written to an instance. The caller removes what it has written.
    pub fn outbox(&mut self, source: Source) -> Option<&mut Vec<u8>> {
        Some(&mut instance_of(&mut self.instances, Some(source))?.outbox)
    }

    /// Exempts a stream from `body-timeout`.
    pub fn let_hold_back(&mut self, id: u32) {
        if let Some(place) = self.place_of(id) {
            self.streams[place].may_be_held_back = true;
        }
    }

    /// Sends what has waited for room, and lends the instances what room is left.
    pub fn flush(&mut self, wire: &mut Wire<'_>) {
        let (mut place, mut held) = (0, 0);
        while let Some(stream) = self.streams.get_mut(place) {
            if stream.is_waiting() {
                stream.release(&mut self.sender, wire);
                held += stream.held();
                if self.close_if_done(place, wire) {
                    continue;
                }
            }
            place += 1;
        }
        let credit = self.sender.room(wire).min(HELD_LIMIT.saturating_sub(held));
        for instance in &mut self.instances {
            instance.lend_up_to(credit);
        }
    }

    /// To be called last at each event. It does what is due, and says what to wait for.
    pub fn conclude(&mut self, around: Circumstances<'_>, wire: &mut Wire<'_>) -> Step {
        if self.stage == Stage::Failed {
            return Step::Close;
        }
        let is_old = |instance: &Instance| Some(instance.id) != self.current;
        let frozen: Vec<_> = (self.instances.iter_mut())
            .filter_map(|instance| {
                (is_old(instance) && instance.is_frozen(wire.now)).then_some(instance.id)
            })
            .collect();
        for id in frozen {
            self.lose(Source::Instance(id), wire);
        }
        self.grant(wire);
        if self.stage == Stage::Closing && self.streams.is_empty() {
            return Step::Close;
        }
        loop {
            match self.timeouts.next(self.activity(), self.sender.pieces, around, wire.now) {
                Due::Goaway => self.warn(wire),
                Due::Ping => frame::write(wire.bytes, PING, 0, 0, b"keepopen"),
                Due::Step(Step::Wait(until)) => {
                    let checks = self.instances.iter().filter_map(|instance| instance.check_at);
                    return Step::Wait(checks.chain(until).min());
                }
                Due::Step(step) => return step,
            }
        }
    }

    /// The connection's output has been written to its socket.
    pub fn flushed(&mut self, now: Moment) {
        self.last_flushed = self.last_seen;
        if !matches!(self.stage, Stage::Preface(_) | Stage::AwaitingSettings) {
            self.timeouts.on_flush(now);
        }
    }

    /// `attachments` says what each descriptor that moves along leads to.
    pub fn save(&self, attachments: Vec<Source>) -> Save {
        /// The variant of HTTP/1.1's `Saved`, without owning the front.
        #[derive(Serialize)]
        #[serde(rename_all = "snake_case")]
        enum Saved<'a> {
            Http2(SavedFront<&'a Front>),
        }
        if self.current.is_some() || self.stage == Stage::Failed {
            return Save::later();
        }
        Save::now(&Saved::Http2(SavedFront { front: self, attachments })).farewell(self.farewell())
    }

    /// Ends event streams cleanly, and says which requests may be sent again.
    fn farewell(&self) -> Vec<u8> {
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

    fn activity(&self) -> Activity {
        if self.block.is_some() {
            Activity::InHead
        } else if self.streams.iter().any(|stream| stream.is_held_back(&self.sender)) {
            Activity::HeldBack
        } else if !self.streams.is_empty() {
            Activity::Busy
        } else if self.last_seen == 0 {
            Activity::Unused
        } else {
            Activity::Idle
        }
    }

    /// Lets the client send as much as every instance can take.
    fn grant(&mut self, wire: &mut Wire<'_>) {
        let rooms = self.instances.iter().map(|instance| instance.room);
        let more = rooms.fold(self.limits.window.into(), i64::min) - self.granted;
        if more > self.granted / 2 {
            frame::write_window_update(wire.bytes, 0, more as u32);
            self.granted += more;
        }
    }

    /// The first of two GOAWAY, so that no request that is on its way is refused (RFC 9113, 6.8).
    fn warn(&self, wire: &mut Wire<'_>) {
        frame::write_goaway(wire.bytes, LARGEST, Code::NO_ERROR);
        frame::write(wire.bytes, PING, 0, 0, GOAWAY_PING);
    }

    fn fail(&mut self, code: Code, wire: &mut Wire<'_>) {
        frame::write_goaway(wire.bytes, self.last_taken, code);
        self.stage = Stage::Failed;
        self.streams.clear();
        self.instances.clear();
        self.current = None;
    }

    fn place_of(&self, id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }

    /// Ends a stream towards the client, and towards its source if it is open.
    fn reset(&mut self, id: u32, code: Code, wire: &mut Wire<'_>) {
        frame::write_reset(wire.bytes, id, code);
        self.last_reset = self.last_reset.max(id);
        self.cancel(id, Code::CANCEL);
    }

    /// Forgets a stream, and tells its instance.
    fn cancel(&mut self, id: u32, code: Code) {
        let source = self.place_of(id).and_then(|place| self.streams.remove(place).source);
        if let Some(instance) = instance_of(&mut self.instances, source) {
            frame::write_reset(&mut instance.outbox, id, code);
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

fn instance_of(instances: &mut [Instance], source: Option<Source>) -> Option<&mut Instance> {
    instances.iter_mut().find(|instance| source == Some(Source::Instance(instance.id)))
}
