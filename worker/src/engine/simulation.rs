//! One connection without a socket, a pool or a clock, for tests of protocols.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::record::{self, Record};

use super::connection::saving::restore;
use super::connection::{Connection, Next};
use super::mailbox::{Bell, Mailbox};
use super::state::{ConnectionState, EngineState, HangUp};
use super::transport::{Arrival, Transport};
use super::{Hooks, Link, Protocol};
use crate::{Listener, Phase, Worker};

#[derive(Default)]
struct Client {
    sent: VecDeque<u8>,
    has_ended: bool,
    received: Vec<u8>,
    /// How many more bytes it will take.
    window: usize,
    is_closed: bool,
}

impl Transport for Client {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.sent.make_contiguous();
        if self.sent.is_empty() && !self.has_ended {
            Err(ErrorKind::WouldBlock.into())
        } else {
            self.sent.read(buffer)
        }
    }

    fn send(&mut self, bytes: &[u8], _: bool) -> io::Result<usize> {
        let length = bytes.len().min(self.window);
        self.window -= length;
        self.received.extend(&bytes[..length]);
        if length == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(length) }
    }

    fn send_plain(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.send(&parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat(), false)
    }

    fn backlog(&self) -> u32 {
        0
    }

    fn end_output(&mut self) {
        self.is_closed = true;
    }
}

/// A connection that begins now: afresh, or from the record of a hand-off.
fn connect<P: Protocol>(record: Option<Record>, engine: &mut EngineState<P>) -> Connection<P> {
    let mut connection =
        Connection::new(ConnectionState { opened: engine.now, ..ConnectionState::default() });
    connection.start(record.map(|record| Arrival { record, ..Arrival::default() }), engine);
    connection
}

/// Drives a protocol as the engine does. Offloaded work runs in place, so it must not wait for input.
#[allow(missing_debug_implementations)]
pub struct Simulation<P: Protocol> {
    engine: EngineState<P>,
    connection: Connection<P>,
    client: Client,
    /// What it gets at its next move, if that is another.
    pub next_context: Option<&'static P::Context>,
    /// Whether offloaded work gets threads, so that it may wait.
    pub has_threads: bool,
    /// How often the connection has been handed off.
    pub moves: usize,
    /// The message of the hand-off queue in which it last moved.
    pub last_message: Vec<u8>,
}

impl<P: Protocol> Simulation<P> {
    /// A connection begins: afresh, or from the record of a hand-off.
    pub(crate) fn with_hooks(
        worker: Worker,
        context: &'static P::Context,
        hooks: Hooks<P>,
        record: Option<Record>,
    ) -> Self {
        // Far enough ahead that the real clock never overtakes it.
        let now = Moment::default() + Duration::from_secs(1 << 32);
        let mut engine =
            EngineState::new(worker, context, Mailbox::new(Bell::Task(Waker::noop().clone())), now);
        engine.hooks = hooks;
        Self {
            connection: connect(record, &mut engine),
            engine,
            client: Client { window: usize::MAX, ..Client::default() },
            next_context: None,
            has_threads: false,
            moves: 0,
            last_message: Vec::new(),
        }
    }

    /// The connection is replaced by the one in a message of the hand-off queue.
    pub fn arrive(&mut self, message: &[u8]) {
        let mut records: Vec<Record> = record::decode(message).expect("a record decodes");
        self.connection = connect(records.pop(), &mut self.engine);
        self.connection.state.hang_up = self.client.has_ended.then_some(HangUp::Finished);
    }

    /// The client sends bytes.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.client.sent.extend(bytes.as_ref());
        self.settle();
    }

    /// The client shuts down its sending side.
    pub fn end_input(&mut self) {
        self.client.has_ended = true;
        self.connection.on_hang_up(HangUp::Finished, &mut self.engine);
        self.settle();
    }

    /// The client will read this many more bytes.
    pub fn set_window(&mut self, window: usize) {
        self.client.window = window;
        self.settle();
    }

    /// Another thread calls the protocol, as through a `Remote`.
    pub fn call(&mut self, callback: impl FnOnce(&mut P, &mut Link<'_, P>)) {
        self.connection.call(&mut self.engine, callback);
        self.settle();
    }

    /// Time passes.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.engine.now + duration;
        while let Some(due) =
            self.connection.deadline().filter(|&due| due <= end && !self.client.is_closed)
        {
            self.engine.now = self.engine.now.max(due);
            self.connection.on_time(due, &mut self.client, &mut self.engine);
            self.settle();
        }
        self.engine.now = end;
    }

    /// The worker retires: the connection moves to another as soon as it can.
    pub fn retire(&mut self) {
        self.enter(Phase::Retire);
        self.settle();
    }

    /// The record that the connection would move with now, if it can move.
    pub fn record(&mut self) -> Option<Record> {
        let was_moving = std::mem::replace(&mut self.engine.is_moving, true);
        let record = self.connection.try_to_move(&mut self.engine);
        self.engine.is_moving = was_moving;
        record
    }

    /// The server stops.
    pub fn drain(&mut self) {
        self.enter(Phase::Drain);
        self.connection.drain(&mut self.engine);
        self.settle();
    }

    /// Takes what the client has received.
    pub fn received(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.client.received)
    }

    /// Whether the server has ended its output.
    pub fn is_closed(&self) -> bool {
        self.client.is_closed
    }

    /// Whether the server has ended its stream, though the client may not have answered that.
    pub fn is_parting(&self) -> bool {
        self.connection.state.is_parting || !self.connection.is_in_use()
    }

    fn enter(&mut self, phase: Phase) {
        self.engine.phase = phase;
        self.engine.is_moving = phase == Phase::Retire;
    }

    /// The client closes the connection.
    pub fn leave(&mut self) {
        self.end_input();
        self.client.is_closed = true;
        self.settle();
    }

    /// Whether the connection has turned out to be one that cannot move.
    pub fn stays(&self) -> bool {
        self.connection.state.mobility.is_accounted_for()
    }

    /// The client is on the listener of this name.
    pub fn set_listener(&mut self, name: &str) {
        self.connection.state.listener = Listener::named(name);
    }

    /// Has the connection go on from a record of another server's, unless that does not fit.
    pub fn take_over(&mut self, mut record: Record) -> Result<(), String> {
        restore(&record, &self.engine)?;
        if let Some(subscriptions) = &mut record.subscriptions {
            subscriptions.position = self.engine.worker.region().log.end();
        }
        self.connection = connect(Some(record), &mut self.engine);
        Ok(())
    }

    /// The connection does what it can, with what has been published and what other threads have sent.
    pub fn settle(&mut self) {
        for (_, first) in self.engine.subscribers.scan() {
            self.connection.fall_behind(first);
        }
        while !self.client.is_closed {
            self.connection.may_read = true;
            self.connection.may_write = true;
            match self.connection.drive(&mut self.client, &mut [0; 4096], &mut self.engine) {
                Next::Again => {}
                Next::Wait if self.run_jobs() => {}
                Next::Wait => return,
                Next::Move(record) => {
                    let message = record::encode(&[record]).expect("a record encodes");
                    self.enter(Phase::Serving);
                    self.moves += 1;
                    self.engine.context = self.next_context.take().unwrap_or(self.engine.context);
                    self.arrive(&message);
                    self.last_message = message;
                }
                Next::Close | Next::Reset => self.client.is_closed = true,
            }
        }
        self.connection.finish(&mut self.engine);
    }

    fn run_jobs(&mut self) -> bool {
        for job in self.engine.pool.take_new() {
            if self.has_threads {
                std::thread::spawn(job);
            } else {
                job();
            }
        }
        let mailbox = Arc::clone(&self.engine.mailbox);
        mailbox.collect().map(|letter| self.connection.deliver(letter, &mut self.engine)).count()
            > 0
    }
}
