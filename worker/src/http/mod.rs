//! HTTP as a [`Protocol`](crate::Protocol). Each module imports only those above it in this list, but for
//! the names of [`Http`] and [`App`](app::App), which every `Link` carries.
//!
//! - `syntax`, `response`, `rules`: what a head and a response are.
//! - `request`: all that is decided about a request, whatever its version.
//! - `router`, `stream`: tine's own handlers, and what a connection can become.
//! - `h1`, `h2`: framing.
//! - `tower`: a tower service as the handler.

pub mod app;
pub mod body;
mod connection;
mod h1;
#[cfg(feature = "tower")]
pub mod h2;
pub mod refusal;
pub mod request;
pub mod response;
pub mod router;
mod rules;
pub mod stream;
mod syntax;
#[cfg(feature = "tower")]
pub mod tower;

pub use connection::{Http, serve_http};
