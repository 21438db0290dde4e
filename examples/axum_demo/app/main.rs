//! The demo as an axum application, with gRPC on the same port. Run it with
//! `cargo run --release --features tower --example axum_demo`.

mod grpc;
mod routes;

fn main() -> tine::Exit {
    tine::Server::tower(
        |worker| async move { Ok(routes::routes(worker).merge(grpc::routes().await?)) },
    )
    .version(env!("CARGO_PKG_VERSION"))
    .record_metrics()
    .run()
}
