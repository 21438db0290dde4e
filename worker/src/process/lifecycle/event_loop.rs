//! The lifecycle thread's loop: commands in, phases out, and in the end cleanup and the exit.

use std::convert::Infallible;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use signal_hook_mio::v1_0::Signals;
use tine_shared::journal::{self, Causes};
use tine_shared::lines::LineReader;
use tine_shared::message::{Command, Deadline, LINE_LIMIT, Report, Restart, Summary};
use tine_shared::scoreboard::{Row, Stage};
use tine_shared::{Moment, count, log_file, note, sys};

use super::stuck::{self, StuckRequests};
use super::vitals::Vitals;
use super::{Callback, Lifecycle, News, Order, Phase, hooks};
use crate::process::worker::shorten;
use crate::{Cut, Result, TaskScope, Worker, catch_handler, lock};

/// How long a worker that is told to leave waits for its set-up, which may be about to register
/// the hook for something that it has opened.
const SET_UP_PATIENCE: Duration = Duration::from_millis(300);
/// How long the hooks wait for the engine to cut its connections.
const CUT_PATIENCE: Duration = Duration::from_millis(100);
/// How long before the deadline streams are ended, if that is at most a quarter of the time. A
/// WebSocket's client has a second to answer its close.
const STREAM_NOTICE: Duration = Duration::from_millis(1250);
/// The same for event streams, which need no answer, if that is at most an eighth of the time.
const BREAK_NOTICE: Duration = Duration::from_millis(250);
/// How often a worker that is on its way out looks whether subscriptions have outlived its requests.
const SUBSCRIPTION_CHECK: Duration = Duration::from_millis(50);
/// The most failures that a summary names.
const FAILURE_LIMIT: usize = 8;

/// A worker's way out, once it has been told to go.
#[derive(Clone, Copy, Debug)]
struct Ending {
    since: Moment,
    deadline: Deadline,
    earlier_requests: u64,
    has_ended_streams: bool,
}

impl Ending {
    /// When to end the streams that are still open, unless that has been done.
    fn end_streams_at(&self) -> Option<Moment> {
        let time = self.deadline.cut_at - self.since;
        (!self.has_ended_streams).then(|| self.since + (time - STREAM_NOTICE.min(time / 4)))
    }

    fn break_streams_at(&self) -> Moment {
        let time = self.deadline.cut_at - self.since;
        self.since + (time - BREAK_NOTICE.min(time / 8))
    }
}

pub(super) struct LifecycleThread {
    worker: Worker,
    shared: &'static Lifecycle,
    poll: Poll,
    commands: LineReader<File>,
    /// The socket that holds the log file.
    log: OwnedFd,
    /// Watched until the worker is ready. Then the intake wakes subscriptions.
    broadcast_bell: Option<RawFd>,
    signals: Signals,
    phase: Phase,
    ending: Option<Ending>,
    is_promoted: bool,
    is_orphan: bool,
    has_engine_ended: bool,
    waiting_tasks: Vec<(String, Callback)>,
    running_tasks: Vec<String>,
    failures: Vec<String>,
}

impl LifecycleThread {
    pub fn new(worker: Worker, commands: File, log: OwnedFd) -> Result<Self> {
        let shared = &worker.0.lifecycle;
        let poll = Poll::new()?;
        let mut signals = Signals::new([signal_hook::consts::SIGTERM])?;
        poll.registry().register(&mut signals, Token(0), Interest::READABLE)?;
        let broadcast_bell =
            lock(&worker.0.supply).as_ref().map(|supply| supply.broadcast_bell.as_raw_fd());
        let own = [commands.as_raw_fd(), shared.news.bell.as_fd().as_raw_fd()];
        for descriptor in own.into_iter().chain(broadcast_bell) {
            poll.registry().register(&mut SourceFd(&descriptor), Token(0), Interest::READABLE)?;
        }
        Ok(Self {
            worker,
            shared,
            poll,
            commands: LineReader::new(commands, LINE_LIMIT),
            log,
            broadcast_bell,
            signals,
            phase: Phase::Serving,
            ending: None,
            is_promoted: false,
            is_orphan: false,
            has_engine_ended: false,
            waiting_tasks: Vec::new(),
            running_tasks: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn run(mut self) -> Infallible {
        let mut events = Events::with_capacity(4);
        let mut vitals = Vitals::default();
        let mut stuck = StuckRequests::default();
        loop {
            self.read_commands();
            if self.signals.pending().count() > 0 {
                self.worker.ask_for_successor(Restart::Signal, "it got SIGTERM");
            }
            self.shared.news.receiver.try_iter().for_each(|news| self.on_news(news));
            self.start_tasks();
            self.wake_subscriptions();

            let now = Moment::now();
            if stuck::is_runtime_beyond_hope(self.worker, now)
                && let Some(ending) = &mut self.ending
            {
                ending.deadline.cut_at = ending.deadline.cut_at.min(now);
            }
            // Or the watchdog would take a loop that is done for one that is stuck.
            let ended = self.worker.loops().filter(|each| each.0.has_ended.load(SeqCst));
            ended.for_each(|each| each.0.row.heartbeat.add(1));
            if let Some(ending) = self.ending
                && ending.end_streams_at().is_some_and(|at| at <= now)
            {
                self.end_streams(ending.break_streams_at());
            }
            let wake_at = match self.ending {
                None => self.is_promoted.then(|| vitals.check(self.worker, now)),
                Some(ending) if self.cleanup_at(ending) <= now => self.clean_up(ending),
                Some(ending) => {
                    let due = [self.cleanup_at(ending), now + SUBSCRIPTION_CHECK];
                    ending.end_streams_at().into_iter().chain(due).min()
                }
            };
            let wake_at = wake_at.into_iter().fold(stuck.check(self.worker, now), Moment::min);
            // Only a signal makes this fail, and then the loop should turn.
            let _ = self.poll.poll(&mut events, Some(wake_at - now));
        }
    }

    fn wake_subscriptions(&mut self) {
        let waiters = &self.worker.0.cluster.waiters;
        if let Some(bell) = self.broadcast_bell {
            if self.shared.is_ready.load(SeqCst) {
                let _ = self.poll.registry().deregister(&mut SourceFd(&bell));
                self.broadcast_bell = None;
            }
            waiters.wake_for_news();
        }
        if self.ending.is_some() && self.worker.sum(|row| row.active_requests.get()) == 0 {
            waiters.wake_all();
        }
    }

    fn read_commands(&mut self) {
        while !self.is_orphan {
            match self.commands.message() {
                Ok(Some(command)) => self.obey(command),
                Ok(None) => self.on_master_gone(),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    note!(Warn, "ignoring a command: {error}")
                }
                Err(_) => return,
            }
        }
    }

    fn obey(&mut self, command: Command) {
        let worker = self.worker;
        match command {
            Command::Promote => {
                self.is_promoted = true;
                // Each then finds on the scoreboard that it reads the hand-off queue.
                worker.loops().for_each(|each| each.0.orders.ring());
            }
            Command::Sample => worker.order_all(Order::Sample),
            Command::Ping => worker.order_all(Order::Ping),
            Command::Try => worker.0.orders.send(Order::Try),
            Command::Give(transfer) => {
                let giver = worker.loops().nth(transfer.from_loop);
                giver.inspect(|giver| giver.0.orders.send(Order::Give(transfer)));
            }
            Command::CloseListener { id } => worker.order_all(Order::CloseListener(id)),
            Command::LameDuck => self.enter(Phase::LameDuck),
            Command::Retire(deadline) => self.begin_ending(Phase::Retire, deadline),
            Command::Park(deadline) => {
                self.shared.is_parking.store(true, SeqCst);
                self.begin_ending(Phase::Retire, deadline);
                self.end_streams(self.ending.map_or(deadline.cut_at, |own| own.break_streams_at()));
            }
            Command::Drain(deadline) => self.begin_ending(Phase::Drain, deadline),
            Command::EndStreams => self.end_streams(Moment::now()),
            Command::ReopenLog => {
                if let Err(error) = log_file::follow(&self.log) {
                    note!(
                        Error,
                        "cannot take the new log file, and so writes on to the old: {error}"
                    );
                }
            }
        }
    }

    fn end_streams(&mut self, break_at: Moment) {
        if let Some(ending) = &mut self.ending {
            ending.has_ended_streams = true;
            self.shared.must_streams_end.store(true, SeqCst);
            self.worker.0.cluster.waiters.wake_all();
            self.worker.order_all(Order::EndStreams(break_at));
        }
    }

    fn on_master_gone(&mut self) {
        note!(Warn, "the master is gone: draining");
        self.is_orphan = true;
        self.worker.scoreboard().header.stopping.set(1);
        self.worker.order_all(Order::Orphaned);
        self.begin_ending(Phase::Drain, self.own_deadline());
    }

    fn own_deadline(&self) -> Deadline {
        let settings = self.worker.settings();
        Deadline {
            cut_at: Moment::now() + settings.drain_timeout,
            cleanup: settings.cleanup_timeout,
        }
    }

    fn enter(&mut self, phase: Phase) {
        if phase > self.phase {
            self.phase = phase;
            // First, since what follows the end of the loops asks the runtime for the phase.
            self.shared.runtime.get().inspect(|runtime| runtime.enter(phase));
            self.worker.order_all(Order::Enter(phase));
            let stage = match phase {
                Phase::Serving | Phase::LameDuck => return,
                Phase::Retire => Stage::Retiring,
                Phase::Drain => Stage::Draining,
                Phase::Cleanup => Stage::Cleanup,
            };
            self.worker.0.rows.iter().for_each(|row| row.set_stage(stage));
        }
    }

    fn begin_ending(&mut self, phase: Phase, deadline: Deadline) {
        let first = Ending {
            since: Moment::now(),
            deadline,
            earlier_requests: self.worker.requests(),
            has_ended_streams: false,
        };
        let ending = self.ending.get_or_insert(first);
        ending.deadline =
            Deadline { cut_at: ending.deadline.cut_at.min(deadline.cut_at), ..deadline };
        self.shared.stop.set();
        self.worker.0.cluster.waiters.wake_all();
        self.enter(phase);
    }

    fn on_news(&mut self, news: News) {
        match news {
            News::TaskAdded(name, task) => self.waiting_tasks.push((name, task)),
            News::TaskEnded(name, outcome) => {
                if let Some(position) =
                    self.running_tasks.iter().position(|running| *running == name)
                {
                    self.running_tasks.remove(position);
                }
                self.worker.0.row.tasks.set(self.running_tasks.len() as u64);
                if let Err(error) = outcome {
                    self.on_death(format!("{name} failed: {}", Causes(&*error)));
                }
            }
            News::EngineEnded(outcome) => {
                self.has_engine_ended = true;
                // If set-up failed, the exit itself is the news for the master.
                if self.shared.is_ready.load(SeqCst) {
                    match outcome {
                        Err(error) => {
                            self.on_death(format!("the engine failed: {}", Causes(&*error)))
                        }
                        Ok(()) if self.ending.is_none() => {
                            self.on_death("the engine ended unasked".to_owned())
                        }
                        Ok(()) => {}
                    }
                }
                if self.ending.is_none() {
                    self.begin_ending(Phase::Retire, self.own_deadline());
                }
            }
        }
    }

    fn on_death(&mut self, cause: String) {
        if self.ending.is_some() {
            self.failures.push(cause);
        } else {
            note!(Error, "{cause}");
            self.worker.ask_for_successor(Restart::Panic, &cause);
        }
    }

    fn start_tasks(&mut self) {
        if !self.is_promoted || self.ending.is_some() {
            return;
        }
        for (name, task) in std::mem::take(&mut self.waiting_tasks) {
            let (news, own_name) = (&self.shared.news, name.clone());
            let run = || TaskScope::Task.enter(|| catch_handler(task).flatten());
            let body = move || news.send(News::TaskEnded(own_name, run()));
            match crate::spawn("task", body) {
                Ok(_) => self.running_tasks.push(name),
                Err(error) => self.on_death(format!("{name} got no thread: {error}")),
            }
        }
        self.worker.0.row.tasks.set(self.running_tasks.len() as u64);
    }

    fn jobs(&self) -> usize {
        self.shared.runtime.get().map_or(0, |runtime| runtime.jobs())
    }

    fn cleanup_at(&self, ending: Ending) -> Moment {
        if self.has_engine_ended && self.running_tasks.is_empty() && self.jobs() == 0 {
            ending.since
        } else if self.shared.is_ready.load(SeqCst) {
            ending.deadline.cut_at
        } else {
            ending.deadline.cut_at.min(ending.since + SET_UP_PATIENCE)
        }
    }

    fn clean_up(&mut self, ending: Ending) -> ! {
        let until = Moment::now() + ending.deadline.cleanup;
        let Cut { requests: cut_requests, connections: cut_connections } = self.cut();
        self.worker.0.cluster.shelf.report();
        let mut failures = std::mem::take(&mut self.failures);
        failures.extend(self.running_tasks.iter().map(|name| format!("{name} was cut")));
        if let jobs @ 1.. = self.jobs() {
            failures.push(format!("cut {} of worker.spawn", count(jobs, "job")));
        }
        failures.extend(hooks::run(std::mem::take(&mut *lock(&self.shared.hooks)), until));
        failures.iter().for_each(|failure| note!(Error, "{failure}"));

        let summary = Summary {
            finished_requests: self.worker.requests().wrapping_sub(ending.earlier_requests),
            cut_requests,
            cut_connections,
            broken_streams: self.shared.broken_streams.get(),
            failures: failures.iter().take(FAILURE_LIMIT).map(|failure| shorten(failure)).collect(),
        };
        let has_failed =
            !summary.is_clean() || (self.has_engine_ended && !self.shared.is_ready.load(SeqCst));
        if self.is_orphan {
            note!(Info, "exiting: {summary}");
        }
        self.worker.report(&Report::Drained(summary));
        journal::flush();
        if self.is_orphan {
            // There is no master left to end the handlers' subprocesses.
            let _ = killpg(Pid::this(), Signal::SIGKILL);
        }
        sys::exit_now(has_failed.into())
    }

    /// Has the engine cut what is open.
    fn cut(&mut self) -> Cut {
        // A stuck engine cannot say which of its connections were in use.
        let open = |row: &Row| Cut {
            requests: row.active_requests.get(),
            connections: row.connections.get(),
        };
        let all_open: Vec<_> = self.worker.0.rows.iter().map(open).collect();
        stuck::name_those_cut(self.worker);
        self.enter(Phase::Cleanup);
        let patience = Moment::now() + CUT_PATIENCE;
        while !self.has_engine_ended && self.shared.is_ready.load(SeqCst) {
            let Ok(news) = self.shared.news.receiver.recv_timeout(patience - Moment::now()) else {
                break;
            };
            self.on_news(news);
        }
        let cuts =
            self.worker.loops().zip(all_open).map(|(each, open)| lock(&each.0.cut).unwrap_or(open));
        cuts.fold(Cut::default(), Cut::plus)
    }
}
