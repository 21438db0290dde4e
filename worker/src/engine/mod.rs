//! The engine: one event loop that drives a [`Protocol`] on each connection.
//!
//! `connection` decides what one connection does next, without knowing of sockets. `reactor`
//! connects that to epoll, the clock, the pool and the hand-off queue.

mod adopting;
mod broadcast;
mod connection;
mod hand_off;
mod in_task;
mod link;
mod mailbox;
mod pool;
mod protocol;
mod reactor;
mod simulation;
mod state;
pub(crate) mod transport;

pub use adopting::{Adoptee, Caller};
pub use connection::input::DUPLEX_OUTPUT;
pub use hand_off::state::{Save, State, decode_whole};
pub use link::Link;
pub use mailbox::{Completion, Remote, SendError};
pub use pool::{Lane, Ticket};
pub use protocol::Protocol;
pub use reactor::Reactor;
pub use simulation::Simulation;
pub use state::HangUp;
pub use transport::ClientCertificate;

use crate::{Event, Phase, Result, Worker};

/// Serves the protocol `P` until the worker has drained.
pub fn serve<P: Protocol>(worker: Worker, context: P::Context) -> Result<()> {
    let mut intake = worker.open_intake_for_reactor(&[])?;
    let mut reactor = Reactor::<P>::new(&intake, Box::leak(Box::new(context)))?;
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
