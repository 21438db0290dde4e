//! The processes that run an application's code: the template, and the workers that it forks.
//!
//! A worker is a lifecycle thread, which obeys the master, and an engine, which serves the
//! connections of its [`Intake`]. The default engine drives a [`Protocol`] on mio. Applications
//! use all of this through the `tine` crate.

mod cluster;
#[cfg(feature = "tls")]
mod crypto_provider;
mod engine;
mod intake;
mod process;

pub use cluster::{Missed, PublishError, Published, Serial, SerialError, Subscription};
#[cfg(feature = "tls")]
pub use engine::transport::tls;
pub use engine::{
    Adoptee, Caller, ClientCertificate, Completion, DUPLEX_OUTPUT, HangUp, Lane, Link, Protocol,
    Reactor, Remote, Save, SendError, Simulation, State, Ticket, decode_whole, serve,
};
pub use intake::{Event, HandOffError, Incoming, Intake, Listener, Seat, Seats};
pub use process::{
    ActiveRequest, Cut, Engine, Errand, Hook, Listing, Meter, Phase, Release, RouteMeter,
    StopToken, TaskScope, Template, Weight, Worker, catch_handler, count_broken_stream,
    report_stall, tolerate_task_panics,
};

/// Any error. `?` converts to it from every error type, and from strings.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a handler, a hook or a set-up.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Locks a mutex whose content stays valid even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
