//! The worker's handle, with hooks and tasks that are async.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use tine_shared::Moment;
use tine_shared::message::heartbeat_interval;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use super::blueprint::Additions;
use super::placement::OWN_TASKS;
use super::{catch_future, placement};
use crate::process::lifecycle::AsyncRuntime;
use crate::{Phase, Result, Serial, SerialError, TaskScope, Worker, lock};

/// How often a singleton's lease is looked at.
const LEASE_CHECK: Duration = Duration::from_millis(100);

/// A [`Worker`] whose hooks, tasks and timers are futures, which run on the worker's runtime.
#[derive(Clone, Copy)]
pub struct AsyncWorker(&'static Inner);

struct Inner {
    worker: Worker,
    runtime: Handle,
    phase: watch::Sender<Phase>,
    additions: Mutex<Additions>,
    /// Each task of [`AsyncWorker::spawn`] holds a copy.
    jobs: Arc<()>,
    /// When the runtime should next show that it runs tasks.
    pulse_due: Mutex<Option<Moment>>,
}

impl AsyncRuntime for Inner {
    fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    fn longest_hold(&self) -> Option<(Moment, String)> {
        let of_all =
            lock(&self.pulse_due).map(|due| (due, "its runtime has run no task".to_owned()));
        let name = |(since, route)| (since, format!("a handler of {route} has held its thread"));
        placement::oldest_poll().map(name).into_iter().chain(of_all).min()
    }

    fn jobs(&self) -> usize {
        Arc::strong_count(&self.jobs) - 1
    }
}

impl AsyncWorker {
    pub(super) fn new(worker: Worker, runtime: Handle) -> Self {
        let (additions, jobs, pulse_due) = Default::default();
        let phase = watch::Sender::new(Phase::Serving);
        let inner =
            Box::leak(Box::new(Inner { worker, runtime, phase, additions, jobs, pulse_due }));
        let _ = worker.0.lifecycle.runtime.set(inner);
        Self(inner)
    }

    /// Starts `job` at once, as `tokio::spawn` does. A stop or a reload waits for it, as for a request.
    pub fn spawn<T: Send + 'static>(
        self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.spawn_counted(&self.0.jobs, job)
    }

    fn spawn_counted<T: Send + 'static>(
        self,
        count: &Arc<()>,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let counted = Arc::clone(count);
        self.0.runtime.spawn(async {
            let _counted = counted;
            task.await
        })
    }

    /// Like [`Worker::on_stop`]. The future is not polled before then.
    pub fn on_stop(
        self,
        name: impl Into<String>,
        hook: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.0.worker.on_stop(name, move || self.run(hook)?);
    }

    /// Like [`Worker::task`]. The future should end soon after [`draining`](Self::draining) does.
    pub fn task(
        self,
        name: impl Into<String>,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.0.worker.task(name, move |_| self.run(task)?);
    }

    /// Like [`Worker::every`].
    pub fn every<F: Future<Output = ()> + Send + 'static>(
        self,
        period: Duration,
        tick: impl FnMut() -> F + Send + 'static,
    ) {
        self.0.worker.every(period, self.blocking(tick, || false));
    }

    /// Like [`Worker::singleton`]. The future is polled only in the worker that holds the name. In a
    /// `fleet`, it is dropped if its lease cannot be renewed.
    pub fn singleton(
        self,
        name: impl Into<String>,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let name = name.into();
        self.0.worker.singleton(name.clone(), move |_| {
            self.run_unless(|| self.has_lost_lease(&name), task)?.unwrap_or(Ok(()))
        });
    }

    /// Like [`Worker::singleton_every`].
    pub fn singleton_every<F: Future<Output = ()> + Send + 'static>(
        self,
        name: impl Into<String>,
        period: Duration,
        tick: impl FnMut() -> F + Send + 'static,
    ) {
        let name = name.into();
        let tick = self.blocking(tick, {
            let name = name.clone();
            move || self.has_lost_lease(&name)
        });
        self.0.worker.singleton_every(name, period, tick);
    }

    pub(super) fn additions(self) -> &'static Mutex<Additions> {
        &self.0.additions
    }

    /// Whether tasks run beside the event loops, and not on the thread of the only one.
    pub(super) fn has_runtime_threads(self) -> bool {
        self.0.runtime.runtime_flavor() == RuntimeFlavor::MultiThread
    }

    pub(super) fn jobs(self) -> usize {
        self.0.jobs()
    }

    /// How many tasks are alive that nothing else waits for.
    pub(super) fn applications_tasks(self) -> usize {
        let known = self.jobs() + Arc::strong_count(&OWN_TASKS) - 1;
        self.0.runtime.metrics().num_alive_tasks().saturating_sub(known)
    }

    /// Has a task show that the runtime is not stuck, and call `each_time`, until the drain.
    pub(super) fn keep_pulse(self, each_time: impl Fn() + Send + 'static) {
        let interval = heartbeat_interval(self.settings().worker_timeout);
        self.spawn_counted(&OWN_TASKS, async move {
            loop {
                // Otherwise the master's watchdog sees it.
                *lock(&self.0.pulse_due) =
                    self.has_runtime_threads().then(|| Moment::now() + interval);
                self.sleep(interval).await;
                if !self.stop_token().is_set() {
                    each_time();
                }
            }
        });
    }

    /// Ends once this worker has begun to drain or to retire.
    pub async fn draining(self) {
        self.reaches(Phase::Retire).await;
    }

    pub(crate) async fn reaches(self, phase: Phase) {
        let _ = self.0.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    /// A timer on the worker's runtime, from whichever thread.
    pub(crate) fn sleep(self, duration: Duration) -> Pin<Box<Sleep>> {
        let _runtime = self.0.runtime.enter();
        Box::pin(tokio::time::sleep(duration))
    }

    /// Waits for the readiness checks on another thread, since they may wait for the runtime.
    pub(crate) async fn readiness(self) -> Result<()> {
        if !self.has_readiness_checks() {
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        crate::spawn("readiness", move || {
            let _runtime = self.0.runtime.enter();
            done.send(self.await_readiness())
        })?;
        outcome.await?
    }

    fn blocking<F: Future<Output = ()> + Send + 'static>(
        self,
        mut tick: impl FnMut() -> F + Send + 'static,
        must_end: impl Fn() -> bool + Send,
    ) -> impl FnMut() + Send {
        move || {
            let _runtime = self.0.runtime.enter();
            if let Err(panic) = self.run_unless(&must_end, tick()) {
                // The timer's thread ends with it, as if it had panicked itself.
                std::panic::resume_unwind(Box::new(panic.to_string()));
            }
        }
    }

    /// Waits, on another thread, for a future on the runtime.
    fn run<T: Send + 'static>(self, future: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.run_unless(|| false, future)?.ok_or_else(|| "its runtime has ended".into())
    }

    /// The same, but drops the future once it `must_end`, and then gives `None`.
    fn run_unless<T: Send + 'static>(
        self,
        must_end: impl Fn() -> bool,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (done, outcome) = mpsc::sync_channel(1);
        let scope = TaskScope::current();
        let running = self.spawn_counted(&OWN_TASKS, async move {
            let mut future = pin!(future);
            let scoped = pin!(poll_fn(|context| scope.enter(|| future.as_mut().poll(context))));
            drop(done.send(catch_future(scoped).await));
        });
        // Without a fleet nothing has to be looked at.
        let pause = if self.settings().fleet.is_some() { LEASE_CHECK } else { Duration::MAX };
        loop {
            match outcome.recv_timeout(pause) {
                Ok(outcome) => return outcome.map(Some),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) if must_end() => running.abort(),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

/// Lets an async handler use a [`Serial`].
pub trait SerialExt<S> {
    /// Like [`Serial::call`]. The error is a status that a handler can return: 503 if the queue
    /// is full or the deadline has passed, and 500 after a panic.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, StatusCode>> + Send;
}

impl<S: 'static> SerialExt<S> for Serial<S> {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, StatusCode>> + Send {
        let (done, outcome) = oneshot::channel();
        self.call(work, |outcome| drop(done.send(outcome)));
        async {
            match outcome.await {
                Ok(Ok(value)) => Ok(value),
                Ok(Err(SerialError::Failed(_))) | Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
                Ok(Err(_)) => Err(StatusCode::SERVICE_UNAVAILABLE),
            }
        }
    }
}

impl fmt::Debug for AsyncWorker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.worker.fmt(out)
    }
}

impl Deref for AsyncWorker {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.0.worker
    }
}
