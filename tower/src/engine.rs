//! The engine's own loop: the intake, the embedded reactor, and the hand-off queue.

use std::future::{pending, poll_fn};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tine_http::{App, Http, Idle};
use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;
use tine_worker::{Event, HandOffError, Incoming, Intake, Phase, Reactor, Result, Worker};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::LocalSet;

use crate::hub::{Departure, Hub};
use crate::respond::{self, Application};
use crate::{AsyncWorker, connection, sessions};

/// Runs `set_up`, and serves its service until the worker has drained.
pub fn serve<F, A>(worker: Worker, set_up: impl FnOnce(AsyncWorker) -> F) -> Result<()>
where
    F: Future<Output = Result<A>>,
    A: Application,
{
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(worker.settings().threads)
        .build()?;
    let worker = AsyncWorker::new(worker, runtime.handle().clone());
    let outcome = LocalSet::new().block_on(&runtime, async {
        let call = respond::erase(set_up(worker).await?);
        let app = Box::leak(Box::new(App::new(*worker, sessions::take_mounted())?));
        let intake = worker.open_intake()?;
        let (reactor, hub) = (Reactor::new(&intake, app)?, Hub::new(worker, intake.meter(), call));
        Engine { intake, reactor, hub, retry_at: None }.run().await
    });
    // The tasks and the hooks outlast the engine, and need the runtime.
    worker.enter(Phase::Cleanup);
    std::thread::Builder::new()
        .name("runtime".into())
        .spawn(move || runtime.block_on(pending::<()>()))?;
    outcome
}

struct Engine {
    intake: Intake,
    reactor: Reactor<Http>,
    hub: &'static Hub,
    /// When to try the hand-off queue again.
    retry_at: Option<Moment>,
}

impl Engine {
    async fn run(&mut self) -> Result<()> {
        let (intake, reactor) = (watch(&self.intake)?, watch(&self.reactor)?);
        let mut has_events = true;
        loop {
            while has_events && let Some(event) = self.intake.next_event() {
                match event {
                    Event::Phase(Phase::Cleanup) => return self.cut(),
                    event => self.on_event(event),
                }
            }
            for (adoptee, takeover) in self.hub.takeovers.take() {
                self.reactor.adopt(
                    adoptee,
                    |link| Http::take_over(&takeover.head, takeover.headers, link),
                    &self.intake,
                );
            }
            if !self.reactor.is_empty() {
                self.reactor.turn(&self.intake)?;
            }
            let has_woken = self.hand_off();
            if self.intake.is_exhausted()
                && self.reactor.is_empty()
                && self.hub.connections.borrow().is_empty()
            {
                return Ok(());
            }

            let deadline = self.reactor.deadline().into_iter().chain(self.retry_at).min();
            let delay = deadline.map(|deadline| deadline - Moment::now());
            if has_woken || delay == Some(Duration::ZERO) {
                tokio::task::yield_now().await;
                has_events = poll_fn(|context| Poll::Ready(has_fired(&intake, context))).await;
                continue;
            }
            let (mut bell, mut alarm) =
                (pin!(self.hub.bell.notified()), pin!(delay.map(tokio::time::sleep)));
            has_events = poll_fn(|context| {
                let has_events = has_fired(&intake, context);
                let has_rung =
                    alarm.as_mut().as_pin_mut().is_some_and(|alarm| alarm.poll(context).is_ready());
                let is_due = has_fired(&reactor, context)
                    | bell.as_mut().poll(context).is_ready()
                    | has_rung;
                if has_events || is_due { Poll::Ready(has_events) } else { Poll::Pending }
            })
            .await;
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Connection(incoming) if incoming.record.is_none() => {
                connection::spawn(self.hub, incoming)
            }
            Event::Connection(incoming)
                if incoming.record.as_deref().and_then(Idle::from_record).is_some() =>
            {
                self.hub.meter.count_hand_off(HandOff::Moved);
                connection::spawn(self.hub, incoming);
            }
            Event::Phase(phase) => {
                self.hub.phase.set(phase);
                self.hub.is_moving.set(phase == Phase::Retire);
                self.hub.worker.enter(phase);
                self.reactor.handle(event, &self.intake);
                self.hub.connections.borrow().iter().for_each(|(_, flow)| flow.wake());
            }
            // All else concerns sessions.
            event => self.reactor.handle(event, &self.intake),
        }
    }

    /// Sends the connections that have left their tasks, and calls up more. Returns whether it did.
    fn hand_off(&mut self) -> bool {
        if self.retry_at.take_if(|retry_at| *retry_at <= Moment::now()).is_some() {
            self.hub.is_moving.set(self.hub.phase.get() == Phase::Retire);
        }
        let mut departures = self.hub.departures.take();
        while !departures.is_empty() {
            let batch = departures.split_off(departures.len().saturating_sub(Intake::BATCH));
            let (records, sockets): (Vec<_>, Vec<_>) = batch
                .iter()
                .map(|departure| (departure.record.clone(), departure.socket.as_fd()))
                .unzip();
            let Err(error) = self.intake.hand_off(&records, &sockets) else { continue };
            let is_full = error == HandOffError::Full;
            self.hub.is_moving.set(false);
            self.retry_at = is_full.then(|| Moment::now() + Intake::RETRY);
            for Departure { socket, record, seat } in batch {
                self.hub.meter.count_hand_off(if is_full {
                    HandOff::Delayed
                } else {
                    HandOff::Stayed
                });
                connection::spawn(self.hub, Incoming::from_record(socket, record, seat));
            }
        }
        let mut waiting = self.hub.waiting.borrow_mut();
        let count = waiting.len().min(self.hub.departure_room());
        for flow in waiting.drain(..count) {
            flow.lock().awaits_room = false;
            flow.wake();
        }
        count > 0
    }

    /// Dropping the connections' tasks, which follows, closes their sockets.
    fn cut(&mut self) -> Result<()> {
        let (mut cut, connections) = (self.reactor.cut(), self.hub.connections.borrow());
        let in_use = connections.iter().filter(|(_, flow)| flow.lock().is_in_use());
        cut.connections += in_use.count() as u64;
        if self.hub.phase.get() == Phase::Retire {
            let uncounted = connections.iter().filter(|(_, flow)| !flow.lock().is_counted);
            uncounted.for_each(|_| self.hub.meter.count_hand_off(HandOff::Unmovable));
        }
        self.intake.report_cut(cut);
        Ok(())
    }
}

fn watch(source: impl AsFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // It is deprecated for a descriptor that could be closed while it is registered. This copy cannot.
    #[allow(deprecated)]
    AsyncFd::with_interest(source.as_fd().try_clone_to_owned()?, Interest::READABLE)
}

/// Whether a descriptor has become readable since the last call.
fn has_fired(descriptor: &AsyncFd<OwnedFd>, context: &mut Context<'_>) -> bool {
    descriptor.poll_read_ready(context).map_ok(|mut ready| ready.clear_ready()).is_ready()
}
