//! Plain axum on one thread, with the paths of `axum_demo`, so that routing costs the same.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{any, get};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

/// Only `/` is asked for, so what these answer does not matter.
const OTHER_PATHS: &str = "/pooled /whoami /echo /sleep /upload /bytes /panic /block /metrics \
    /live /ws /ws/echo /events /live/ws /echo.Echo/{*rest} /grpc.health.v1.Health/{*rest} \
    /grpc.reflection.v1.ServerReflection/{*rest} /grpc.reflection.v1alpha.ServerReflection/{*rest}";

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let mut router = Router::new().route("/", get(async || "Hello, World!"));
    for path in OTHER_PATHS.split_whitespace() {
        router = router.route(path, any(StatusCode::NO_CONTENT));
    }
    let listener = TcpListener::bind(peers::address()).await?.tap_io(|stream| {
        if let Err(error) = stream.set_nodelay(true) {
            eprintln!("cannot set TCP_NODELAY: {error}");
        }
    });
    // This prepares the routes once, and not for each connection.
    axum::serve(listener, router.into_make_service()).await
}
