//! Running a worker's event loops: each on a thread of its own, or the only one as a task.

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures_util::future::try_join_all;
use tine_shared::Moment;
use tine_shared::scoreboard::Feature;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{self, coop};
use tokio::time::{Instant, Sleep};

use super::blueprint::Blueprint;
use super::leftovers;
use super::runtime::mark_as_event_loop;
use super::worker::AsyncWorker;
use crate::http::Http;
use crate::http::app::App;
use crate::http::request::service::Service;
use crate::intake::Opening;
use crate::{Cut, Intake, Reactor, Result, Worker, engine};

/// Ends once the worker has drained.
pub(super) async fn run_all(worker: AsyncWorker, blueprints: Vec<Blueprint>) -> Result<()> {
    worker.readiness().await?;
    leftovers::note_tasks(worker);
    worker.keep_pulse(move || leftovers::note_tasks(worker));
    let opening = worker.prepare_intakes_for_reactors(Some(Feature::Http2))?;
    // Either way it is a task, since a handler may ask for the one that it is in.
    let start = move |(own, blueprint)| {
        let opening = opening.clone();
        let running = match worker.has_runtime_threads() {
            true => task::spawn_blocking(move || run_on_thread(own, blueprint, opening)),
            false => {
                task::spawn_local(async move { run_as_task(worker, blueprint, opening).await })
            }
        };
        async { running.await? }
    };
    try_join_all(worker.loops().zip(blueprints).map(start)).await?;
    leftovers::finish(worker).await;
    Ok(())
}

fn begin(
    own: Worker,
    blueprint: Blueprint,
    opening: Opening,
) -> Result<(&'static App, &'static dyn Service, Intake)> {
    mark_as_event_loop();
    let app = blueprint(own)?;
    Ok((app, app.service.ok_or("it has no service")?, Intake::new(own, opening)?))
}

fn run_on_thread(own: Worker, blueprint: Blueprint, opening: Opening) -> Result<()> {
    let _ = nix::sys::prctl::set_name(c"event loop");
    let (app, service, intake) = begin(own, blueprint, opening)?;
    engine::run(intake, app, Http::hooks(app), |waker| service.run_spawned(waker))?;
    service.drop_application();
    Ok(())
}

async fn run_as_task(worker: AsyncWorker, blueprint: Blueprint, opening: Opening) -> Result<()> {
    let (app, service, mut intake) = begin(*worker, blueprint, opening)?;
    let own_waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let mut reactor = Reactor::<Http>::in_task(&intake, app, Http::hooks(app), own_waker)?;
    let (events, sockets) = (watch(&intake)?, watch(&reactor)?);
    let mut alarm = Alarm { sleep: worker.sleep(Default::default()), due: None };

    poll_fn(|context| {
        // Both now, before the handlers use up the task's budget.
        let (has_events, has_io) = (has_fired(&events, context), has_fired(&sockets, context));
        if has_events && reactor.take_events(&mut intake).is_break() {
            return Poll::Ready(Ok(()));
        }
        if has_io || reactor.deadline().is_some_and(|due| due <= Moment::now()) {
            reactor.turn(&intake)?;
        }
        // Without budget, each future would only ask to be polled again.
        reactor.turn_to_mail(coop::has_budget_remaining, &intake);
        service.run_spawned(context.waker());

        if intake.is_exhausted() && reactor.is_empty() {
            intake.report_cut(Cut::default());
            service.drop_application();
            return Poll::Ready(Ok(()));
        }
        alarm.set(reactor.deadline(), context);
        Poll::Pending
    })
    .await
}

/// Wakes the task by a deadline. It may ring early, so that putting a deadline off costs nothing.
struct Alarm {
    sleep: Pin<Box<Sleep>>,
    due: Option<Moment>,
}

impl Alarm {
    fn set(&mut self, deadline: Option<Moment>, context: &mut Context<'_>) {
        let (Some(deadline), now) = (deadline, Moment::now()) else { return };
        self.due.take_if(|_| self.sleep.is_elapsed());
        if deadline <= now {
            // The other tasks and their sockets get their turn first.
            let _ = pin!(task::yield_now()).poll(context);
        } else if self.due.is_none_or(|due| deadline < due) {
            self.due = Some(deadline);
            self.sleep.as_mut().reset(Instant::now() + (deadline - now));
            // Without budget it would not keep the waker, and it is not polled again.
            if pin!(task::unconstrained(self.sleep.as_mut())).poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
    }
}

fn watch(source: impl AsFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // It is deprecated for a descriptor that could be closed while it is registered. This copy cannot.
    #[allow(deprecated)]
    AsyncFd::with_interest(source.as_fd().try_clone_to_owned()?, Interest::READABLE)
}

/// Whether a descriptor has become readable since the last call. The next time wakes the task.
fn has_fired(descriptor: &AsyncFd<OwnedFd>, context: &mut Context<'_>) -> bool {
    let mut has_fired = false;
    while let Poll::Ready(Ok(mut ready)) = descriptor.poll_read_ready(context) {
        ready.clear_ready();
        has_fired = true;
    }
    has_fired
}
