//! The engine: one event loop that drives a [`Protocol`] on each connection.
//!
//! `connection` decides what one connection does next, without knowing of sockets. `reactor`
//! connects that to epoll, the clock, the pool and the hand-off queue.

mod adopting;
mod broadcast;
mod connection;
mod departures;
mod giving;
mod hooks;
mod in_task;
mod link;
mod mailbox;
mod pool;
mod protocol;
mod reactor;
mod simulation;
mod state;
mod transport;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Waker;

pub use adopting::Adoptee;
pub(crate) use adopting::Caller;
pub(crate) use connection::input::DUPLEX_OUTPUT;
pub(crate) use hooks::Hooks;
pub use link::Link;
pub use mailbox::{Completion, Remote, SendError};
pub(crate) use pool::{Lane, Ticket};
pub use protocol::Protocol;
pub use reactor::Reactor;
pub use simulation::Simulation;
pub(crate) use state::HangUp;

use crate::{ClientCertificate, Cut, Event, Intake, Phase, Result, Save, State, Worker};

/// Serves the protocol `P` until the worker has drained.
pub fn serve<P: Protocol>(worker: Worker, context: P::Context) -> Result<()> {
    let intake = Intake::new(worker, worker.prepare_intakes_for_reactors(None)?)?;
    run::<P>(intake, Box::leak(Box::new(context)), Hooks::none(), |_| ())
}

/// Runs one event loop on this thread, until it has drained. `between_turns` may have it woken.
pub(crate) fn run<P: Protocol>(
    mut intake: Intake,
    context: &'static P::Context,
    hooks: Hooks<P>,
    mut between_turns: impl FnMut(&Waker),
) -> Result<()> {
    let mut reactor = Reactor::<P>::new(&intake, context)?;
    reactor.engine.hooks = hooks;
    reactor.watch(&intake)?;
    let (waker, mut has_events) = (Waker::from(Arc::clone(&reactor.engine.mailbox)), true);
    while !has_events || reactor.take_events(&mut intake).is_continue() {
        between_turns(&waker);
        if intake.is_exhausted() && reactor.is_empty() {
            intake.report_cut(Cut::default());
            break;
        }
        has_events = reactor.wait_and_turn(&intake)?;
    }
    Ok(())
}

impl<P: Protocol> Reactor<P> {
    /// Acts on what the intake has. It breaks once the deadline has cut what was open.
    pub(crate) fn take_events(&mut self, intake: &mut Intake) -> ControlFlow<()> {
        while let Some(event) = intake.next_event() {
            if let Event::Phase(Phase::Cleanup) = event {
                intake.report_cut(self.cut());
                return ControlFlow::Break(());
            }
            self.handle(event, intake);
        }
        ControlFlow::Continue(())
    }
}
