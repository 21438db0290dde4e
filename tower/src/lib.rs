//! A tower service as a handler of tine's engine, on one single-threaded tokio runtime per worker.
//!
//! The engine owns every socket, and parses HTTP/1.1. hyper has two jobs, both behind a pipe in
//! memory: upgrades and HTTP/2. Applications use all of this through the `tine` crate.

mod blocking;
mod body;
mod grpc;
mod health;
mod http1;
mod http2;
mod looping;
mod mount;
mod pipe;
mod routes;
mod runtime;
mod service;
mod stream_end;
mod upgrade;
mod worker;

pub use body::set_body_limit;
pub use looping::{Open, Received, Socket};
pub use mount::ClientExt;
pub use runtime::{Runtime, serve};
pub use service::Application;
pub use worker::{AsyncWorker, SerialExt};

/// Polls a handler's future, and turns its panic into an error.
fn catch_future<T>(
    mut future: std::pin::Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = tine_worker::Result<T>> {
    std::future::poll_fn(move |context| {
        tine_worker::catch_handler(|| future.as_mut().poll(context))?.map(Ok)
    })
}
