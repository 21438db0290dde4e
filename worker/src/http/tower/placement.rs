//! Where a handler runs: on its event loop, which is cheapest, or on the runtime, where it keeps no other waiting.
//!
//! A route has to earn its place on the loop, by a row of requests that were quick. One that holds its thread
//! sends it back, for the more requests the longer it took. So a loop spends little of its time being held.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use slab::Slab;
use tine_shared::Moment;
use tine_shared::in_flight::Activity;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::http::request::call::note_as_queued;
use crate::process::polled_request_from_afar;
use crate::{RouteMeter, as_event_loop, catch_handler, lock};

/// A poll that takes this long has held its thread.
const HOLD: Duration = Duration::from_millis(1);
/// How many quick requests earn a route its place, and what one more makes up for of a hold.
const ENOUGH: i64 = 32;
const WORTH_OF_ONE: Duration = Duration::from_micros(50);

/// The handlers that the runtime is polling just now: since when, and their routes.
static POLLS: Mutex<Slab<(Moment, &str)>> = Mutex::new(Slab::new());
/// Each task that tine has spawned for itself holds a copy, since tokio counts only all tasks together.
pub(super) static OWN_TASKS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

#[inline]
pub(super) fn belongs_on_loop(route: &RouteMeter) -> bool {
    route.quick_requests.load(Relaxed) >= ENOUGH
}

/// Takes note of how long a poll took.
#[inline]
pub(super) fn note_poll(time: Duration, route: Option<&RouteMeter>) {
    if let Some(route) = route.filter(|_| time >= HOLD) {
        route
            .quick_requests
            .fetch_min(ENOUGH - time.div_duration_f64(WORTH_OF_ONE) as i64, Relaxed);
    }
}

/// The poll on the runtime that began first.
pub(super) fn oldest_poll() -> Option<(Moment, &'static str)> {
    lock(&POLLS).iter().map(|(_, poll)| *poll).min()
}

/// A handler on the runtime. Dropping this drops the handler, and its panic is passed on.
pub(super) struct OnRuntime<T> {
    task: JoinHandle<std::thread::Result<T>>,
    /// Ends with the handler's first poll.
    first_step: Option<oneshot::Receiver<()>>,
}

impl<T: Send + 'static> OnRuntime<T> {
    pub fn spawn(
        route: &'static RouteMeter,
        handler: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        let show = polled_request_from_afar();
        let (stepping, first_step) = oneshot::channel();
        let counted = Arc::clone(&OWN_TASKS);
        let task = tokio::spawn(async move {
            let (_counted, mut stepping, mut handler) = (counted, Some(stepping), pin!(handler));
            route.quick_requests.fetch_add(1, Relaxed);
            poll_fn(move |context| {
                let began = Moment::now();
                let key = lock(&POLLS).insert((began, route.pattern));
                show(Activity::OnThread(began));
                // What would fail once the route is on the loop fails from its first request.
                let poll = || as_event_loop(|| handler.as_mut().poll(context));
                let polled = catch_handler(|| catch_unwind(AssertUnwindSafe(poll)));
                show(Activity::Waiting);
                lock(&POLLS).remove(key);
                note_poll(Moment::now() - began, Some(route));
                stepping.take_if(|_| matches!(polled, Ok(Ok(Poll::Pending))));
                polled.map_err(|error| Box::new(error.to_string()) as _).flatten()?.map(Ok)
            })
            .await
        });
        Self { task, first_step: Some(first_step) }
    }
}

impl<T> Future for OnRuntime<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Poll::Ready(outcome) = Pin::new(&mut self.task).poll(context) else {
            self.first_step.take_if(|step| Pin::new(step).poll(context).is_ready());
            if self.first_step.is_some() {
                note_as_queued();
            }
            return Poll::Pending;
        };
        let outcome = outcome.unwrap_or_else(|error| Err(Box::new(error.to_string())));
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for OnRuntime<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
