//! The tower engine: any tower service, on hyper and one single-threaded tokio runtime per worker.
//!
//! It gets its connections through the same public seam as any engine. Sessions are served by an
//! embedded [`Reactor`](tine_worker::Reactor), so they are the same code on both engines.
//! Applications use all of this through the `tine` crate.

mod connection;
mod engine;
mod flow;
mod grpc_health;
mod hub;
mod inbound;
mod io;
mod outbound;
mod overtaking;
mod peer;
mod respond;
mod sessions;
mod stream;
mod supervise;
mod worker;

pub use engine::serve;
pub use inbound::set_body_limit;
pub use respond::Application;
pub use sessions::ClientExt;
pub use worker::{AsyncWorker, SerialExt};

/// Polls a handler's future, and turns its panic into an error.
fn catch_future<T>(
    mut future: std::pin::Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = tine_worker::Result<T>> {
    std::future::poll_fn(move |context| {
        tine_worker::catch_handler(|| future.as_mut().poll(context))?.map(Ok)
    })
}
