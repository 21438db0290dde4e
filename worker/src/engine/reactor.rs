//! The event loop's shell: sockets, epoll, timers, the pool and the mailbox.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;

use super::Protocol;
use super::connection::{Connection, Next};
use super::departures::{Departure, Departures};
use super::mailbox::{Bell, Mailbox, Origin};
use super::state::{ConnectionId, ConnectionState, EngineState, HangUp, Mobility};
use super::transport::Stream;
use crate::tls::rotate_tickets;
use crate::{Cut, Event, Intake, Phase, Seat};

/// Other tokens are slots.
const INTAKE: Token = Token(usize::MAX - 1);
const MAILBOX: Token = Token(usize::MAX - 2);
const EVENT_LIMIT: usize = 1024;
const READ_SIZE: usize = 64 << 10;
/// How long one turn goes on with connections that have more to do, such as a broadcast to deliver.
pub(super) const TURN_TIME: Duration = Duration::from_millis(10);

pub(super) struct Entry<P: Protocol> {
    pub connection: Connection<P>,
    pub stream: Stream,
    _seat: Option<Seat>,
    /// Its place among the timers. That may be before its deadline, which so can be put off for free.
    scheduled: Option<Moment>,
    pub is_registered: bool,
    is_queued: bool,
    pub departure: Departure,
}

/// The connections of tine's engine. An event loop of your own can embed one.
pub struct Reactor<P: Protocol> {
    pub(super) engine: EngineState<P>,
    pub(super) entries: Slab<Entry<P>>,
    pub(super) departures: Departures,
    poll: Poll,
    events: Option<Events>,
    timers: BTreeSet<(Moment, usize)>,
    /// Connections that have more to do without any event.
    unfinished: VecDeque<usize>,
    scratch: Box<[u8]>,
    serial: u32,
    /// When the secret of TLS tickets is next replaced.
    rotate_at: Option<Moment>,
    /// Whether the last poll may have left events behind.
    is_behind: bool,
}

impl<P: Protocol> Reactor<P> {
    /// A reactor without connections.
    pub fn new(intake: &Intake, context: &'static P::Context) -> io::Result<Self> {
        let poll = Poll::new()?;
        let bell = Bell::Epoll(mio::Waker::new(poll.registry(), MAILBOX)?);
        Ok(Self::with_bell(poll, bell, intake, context))
    }

    pub(super) fn with_bell(
        poll: Poll,
        bell: Bell,
        intake: &Intake,
        context: &'static P::Context,
    ) -> Self {
        let mut engine =
            EngineState::new(intake.worker(), context, Mailbox::new(bell), Moment::now());
        engine.capacity = Some(intake.capacity);
        Self {
            engine,
            entries: Slab::new(),
            departures: Departures::default(),
            poll,
            events: None,
            timers: BTreeSet::new(),
            unfinished: VecDeque::new(),
            scratch: vec![0; READ_SIZE].into(),
            serial: 0,
            rotate_at: rotate_tickets().map(|delay| Moment::now() + delay),
            is_behind: false,
        }
    }

    pub(super) fn watch(&self, intake: &Intake) -> io::Result<()> {
        self.poll.registry().register(
            &mut SourceFd(&intake.as_raw_fd()),
            INTAKE,
            Interest::READABLE,
        )
    }

    /// Whether it has no connection, and no work on the pool.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.engine.open_jobs == 0
    }

    /// Acts on an event of the intake. For [`Phase::Cleanup`], call [`cut`](Self::cut).
    pub fn handle(&mut self, event: Event, intake: &Intake) {
        match event {
            Event::Connection(incoming) => self.admit(incoming, intake),
            Event::Phase(phase) => self.enter(phase, intake),
            Event::Broadcast => self.broadcast(intake),
            Event::Give(give) => self.begin_giving(give.0, intake),
            Event::Sample => intake.submit_samples(&self.sample()),
            Event::Trial(records) => intake.submit_trial(self.try_all(&records)),
            Event::EndStreams(at) => {
                self.engine.streams_end_at =
                    Some(self.engine.streams_end_at.map_or(at, |earlier| earlier.min(at)));
                for slot in self.slots() {
                    self.act(slot, intake, |entry, engine| {
                        entry.connection.call(engine, engine.hooks.woken)
                    });
                }
            }
        }
    }

    pub(super) fn insert(
        &mut self,
        stream: Stream,
        peer: Option<SocketAddr>,
        seat: Option<Seat>,
    ) -> usize {
        self.serial = self.serial.wrapping_add(1);
        let id = ConnectionId { slot: self.entries.vacant_key() as u32, serial: self.serial };
        let mobility = if seat.is_none() { Mobility::Pinned } else { Mobility::Free };
        self.entries.insert(Entry {
            connection: Connection::new(ConnectionState {
                id,
                peer,
                opened: Moment::now(),
                is_tls: stream.is_tls(),
                mobility,
                ..ConnectionState::default()
            }),
            stream,
            _seat: seat,
            scheduled: None,
            is_registered: false,
            is_queued: false,
            departure: Departure::default(),
        })
    }

    fn enter(&mut self, phase: Phase, intake: &Intake) {
        self.end_giving(intake);
        let was_retiring = std::mem::replace(&mut self.engine.phase, phase) == Phase::Retire;
        match phase {
            Phase::Retire => self.begin_departures(true),
            Phase::Drain => {
                self.cancel_departures(was_retiring);
                for slot in self.slots() {
                    self.act(slot, intake, |entry, engine| entry.connection.drain(engine));
                }
            }
            Phase::Serving | Phase::LameDuck | Phase::Cleanup => {}
        }
    }

    /// Closes every connection, and says what was in use.
    pub fn cut(&mut self) -> Cut {
        self.engine.pool.abandon();
        let requests = self.engine.worker.0.row.active_requests.get().max(self.engine.open_jobs);
        let mut connections = 0;
        for slot in self.slots() {
            // A response that ends with its connection must not look whole.
            let is_in_use = self.entries[slot].connection.is_in_use();
            connections += u64::from(is_in_use);
            let mobility = self.entries[slot].connection.state.mobility;
            if self.engine.phase == Phase::Retire && !mobility.is_accounted_for() {
                self.engine.meter.count_hand_off(HandOff::Unmovable);
            }
            self.close(slot, is_in_use);
        }
        Cut { requests, connections }
    }

    pub(super) fn slots(&self) -> Vec<usize> {
        self.entries.iter().map(|(slot, _)| slot).collect()
    }

    /// When [`turn`](Self::turn) is next needed, even if the descriptor does not poll readable.
    pub fn deadline(&self) -> Option<Moment> {
        let has_work = self.is_behind || !self.unfinished.is_empty();
        let pool = self.engine.pool.deadline(self.engine.now);
        let timer = self.timers.first().map(|(due, _)| *due);
        [
            has_work.then_some(self.engine.now),
            timer,
            pool,
            self.departure_deadline(),
            self.rotate_at,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Handles all that is ready, without waiting.
    pub fn turn(&mut self, intake: &Intake) -> io::Result<()> {
        self.turn_by(|_| Some(Moment::default()), intake).map(drop)
    }

    /// Returns whether the watched intake has events.
    pub(super) fn wait_and_turn(&mut self, intake: &Intake) -> io::Result<bool> {
        self.turn_by(Self::deadline, intake)
    }

    fn turn_by(
        &mut self,
        wake_at: fn(&Self) -> Option<Moment>,
        intake: &Intake,
    ) -> io::Result<bool> {
        self.engine.pool.submit();
        let mut events = self.events.take().unwrap_or_else(|| Events::with_capacity(EVENT_LIMIT));
        let (before, wake_at) = (Moment::now(), wake_at(self));
        let is_complete = match self.poll.poll(&mut events, wake_at.map(|wake_at| wake_at - before))
        {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            outcome => outcome.is_ok() && events.iter().count() < EVENT_LIMIT,
        };
        // A timeout is judged only by what had arrived when it was due. So a loop that was held up
        // does not blame its clients.
        let judged_at = if events.is_empty() {
            wake_at.map_or(before, |wake_at| wake_at.max(before))
        } else {
            before
        };

        let (mut has_intake, mut has_mail) = (false, false);
        for event in &events {
            match event.token() {
                INTAKE => has_intake = true,
                MAILBOX => has_mail = true,
                Token(slot) => self.act(slot, intake, |Entry { connection, .. }, engine| {
                    connection.may_read |= event.is_readable();
                    connection.may_write |= event.is_writable() || event.is_write_closed();
                    if event.is_error() || event.is_write_closed() {
                        connection.on_hang_up(HangUp::Gone, engine);
                    } else if event.is_read_closed() {
                        connection.on_hang_up(HangUp::Finished, engine);
                    }
                    if event.is_error() {
                        connection.on_error();
                    }
                }),
            }
        }
        self.events = Some(events);
        if has_mail {
            self.deliver_mail(|| true, intake);
        }
        self.continue_unfinished(intake);
        self.is_behind = !is_complete;
        if is_complete {
            self.fire_timers(judged_at, intake);
        }
        self.continue_departures(intake);
        self.engine.pool.submit();
        self.engine.pool.check(judged_at);
        if self.rotate_at.is_some_and(|due| due <= judged_at) {
            self.rotate_at = rotate_tickets().map(|delay| Moment::now() + delay);
        }
        Ok(has_intake)
    }

    fn continue_unfinished(&mut self, intake: &Intake) {
        let mut until = None;
        for _ in 0..self.unfinished.len() {
            let Some(slot) = self.unfinished.pop_front() else { break };
            self.act(slot, intake, |entry, _| entry.is_queued = false);
            if *until.get_or_insert(self.engine.now + TURN_TIME) < self.engine.now {
                break;
            }
        }
    }

    pub(super) fn deliver_mail(&mut self, may_go_on: impl Fn() -> bool, intake: &Intake) {
        let mailbox = Arc::clone(&self.engine.mailbox);
        for letter in mailbox.collect() {
            self.engine.open_jobs -= u64::from(letter.origin == Origin::Job);
            let slot = letter.to.slot as usize;
            if self.entries.get(slot).is_some_and(|entry| entry.connection.state.id == letter.to) {
                self.act(slot, intake, |entry, engine| entry.connection.deliver(letter, engine));
            } else if letter.origin == Origin::Job {
                self.engine.worker.0.orphaned_jobs.adjust(-1);
            }
            if !may_go_on() {
                return mailbox.ring();
            }
        }
    }

    fn fire_timers(&mut self, due: Moment, intake: &Intake) {
        // Taken out first, so that a timer that is set again for the past cannot hold the loop.
        let expired: Vec<_> = self.timers.extract_if(..=(due, usize::MAX), |_| true).collect();
        for (_, slot) in expired {
            self.act(slot, intake, |entry, engine| {
                entry.scheduled = None;
                entry.connection.on_time(due, &mut entry.stream, engine);
            });
        }
    }

    /// Applies `change` to a connection, if it is still here, and then lets it do what it can.
    #[inline]
    pub(super) fn act(
        &mut self,
        slot: usize,
        intake: &Intake,
        change: impl FnOnce(&mut Entry<P>, &mut EngineState<P>),
    ) {
        if self.entries.get(slot).is_some_and(|entry| entry.departure == Departure::InBatch) {
            self.send_batch(intake);
        }
        let Some(entry) = self.entries.get_mut(slot) else { return };
        let (engine, scratch) = (&mut self.engine, &mut self.scratch);
        engine.now = Moment::now();
        let next = catch_unwind(AssertUnwindSafe(|| {
            change(entry, engine);
            entry.connection.drive(&mut entry.stream, scratch, engine)
        }));
        match next {
            Ok(Next::Wait) => self.keep(slot),
            Ok(Next::Again) => {
                self.look_again(slot);
                self.keep(slot);
            }
            Ok(Next::Move(record)) => self.add_to_batch(slot, *record, intake),
            Ok(Next::Close) => self.close(slot, false),
            Ok(Next::Reset) | Err(_) => self.close(slot, true),
        }
        while let Some((adoptee, open)) = self.engine.adoptees.pop() {
            self.adopt(adoptee, open, intake);
        }
    }

    pub(super) fn look_again(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.entries[slot].is_queued, true) {
            self.unfinished.push_back(slot);
        }
    }

    /// Makes sure that a connection is woken by its socket and by its deadline.
    #[inline]
    fn keep(&mut self, slot: usize) {
        let entry = &mut self.entries[slot];
        if let Some(deadline) = entry.connection.deadline()
            && entry.scheduled.is_none_or(|scheduled| deadline < scheduled)
        {
            if let Some(scheduled) = entry.scheduled.replace(deadline) {
                self.timers.remove(&(scheduled, slot));
            }
            self.timers.insert((deadline, slot));
        }
        // Only now, since a connection that is done after its first read never needs it.
        if !std::mem::replace(&mut entry.is_registered, true) {
            let socket = &mut SourceFd(&entry.stream.socket.as_raw_fd());
            if let Err(error) = self.poll.registry().register(
                socket,
                Token(slot),
                Interest::READABLE | Interest::WRITABLE,
            ) {
                tine_shared::note!(Error, "cannot watch a connection: {error}");
                return self.close(slot, true);
            }
        }
        if self.engine.phase == Phase::Retire && !self.engine.is_moving {
            self.await_departure(slot);
        }
    }

    fn close(&mut self, slot: usize, with_reset: bool) {
        let mut entry = self.remove(slot);
        if with_reset {
            let _ = entry.stream.socket.set_linger(Some(Duration::ZERO));
        } else {
            entry.stream.close();
        }
        // A panic has been reported by its hook. The loop goes on.
        let _ = catch_unwind(AssertUnwindSafe(|| entry.connection.finish(&mut self.engine)));
        if let jobs @ 1.. = entry.connection.state.jobs {
            self.engine.worker.0.orphaned_jobs.adjust(jobs.into());
        }
        let _ = catch_unwind(AssertUnwindSafe(|| drop(entry)));
    }

    pub(super) fn remove(&mut self, slot: usize) -> Entry<P> {
        let mut entry = self.entries.remove(slot);
        entry.connection.state.count_as(None, self.engine.worker);
        if let Some(subscriber) = &entry.connection.state.subscriber {
            self.engine.subscribers.forget(subscriber, slot as u32);
        }
        if let Some(scheduled) = entry.scheduled {
            self.timers.remove(&(scheduled, slot));
        }
        // Closing is not enough: epoll goes on reporting a socket that is open elsewhere, as one
        // that has moved is in both of its workers for a moment.
        if entry.is_registered {
            let _ =
                self.poll.registry().deregister(&mut SourceFd(&entry.stream.socket.as_raw_fd()));
        }
        entry
    }
}

impl<P: Protocol> AsFd for Reactor<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}

impl<P: Protocol> std::fmt::Debug for Reactor<P> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Reactor")
            .field("connections", &self.entries.len())
            .finish_non_exhaustive()
    }
}
