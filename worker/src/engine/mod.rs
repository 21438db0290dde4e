//! The engine: one event loop that drives a [`Protocol`] on each connection.
//!
//! `connection` decides what one connection does next, without knowing of sockets. `reactor`
//! connects that to epoll, the clock, the pool and the hand-off queue.

mod adopting;
mod broadcast;
mod connection;
mod departures;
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

use crate::{ClientCertificate, Event, Phase, Result, Save, State, Worker};

/// Serves the protocol `P` until the worker has drained.
pub fn serve<P: Protocol>(worker: Worker, context: P::Context) -> Result<()> {
    serve_with::<P>(worker, context, Hooks::none())
}

pub(crate) fn serve_with<P: Protocol>(
    worker: Worker,
    context: P::Context,
    hooks: Hooks<P>,
) -> Result<()> {
    let mut intake = worker.open_intake_for_reactor(&[])?;
    let mut reactor = Reactor::<P>::new(&intake, Box::leak(Box::new(context)))?;
    reactor.engine.hooks = hooks;
    reactor.watch(&intake)?;
    let mut has_events = true;
    loop {
        while has_events && let Some(event) = intake.next_event() {
            if let Event::Phase(Phase::Cleanup) = event {
                intake.report_cut(reactor.cut());
                return Ok(());
            }
            reactor.handle(event, &intake);
        }
        if intake.is_exhausted() && reactor.is_empty() {
            return Ok(());
        }
        has_events = reactor.wait_and_turn(&intake)?;
    }
}
