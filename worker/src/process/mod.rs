//! The template and the worker as processes: forking, the lifecycle, and what a worker knows of itself.
//!
//! Nothing here knows of the intake or the engine.

pub(crate) mod lifecycle;
mod listing;
mod meter;
mod metrics;
mod panics;
mod recorded;
mod recorder;
mod routes;
mod scope;
mod series;
mod template;
pub(crate) mod worker;

pub use lifecycle::{Cut, Phase, StopToken};
pub(crate) use listing::Listing;
pub use meter::{ActiveRequest, Meter, Seat};
pub(crate) use meter::{SessionOrigin, Weight, report_stall};
pub use panics::catch_handler;
pub use recorder::install_recorder;
pub(crate) use routes::RouteMeter;
pub(crate) use scope::TaskScope;
pub use template::{Engine, Hook, Release, Role, Template};
pub use worker::{Worker, detached_worker};
#[cfg(feature = "tower")]
pub(crate) use {listing::polled_request_from_afar, panics::tolerate_task_panics};
