//! HTTP/1.1, the front of HTTP/2, the router, WebSocket and SSE, as state machines without I/O.
//!
//! [`Http`] is a [`Protocol`](tine_worker::Protocol) like any that an application could write.
//! Applications use all of this through the `tine` crate.

mod app;
mod body;
mod budget;
mod builtin;
mod forwarded;
mod h1;
pub mod h2;
mod handler;
mod head_copy;
mod refusal;
mod request;
mod response;
mod router;
pub mod rules;
mod service;
mod session;
mod stream;
mod tally;
mod upload;

pub use app::App;
pub use body::Body;
pub use budget::Account;
pub use builtin::{Admission, health_answer, metrics};
pub use forwarded::{FORWARDED_FOR, real_client};
pub use h1::Http;
pub use handler::{Handler, inline, serial, streamed};
pub use http::{Method, StatusCode};
pub use refusal::Refusal;
pub use request::Request;
pub use response::{IntoResponse, Json, Response};
pub use router::Router;
pub use service::{Outcome, Responding, Service};
pub use session::{
    CLOSE_PATIENCE, Client, Closed, Endpoint, Event, Handle, IntoSession, Message, Session,
    write_departure,
};
pub use stream::Stream;
pub use tally::Tally;
pub use upload::Upload;
