//! The mio engine: one event loop that drives a [`Protocol`] on each connection.
//!
//! `connection` decides what one connection does next, without knowing of sockets. `reactor`
//! connects that to epoll, the clock, the pool and the hand-off queue.

mod buffer;
mod connection;
mod link;
mod mailbox;
mod moving;
mod pool;
mod protocol;
mod reactor;
mod saving;
mod simulation;
mod state;
mod subscribing;
mod transport;

pub use link::Link;
pub use mailbox::{Completion, Remote, SendError};
pub use protocol::Protocol;
pub use reactor::{Adoptee, Reactor};
pub use simulation::Simulation;
pub use state::{Save, State};

use crate::{Event, Phase, Result, Worker};

/// The most events taken from the intake in one turn, so that open connections are not starved.
const INTAKE_BUDGET: usize = 64;

/// Serves the protocol `P` until the worker has drained.
pub fn serve<P: Protocol>(worker: Worker, context: P::Context) -> Result<()> {
    let mut intake = worker.open_intake()?;
    let mut reactor = Reactor::<P>::new(&intake, Box::leak(Box::new(context)))?;
    reactor.watch(&intake)?;
    let mut has_events = true;
    loop {
        for _ in 0..if has_events { INTAKE_BUDGET } else { 0 } {
            match intake.next_event() {
                Some(Event::Connection(incoming)) => reactor.admit(incoming, &intake),
                Some(Event::Phase(Phase::Cleanup)) => {
                    let (requests, connections) = reactor.cut();
                    intake.report_cut(requests, connections);
                    return Ok(());
                }
                Some(Event::Phase(phase)) => reactor.enter(phase, &intake),
                Some(Event::Broadcast) => reactor.broadcast(&intake),
                Some(Event::Sample) => intake.submit_samples(&reactor.sample()),
                Some(Event::Trial(records)) => intake.submit_trial(reactor.try_all(&records)),
                None => {
                    has_events = false;
                    break;
                }
            }
        }
        if intake.is_exhausted() && reactor.is_empty() {
            return Ok(());
        }
        has_events |= reactor.turn(&intake, !has_events)?;
    }
}
