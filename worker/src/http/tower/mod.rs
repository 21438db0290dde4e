//! A tower service as the handler, on a worker's event loops and beside its tokio runtime.

mod blocking;
mod blueprint;
mod gateway;
mod grpc_health;
mod health;
mod leftovers;
mod looping;
mod loops;
mod mount;
mod placement;
mod request_body;
mod response_body;
mod routes;
mod runtime;
mod serving;
mod upgrade;
mod worker;

pub use gateway::Application;
pub use looping::{Open, Received, Socket};
pub use mount::ClientExt;
pub use request_body::set_body_limit;
pub use runtime::Runtime;
pub use serving::{MainOutput, run_main, run_service, serve};
pub use worker::{AsyncWorker, SerialExt};

/// Polls a handler's future, and turns its panic into an error.
fn catch_future<T>(
    mut future: std::pin::Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = crate::Result<T>> {
    std::future::poll_fn(move |context| {
        crate::catch_handler(|| future.as_mut().poll(context))?.map(Ok)
    })
}
