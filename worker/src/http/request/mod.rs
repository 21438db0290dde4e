//! A request's life above the versions of HTTP. Each rule stands here once, and `h1` and `h2` only frame.

pub mod admission;
pub mod budget;
pub mod call;
pub mod date;
mod forwarded;
pub mod grpc;
pub mod outbound;
pub mod resume;
pub mod service;
pub mod tally;
pub mod upload;
