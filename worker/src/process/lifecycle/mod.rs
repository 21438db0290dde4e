//! The lifecycle thread: it obeys the master and keeps the deadline, whatever the engine does.

mod event_loop;
mod hooks;
mod stuck;
mod token;
mod vitals;

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::thread;

use crossbeam_channel::{Receiver, Sender, unbounded};
use nix::sys::eventfd::EventFd;
use nix::sys::resource::{Resource, getrlimit};
use tine_shared::journal::Causes;
use tine_shared::message::Transfer;
use tine_shared::scoreboard::{Cell, Stage};
use tine_shared::{Moment, sys};
pub(crate) use token::Latch;
pub use token::StopToken;
pub(crate) use vitals::require_memory_within_limit;

use super::panics;
use crate::{Engine, Result, Worker, catch_handler, lock};

/// For a thread that runs handlers: what `ulimit -s` gives a main thread, within reason.
pub(crate) fn stack_size() -> Result<usize> {
    Ok(getrlimit(Resource::RLIMIT_STACK)?.0.min(256 << 20) as usize)
}

/// A hook or a task.
pub(crate) type Callback = Box<dyn FnOnce() -> Result<()> + Send>;

/// Where a worker is on its way to its exit. It only moves forward, and may skip phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// All is normal.
    Serving,
    /// The server is about to stop: serve on, but keep no connection alive.
    LameDuck,
    /// This worker is replaced: hand the connections over, and finish those that cannot move.
    Retire,
    /// The server stops: finish the connections.
    Drain,
    /// The time is up: cut what is still open.
    Cleanup,
}

/// What an engine cut at [`Phase::Cleanup`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// Requests that were being handled.
    pub requests: u64,
    /// Connections that were not idle.
    pub connections: u64,
}

impl Cut {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            connections: self.connections + other.connections,
        }
    }
}

/// An async runtime beside the event loops, as the lifecycle thread sees it.
pub(crate) trait AsyncRuntime: Sync {
    /// The worker has entered a phase.
    fn enter(&self, phase: Phase);
    /// What has kept one of its threads for longest, and since when.
    fn longest_hold(&self) -> Option<(Moment, String)>;
    /// The jobs of the application's that the worker waits for, as for requests.
    fn jobs(&self) -> usize;
}

/// From the lifecycle thread to an event loop's intake.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    Enter(Phase),
    CloseListener(u8),
    Sample,
    Try,
    Ping,
    Give(Transfer),
    /// With the time at which event streams are broken off.
    EndStreams(Moment),
    /// The smoke test has a request on its way, or has been passed.
    SmokeTest,
    /// The master is dead, so the workers must close the port and the queue themselves.
    Orphaned,
}

/// From any thread to the lifecycle thread.
enum News {
    TaskAdded(String, Callback),
    TaskEnded(String, Result<()>),
    EngineEnded(Result<()>),
}

/// A channel whose receiver waits in `poll`, among descriptors.
pub(crate) struct Line<T> {
    sender: Sender<T>,
    pub receiver: Receiver<T>,
    pub bell: EventFd,
}

impl<T> Line<T> {
    /// It needs no limit: only the master's commands and the application's own calls fill it.
    pub fn new() -> Result<Self> {
        let (sender, receiver) = unbounded();
        Ok(Self { sender, receiver, bell: sys::bell()? })
    }

    pub fn send(&self, message: T) {
        let _ = self.sender.send(message);
        self.ring();
    }

    pub fn ring(&self) {
        let _ = self.bell.write(1);
    }
}

/// What the lifecycle thread shares with the others.
pub(crate) struct Lifecycle {
    news: Line<News>,
    pub stop: Latch,
    /// Set once what could go on for ever has been told to end.
    pub must_streams_end: AtomicBool,
    pub broken_streams: Cell,
    pub is_ready: AtomicBool,
    pub is_parking: AtomicBool,
    hooks: Mutex<Vec<(String, Callback)>>,
    pub runtime: OnceLock<&'static dyn AsyncRuntime>,
}

impl Lifecycle {
    pub fn new() -> Result<Self> {
        Ok(Self {
            news: Line::new()?,
            stop: Latch::default(),
            must_streams_end: AtomicBool::new(false),
            broken_streams: Cell::default(),
            is_ready: AtomicBool::new(false),
            is_parking: AtomicBool::new(false),
            hooks: Mutex::default(),
            runtime: OnceLock::new(),
        })
    }

    pub fn add_hook(&self, name: String, hook: Callback) {
        lock(&self.hooks).push((name, hook));
    }

    /// It runs after all others, whenever they are added.
    pub fn add_last_hook(&self, name: String, hook: Callback) {
        lock(&self.hooks).insert(0, (name, hook));
    }

    pub fn end_engine(&self, worker: Worker, outcome: Result<()>) {
        if let Err(error) = &outcome {
            worker.report_trouble(&Causes(&**error).to_string());
        }
        self.news.send(News::EngineEnded(outcome));
    }

    pub fn add_task(&self, name: String, task: Callback) {
        self.news.send(News::TaskAdded(name, task));
    }

    pub fn mark_ready(&self, worker: Worker) {
        // The regular measuring begins at promotion, but health is answered from now on.
        vitals::measure_memory(worker);
        self.is_ready.store(true, SeqCst);
        if !self.stop.is_set() {
            worker.0.rows.iter().for_each(|row| row.set_stage(Stage::Serving));
        }
        worker.loops().for_each(|each| each.0.orders.ring());
    }
}

/// Makes this the lifecycle thread, which will end the process, and runs the engine on a new one.
///
/// This thread has the thread-locals of `main` and `preload`, as it has in every other worker. With a
/// random number generator among them, all workers would draw the same numbers.
pub(crate) fn run(
    worker: Worker,
    commands: File,
    log: OwnedFd,
    engine: Engine,
) -> Result<Infallible> {
    let lifecycle = event_loop::LifecycleThread::new(worker, commands, log)?;
    panics::replace_on_panic(worker);
    let thread = thread::Builder::new().name("event loop".into()).stack_size(stack_size()?);
    Ok(sys::run_on_new_thread(thread, move || run_engine(worker, engine), || lifecycle.run())?)
}

fn run_engine(worker: Worker, engine: Engine) {
    // Not `catch_handler`: within it, a protocol's panic would pass for a handler's.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| engine(worker)));
    let outcome =
        outcome.unwrap_or_else(|panic| catch_handler(|| std::panic::resume_unwind(panic)));
    worker.0.lifecycle.end_engine(worker, outcome);
    loop {
        thread::park();
    }
}
