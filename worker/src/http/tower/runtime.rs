//! The worker's tokio runtime, and the task on it that drives the engine.

use std::future::{pending, poll_fn};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::{Pin, pin};
use std::sync::OnceLock;
use std::task::{Context, Poll};

use tine_shared::Moment;
use tine_shared::scoreboard::Feature;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{self, LocalSet, coop};
use tokio::time::{Instant, Sleep};

use crate::http::Http;
use crate::http::app::App;
use crate::http::tower::gateway::{Application, Gateway};
use crate::http::tower::worker::AsyncWorker;
use crate::http::tower::{blocking, mount};
use crate::process::tolerate_task_panics;
use crate::{Event, Intake, Phase, Reactor, Result, Worker};

static ENGINE_TASK: OnceLock<task::Id> = OnceLock::new();

/// A worker's runtime. The test kit drives one by itself.
#[derive(Debug)]
pub struct Runtime {
    // Before the runtime, so that its tasks are dropped first.
    local: LocalSet,
    runtime: tokio::runtime::Runtime,
    worker: AsyncWorker,
}

impl Runtime {
    /// It runs nothing yet.
    pub fn new(worker: Worker) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(worker.settings().threads)
            .on_thread_start(blocking::note_thread_start)
            .on_thread_stop(blocking::note_thread_stop)
            .build()?;
        Ok(Self {
            local: LocalSet::new(),
            worker: AsyncWorker::new(worker, runtime.handle().clone()),
            runtime,
        })
    }

    /// Runs `set_up`, and returns the context for its connections.
    pub fn set_up<F, A>(&self, set_up: impl FnOnce(AsyncWorker) -> F) -> Result<&'static App>
    where
        F: Future<Output = Result<A>>,
        A: Application,
    {
        Ok(self.local.block_on(&self.runtime, prepare(self.worker, set_up))?.1)
    }

    /// Calls `step` on the runtime, and then lets the tasks run for a millisecond.
    pub fn turn(&self, app: &'static App, step: &mut dyn FnMut()) {
        mount::serve_through(app);
        self.local.block_on(&self.runtime, async {
            task::unconstrained(async { step() }).await;
            self.worker.sleep(std::time::Duration::from_millis(1)).await;
        });
    }
}

async fn prepare<F, A>(
    worker: AsyncWorker,
    set_up: impl FnOnce(AsyncWorker) -> F,
) -> Result<(&'static Gateway<A>, &'static App)>
where
    F: Future<Output = Result<A>>,
    A: Application,
{
    let gateway = Gateway::new(worker, set_up(worker).await?);
    let app =
        App::for_service(*worker, gateway, mount::take_routers(), worker.routed_listeners()?)?;
    let app = Box::leak(Box::new(app));
    mount::serve_through(app);
    Ok((gateway, app))
}

/// Runs `set_up`, and serves its service until the worker has drained.
pub fn serve<F, A>(worker: Worker, set_up: impl FnOnce(AsyncWorker) -> F) -> Result<()>
where
    F: Future<Output = Result<A>>,
    A: Application,
{
    let Runtime { runtime, local, worker } = Runtime::new(worker)?;
    tolerate_task_panics(|| task::try_id().is_some_and(|id| ENGINE_TASK.get() != Some(&id)));
    let outcome = local.block_on(&runtime, async {
        let (gateway, app) = prepare(worker, set_up).await?;
        worker.readiness().await?;
        // A handler may ask for the task that it is in.
        task::spawn_local(run_engine(gateway, app)).await?
    });
    drop(local);
    // The tasks and the hooks outlast the engine, and need the runtime.
    worker.enter(Phase::Cleanup);
    std::thread::Builder::new()
        .name("runtime".into())
        .spawn(move || runtime.block_on(pending::<()>()))?;
    outcome
}

async fn run_engine<A: Application>(gateway: &'static Gateway<A>, app: &'static App) -> Result<()> {
    let _ = ENGINE_TASK.set(task::id());
    let worker = gateway.worker;
    let mut intake = worker.open_intake_for_reactor(&[Feature::Http2])?;
    let own_waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let mut reactor = Reactor::<Http>::in_task(&intake, app, Http::hooks(app), own_waker)?;
    let (events, sockets) = (watch(&intake)?, watch(&reactor)?);
    let mut alarm = Alarm { sleep: worker.sleep(Default::default()), due: None };
    let mut blocking_jobs = pin!(blocking::finish_jobs());

    poll_fn(|context| {
        // Both now, before the handlers use up the task's budget.
        let (has_events, has_io) = (has_fired(&events, context), has_fired(&sockets, context));
        while has_events && let Some(event) = intake.next_event() {
            match event {
                Event::Phase(Phase::Cleanup) => return Poll::Ready(cut(&mut reactor, &intake)),
                Event::Phase(phase) => worker.enter(phase),
                _ => {}
            }
            reactor.handle(event, &intake);
        }
        if has_io || reactor.deadline().is_some_and(|due| due <= Moment::now()) {
            reactor.turn(&intake)?;
        }
        // Without budget, each future would only ask to be polled again.
        reactor.turn_to_mail(coop::has_budget_remaining, &intake);

        if intake.is_exhausted() && reactor.is_empty() {
            gateway.drop_application();
            return blocking_jobs.as_mut().poll(context).map(Ok);
        }
        alarm.set(reactor.deadline(), context);
        Poll::Pending
    })
    .await
}

fn cut(reactor: &mut Reactor<Http>, intake: &Intake) -> Result<()> {
    let mut cut = reactor.cut();
    cut.requests = cut.requests.max(blocking::unfinished_jobs());
    intake.report_cut(cut);
    Ok(())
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
