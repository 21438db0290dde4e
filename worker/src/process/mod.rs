//! The template and the worker as processes: forking, the lifecycle, and what a worker knows of itself.
//!
//! Nothing here knows of the intake or the engine.

pub(crate) mod lifecycle;
mod listing;
mod load;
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
pub use listing::Listing;
pub use meter::{ActiveRequest, Meter, Weight, count_broken_stream, report_stall};
pub use panics::{catch_handler, tolerate_task_panics};
pub use routes::RouteMeter;
pub use scope::TaskScope;
pub use template::{Engine, Errand, Hook, Release, Template};
pub use worker::Worker;
