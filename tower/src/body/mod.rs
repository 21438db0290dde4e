//! Bodies on their way to and from the application.

mod request;
mod response;

pub use request::set_body_limit;
pub(crate) use request::{BodyRules, Source, with_rules};
pub(crate) use response::{ending_event_stream, for_engine, of_unknown_length, poll_caught};
