//! The worker's handle, with hooks and tasks that are async.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::time::Sleep;

use super::catch_future;
use crate::http::tower::routes::{Presence, Routed};
use crate::{Listener, Phase, Result, RouteMeter, Serial, SerialError, TaskScope, Worker};

/// How often a singleton's lease is looked at.
const LEASE_CHECK: Duration = Duration::from_millis(100);

/// A [`Worker`] whose hooks, tasks and timers are futures, which run on the worker's runtime.
#[derive(Clone, Copy, Debug)]
pub struct AsyncWorker(&'static Inner);

#[derive(Debug)]
struct Inner {
    worker: Worker,
    runtime: Handle,
    phase: watch::Sender<Phase>,
    listener_routes: Mutex<BTreeMap<String, Routed<axum::Router>>>,
    /// A listener that has been given routes twice.
    repeated: OnceLock<String>,
}

impl AsyncWorker {
    pub(crate) fn new(worker: Worker, runtime: Handle) -> Self {
        Self(Box::leak(Box::new(Inner {
            worker,
            runtime,
            phase: watch::Sender::new(Phase::Serving),
            repeated: OnceLock::new(),
            listener_routes: Mutex::default(),
        })))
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

    /// Gives the listeners called `name` routes of their own, as [`Router::listener`](crate::Router::listener)
    /// does. Call it during set-up. The application's middleware does not apply to them.
    pub fn listener(self, name: &str, routes: axum::Router) {
        if self.listener_routes().insert(name.to_owned(), Routed::new(routes, *self)).is_some() {
            let _ = self.0.repeated.set(name.to_owned());
        }
    }

    pub(crate) fn routes_of(
        self,
        listener: Listener,
        path: &str,
    ) -> Option<(axum::Router, Option<&'static RouteMeter>)> {
        Some(self.listener_routes().get(listener.name())?.for_path(path))
    }

    pub(crate) fn has_health_route(self, listener: Listener, path: &str) -> bool {
        let routes = self.listener_routes();
        routes.get(listener.name()).is_some_and(|routes| routes.presence(path) == Presence::Present)
    }

    pub(crate) fn routed_listeners(self) -> Result<Vec<String>> {
        match self.0.repeated.get() {
            Some(name) => Err(format!("the listener {name} has been given routes twice").into()),
            None => Ok(self.listener_routes().keys().cloned().collect()),
        }
    }

    pub(crate) fn drop_listener_routes(self) {
        self.listener_routes().clear();
    }

    fn listener_routes(self) -> MutexGuard<'static, BTreeMap<String, Routed<axum::Router>>> {
        self.0.listener_routes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends once this worker has begun to drain or to retire.
    pub async fn draining(self) {
        self.reaches(Phase::Retire).await;
    }

    pub(crate) async fn reaches(self, phase: Phase) {
        let _ = self.0.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    pub(crate) fn enter(self, phase: Phase) {
        self.0.phase.send_replace(phase);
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
        std::thread::Builder::new().name("readiness".into()).spawn(move || {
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
        let running = self.0.runtime.spawn(async move {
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

impl Deref for AsyncWorker {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.0.worker
    }
}
