//! The processes that run an application's code: the template, and the workers that it forks.
//!
//! Applications use all of this through the `tine` crate. Each module imports only those above it here:
//!
//! - `client_certificate`, `tls`, `hand_off`: a connection's keys, and its protocol's saved state.
//! - `process`, `cluster`, `store`: a worker, its lifecycle thread, and what it shares with the others.
//! - `intake`: where its connections come from.
//! - `engine`: the event loop, which drives a [`Protocol`] on each.
//! - `http`: that protocol for HTTP, with the router, sessions and tower.

// What serves only HTTP/2 or tower in the layers below them is unused without that feature.
#![cfg_attr(not(feature = "tower"), allow(dead_code))]

mod client_certificate;
mod cluster;
mod engine;
mod hand_off;
mod http;
mod intake;
mod process;
mod store;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
pub mod tls;

pub use client_certificate::ClientCertificate;
pub use cluster::{Missed, PublishError, Published, Serial, SerialError, Subscription};
pub use engine::{
    Adoptee, Completion, Link, Protocol, Reactor, Remote, SendError, Simulation, serve,
};
use engine::{Caller, DUPLEX_OUTPUT, HangUp, Lane, Ticket};
use hand_off::decode_whole;
pub use hand_off::{Save, State};
pub use intake::{Event, Give, HandOffError, Incoming, Intake, Listener};
pub use process::{
    ActiveRequest, Cut, Engine, Hook, Meter, Phase, Release, Role, Seat, StopToken, Template,
    Worker, catch_handler, detached_worker, install_recorder,
};
use process::{Listing, RouteMeter, TaskScope, Weight, report_stall};
pub use store::{Store, StoreError, StorePage, advance_store_clock, as_event_loop};
use tine_shared::{lock, spawn};

pub use self::http::app::App;
pub use self::http::body::Body;
#[cfg(feature = "fuzzing")]
pub use self::http::h2::front::check::check as check_http_2;
pub use self::http::refusal::Refusal;
pub use self::http::response::{IntoResponse, Json, Response};
pub use self::http::router::Router;
pub use self::http::router::handler::{Handler, inline, metrics, serial, streamed};
pub use self::http::router::request::Request;
pub use self::http::stream::session::{
    Client, Closed, Endpoint, Event as SseEvent, Handle, IntoSession, Message, Session,
};
#[cfg(feature = "tower")]
pub use self::http::tower;
pub use self::http::{Http, serve_http};

/// Any error. `?` converts to it from every error type, and from strings.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a handler, a hook or a set-up.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Blocks this thread until `poll` is ready.
fn wait_for<T>(poll: impl FnMut(&mut std::task::Context<'_>) -> std::task::Poll<T>) -> T {
    pollster::block_on(std::future::poll_fn(poll))
}
