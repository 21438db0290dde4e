//! The seam between a worker and its engine: connections and phases come in, hand-offs go out.

mod accept;
mod balance;
mod capacity;
mod epoll_proxy;
mod event;
mod listener;
mod opening;
mod parking;
mod placing;
mod probation;
mod queue;
mod reserve;
mod samples;
mod smoke_test;
mod sources;

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use balance::Balance;
pub(crate) use capacity::Capacity;
use capacity::PROBE_LISTENER;
use crossbeam_channel::Receiver;
pub(crate) use event::Purpose;
pub use event::{Event, Give, Incoming};
pub use listener::Listener;
use nix::errno::Errno;
use opening::Common;
pub(crate) use opening::Opening;
use placing::Shortage;
use probation::FairShare;
pub use queue::HandOffError;
use sources::Sources;
use tine_shared::message::{ListenerInfo, Report, Transfer};
use tine_shared::scoreboard::{Feature, QUEUE_SOURCE, Row, Stage};
use tine_shared::{Moment, port};

use crate::process::lifecycle::Order;
use crate::process::worker::Supply;
use crate::store::set_event_loop;
use crate::{Cut, Meter, Phase, Result, Worker, lock};

/// How soon a worker looks again at a connection that it left for a sibling.
const DEFERRAL: Duration = Duration::from_millis(2);
/// How soon it looks again when it had no room.
const STARVATION: Duration = Duration::from_millis(20);
/// The most events in a row, so that the engine's open connections are not starved.
const TURN_LIMIT: u32 = 64;
/// How many connections are taken from one listener before the others get a look.
const STREAK_LIMIT: u32 = 32;

/// A worker's listeners, hand-off queue and phases, behind one descriptor.
///
/// Whenever that descriptor polls readable, an engine calls [`next_event`](Self::next_event)
/// until it returns `None`. Those calls are also the heartbeat that the watchdog looks for, so
/// they belong on the event loop itself. The engine returns once the intake
/// [is exhausted](Self::is_exhausted) and its connections have ended, or at [`Phase::Cleanup`].
#[derive(Debug)]
pub struct Intake {
    worker: Worker,
    supply: Supply,
    sources: Sources,
    balance: Balance,
    phase: Phase,
    events: VecDeque<Event>,
    pub(crate) capacity: Capacity,
    fair_share: FairShare,
    /// Set until it has been passed.
    smoke_test: Option<Receiver<smoke_test::Step>>,
    common: Arc<Common>,
    shortage: Option<Shortage>,
    /// The one that it is filling.
    parking_queue: std::sync::Mutex<Option<socket2::Socket>>,
    /// Connections taken since the sources were polled, or `None` if that is due.
    streak: Option<u32>,
    /// Events that were given out since the last `None`.
    given: u32,
    has_queue_ended: bool,
    /// Set without a master: when the sealed listeners' backlogs are complete.
    sweep_at: Option<Moment>,
    /// No connection is taken before this, for want of descriptors.
    starved_until: Moment,
}

impl Intake {
    pub(crate) fn new(
        worker: Worker,
        Opening { supply, capacity, common }: Opening,
    ) -> Result<Self> {
        let mut sources = Sources::new(worker, &supply.broadcast_bell)?;
        for (info, listener) in &supply.listeners {
            sources.add(info.id, listener)?;
        }
        sources.add(QUEUE_SOURCE, &supply.queue_receiver)?;
        worker.0.row.generation.set(worker.generation());
        let mut intake = Self {
            worker,
            supply,
            sources,
            balance: Balance::default(),
            phase: Phase::Serving,
            events: VecDeque::new(),
            capacity,
            fair_share: FairShare::default(),
            smoke_test: smoke_test::begin(worker)?,
            common,
            shortage: None,
            parking_queue: Default::default(),
            streak: None,
            given: 0,
            has_queue_ended: false,
            sweep_at: None,
            starved_until: Moment::default(),
        };
        if intake.smoke_test.is_none() {
            intake.mark_ready();
        }
        intake.advertise(Moment::now());
        Ok(intake)
    }

    fn mark_ready(&mut self) {
        if self.common.ready.answer(self.worker) {
            self.worker.0.lifecycle.mark_ready(self.worker);
            // The report makes an old worker retire. By then the siblings must know to leave its connections to this one.
            self.advertise(Moment::now());
            self.worker.report(&Report::Ready);
        }
    }

    /// Those of all the worker's event loops, since the limit is the worker's.
    fn connections(&self) -> u64 {
        self.worker.sum(|row| row.connections.get())
    }

    /// The worker that this intake belongs to.
    pub fn worker(&self) -> Worker {
        self.worker
    }

    /// The meter on which the engine counts its requests.
    pub fn meter(&self) -> Meter {
        Meter::new(self.worker)
    }

    /// Whether the worker is on its way out, and no further connection will come.
    pub fn is_exhausted(&self) -> bool {
        let is_over =
            self.phase == Phase::Retire || (self.phase > Phase::Retire && self.has_queue_ended);
        is_over && self.supply.listeners.is_empty() && self.events.is_empty()
    }

    /// Tells the master what the engine cut at [`Phase::Cleanup`].
    pub fn report_cut(&self, cut: Cut) {
        self.worker.report_cut(cut);
    }

    /// Returns the next thing to act on, without blocking. In a flood it returns `None` now and
    /// then, so that the engine can serve what it has, and the descriptor polls readable anew.
    pub fn next_event(&mut self) -> Option<Event> {
        self.worker.0.row.heartbeat.add(1);
        set_event_loop(true);
        let event = if self.given < TURN_LIMIT {
            self.find_event()
        } else {
            self.worker.0.orders.ring();
            self.streak = None;
            None
        };
        self.given = if event.is_some() { self.given + 1 } else { 0 };
        event
    }

    fn find_event(&mut self) -> Option<Event> {
        let now = Moment::now();
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            // Only now has the engine restored and counted the last batch, which the master's summary waits for.
            self.worker.0.row.arriving.set(0);
            let streak = self.streak.filter(|&streak| streak < STREAK_LIMIT).unwrap_or_else(|| {
                if self.sources.poll() {
                    self.forget_taken();
                }
                0
            });
            self.streak = Some(streak + 1);
            if std::mem::take(&mut self.sources.has_broadcast) {
                self.worker.0.cluster.waiters.wake_for_news();
                return Some(Event::Broadcast);
            }
            if let Ok(order) = self.worker.0.orders.receiver.try_recv() {
                self.obey(order, now);
            } else if !self.take_one(now) {
                self.streak = None;
                return None;
            }
        }
    }

    fn obey(&mut self, order: Order, now: Moment) {
        match order {
            Order::Enter(phase) => {
                self.phase = phase;
                if phase >= Phase::Retire && self.sweep_at.is_none() {
                    self.close_listeners(|_| true);
                }
                self.events.push_back(Event::Phase(phase));
            }
            Order::CloseListener(id) => self.close_listeners(|info| info.id == id),
            Order::Sample => self.events.push_back(Event::Sample),
            Order::EndStreams(break_at) => self.events.push_back(Event::EndStreams(break_at)),
            Order::Ping if self.common.pinged.answer(self.worker) => {
                self.worker.report(&Report::Pong)
            }
            Order::Ping => {}
            Order::Try => self.begin_trial(),
            Order::Give(transfer)
                if self.worker.0.row.features.get() & Feature::Spreading as u64 != 0 =>
            {
                self.events.push_back(Event::Give(Give(transfer)))
            }
            Order::Give(Transfer { until, .. }) => {
                self.worker.report(&Report::Given { until, count: 0 })
            }
            Order::SmokeTest => {
                match self.smoke_test.as_ref().and_then(|steps| steps.try_recv().ok()) {
                    Some(smoke_test::Step::Serve(socket, listener)) => {
                        self.admit_own(socket, listener)
                    }
                    Some(smoke_test::Step::Passed) => {
                        self.smoke_test = None;
                        self.mark_ready();
                    }
                    None => {}
                }
            }
            Order::Orphaned => {
                let _ = self.supply.queue_sender.shutdown(Shutdown::Write);
                self.close_listeners(|info| info.inherited);
                let settling = self
                    .supply
                    .listeners
                    .iter()
                    .filter_map(|(_, listener)| port::seal(listener).ok())
                    .max();
                self.sweep_at = Some(now + settling.unwrap_or_default());
            }
        }
        self.advertise(now);
    }

    fn close_listeners(&mut self, is_closed: impl Fn(&ListenerInfo) -> bool) {
        for (info, listener) in self.supply.listeners.extract_if(.., |(info, _)| is_closed(info)) {
            self.sources.remove(info.id, &listener);
        }
    }

    /// Tells the siblings which sources they can leave to this worker. Returns those, and those from
    /// which it takes a connection only if no sibling will.
    fn advertise(&mut self, now: Moment) -> u64 {
        let (board, row) = (self.worker.scoreboard(), self.worker.0.row);
        // A stop may come in the middle of the smoke test, and waits for the queue's end.
        let is_ready = self.worker.0.lifecycle.is_ready.load(SeqCst);
        if now < self.starved_until || (!is_ready && self.phase < Phase::Drain) {
            row.sources.set(0);
            row.owed_at.set(0);
            return 0;
        }
        let current = board.header.generation.get();
        let is_current = current == self.worker.generation();
        // What is on the queue when parking begins may be the front that an instance of HTTP/2 here needs to finish.
        let reads_queue = self.phase == Phase::Drain
            || (self.phase == Phase::Retire && self.worker.is_parking())
            || ((is_current || self.is_receiver()) && self.phase < Phase::Retire);
        let queue = u64::from(reads_queue && !self.has_queue_ended) << QUEUE_SOURCE;
        let has_room = self.connections() < self.capacity.limit
            && !self.shortage.is_some_and(|shortage| shortage.is_lasting(now));

        let (has_room_for_a_client, has_room_for_a_probe) =
            (self.has_room_for_a_client(), self.capacity.has_room_for_a_probe(self.connections()));
        let is_open = |info: &ListenerInfo| {
            has_room_for_a_client
                || (has_room_for_a_probe && info.name.as_deref() == Some(PROBE_LISTENER))
        };
        let is_paused = board.header.is_paused.get() != 0;
        let open = self.supply.listeners.iter().filter(|(info, _)| !is_paused && is_open(info));
        let listeners = open.fold(0, |open, (info, _)| open | 1 << info.id);
        let standing = (current < self.worker.generation())
            .then(|| self.fair_share.look(row, board.used_rows(), current));
        let is_full = self.worker.0.full_pools.get() > 0;
        let is_reluctant = is_full || standing.is_some_and(|standing| standing.is_ahead);
        row.owed_at.set(
            standing.filter(|_| listeners != 0 && !is_full).map_or(0, |standing| standing.owed_at),
        );

        let willing = |is_willing: bool, sources: u64| if is_willing { sources } else { 0 };
        row.sources.set(willing(has_room, queue) | willing(!is_reluctant, listeners));
        queue | listeners
    }

    /// Whether a transfer is under way to this event loop.
    fn is_receiver(&self) -> bool {
        let board = self.worker.scoreboard();
        let named =
            board.header.receiver.get().checked_sub(1).and_then(|row| board.rows.get(row as usize));
        named.is_some_and(|row| std::ptr::eq(row, self.worker.0.row))
    }

    pub(crate) fn is_at_limit(&self) -> bool {
        self.connections() >= self.capacity.limit
    }

    fn has_room_for_a_client(&self) -> bool {
        // The threads bound the work that runs. Only this bounds what closed connections left waiting.
        let orphaned: u64 = self.worker.loops().map(|each| each.0.orphaned_jobs.get()).sum();
        let orphaned = orphaned.saturating_sub(self.worker.settings().threads as u64);
        let rows = self.worker.scoreboard().used_rows();
        // Asking the queue is a system call, which is not made while nothing moves.
        let is_moving = |row: &Row| row.stage() == Some(Stage::Retiring) || row.arriving.get() > 0;
        let may_hold_any = self.sources.is_ready(QUEUE_SOURCE)
            || self.worker.scoreboard().header.receiver.get() != 0
            || rows.iter().any(is_moving);
        let on_queue = || match may_hold_any {
            true => self.most_on_queue(),
            false => 0,
        };
        self.connections() + orphaned < self.capacity.limit
            && self.capacity.has_room_in_server(rows, self.worker.wanted_workers(), on_queue)
    }

    /// Looks at one source that is ready. Returns whether there may be more to do right now.
    fn take_one(&mut self, now: Moment) -> bool {
        // Near the limit the loops take turns, or two could both take the last place.
        let is_near_limit =
            self.connections() + self.worker.loops().len() as u64 > self.capacity.limit;
        let common = (is_near_limit || self.sources.is_ready(QUEUE_SOURCE))
            .then(|| Arc::clone(&self.common));
        let mut reserve = common.as_ref().map(|common| lock(&common.reserve));
        let open = self.advertise(now);
        let (rows, own) = (self.worker.scoreboard().used_rows(), self.worker.0.row);
        let is_leaving = self.phase >= Phase::Drain;
        let is_in_transfer = self.worker.scoreboard().header.receiver.get() != 0;
        let is_receiver = is_in_transfer && self.is_receiver();
        let mut ready = self.sources.ready().filter(|&source| open >> source & 1 == 1);
        let source = ready.find(|&source| match source {
            _ if is_leaving => true,
            QUEUE_SOURCE if is_in_transfer => is_receiver,
            _ => self.balance.allows(source, own, rows, now),
        });
        let Some(source) = source else { return self.wait(open, now) };
        let taken = match reserve.as_mut().filter(|_| source == QUEUE_SOURCE) {
            Some(reserve) => self.receive_batch(reserve, now),
            None => self.accept_from(source),
        };
        if let Err(error) = taken {
            self.on_failure(source, &error, now);
        }
        true
    }

    /// Sets the alarm for whatever is left waiting. Returns whether there is more to do right now.
    fn wait(&mut self, open: u64, now: Moment) -> bool {
        let waiting = self.sources.ready().fold(0_u64, |waiting, source| waiting | 1 << source);
        let in_backlog = waiting & !(1 << QUEUE_SOURCE) != 0;
        if in_backlog && self.is_at_limit() && self.capacity.is_short_of_descriptors {
            self.report_starvation(&Errno::EMFILE.into(), now);
        }
        match self.sweep_at {
            Some(sweep_at) if sweep_at <= now && !in_backlog => {
                self.sweep_at = None;
                self.close_listeners(|_| true);
                return true;
            }
            _ if waiting & open != 0 => self.sources.wake_after(DEFERRAL),
            Some(_) => self.sources.wake_after(STARVATION),
            None if in_backlog || now < self.starved_until => self.sources.wake_after(STARVATION),
            None => self.balance.end_wait(),
        }
        false
    }

    /// Forgets the sources that a sibling has emptied since this worker left them to it.
    fn forget_taken(&mut self) {
        let listeners = self.supply.listeners.iter().map(|(info, listener)| (info.id, listener));
        for (source, socket) in listeners.chain([(QUEUE_SOURCE, &self.supply.queue_receiver)]) {
            self.sources.confirm(source, socket);
        }
    }
}

impl AsFd for Intake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sources.as_fd()
    }
}

impl AsRawFd for Intake {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.worker.0.row.sources.set(0);
        self.worker.0.has_ended.store(true, SeqCst);
        set_event_loop(false);
    }
}
