//! The demo's HTTP routes, as axum handlers, and its sessions.

#[path = "../../demo/sessions.rs"]
mod sessions;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use sessions::{Counter, Echo, Live, Ticker};
use tine::Listener;
use tine::tower::AsyncWorker;

/// Every HTTP route of the demo.
pub fn routes(worker: AsyncWorker) -> Router {
    metrics::describe_counter!("demo_echoes_total", "Bodies that POST /echo has sent back.");
    metrics::counter!("demo_echoes_total").increment(0);
    let sessions = tine::Router::new()
        .websocket("/ws", |_request| Counter::default())
        .websocket("/ws/echo", |_request| Echo)
        .sse("/events", Ticker::resuming)
        .websocket("/live/ws", |_request| Live::default());
    Router::new()
        .route("/", get(async || "Hello, World!"))
        .route("/pooled", get(pooled))
        .route("/whoami", get(whoami))
        // `max-body` applies, so axum's own lower limit is not needed.
        .route("/echo", post(echo).layer(DefaultBodyLimit::disable()))
        .route("/sleep", get(sleep).post(sleep))
        .route("/upload", post(upload))
        .route("/bytes", get(bytes))
        .route("/panic", get(panic))
        .route("/block", get(block))
        .route("/metrics", get(metrics))
        .route("/tine.js", get(([("content-type", "text/javascript")], tine::CLIENT_SCRIPT)))
        .route("/live", get(Html(include_str!("../../demo/live.html"))))
        .merge(worker.mount(sessions))
        .with_state(worker)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amount {
    ms: u64,
    n: u64,
}

async fn pooled() -> Result<&'static str, StatusCode> {
    tokio::task::spawn_blocking(|| "Hello, World!")
        .await
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn whoami(
    State(worker): State<AsyncWorker>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    listener: Option<Extension<Listener>>,
) -> Json<Value> {
    Json(json!({
        "pid": std::process::id(),
        "generation": worker.generation(),
        "listener": listener.map(|listener| listener.name()),
        // That of a client on a unix socket is 0.0.0.0.
        "client": Some(client.ip()).filter(|ip| !ip.is_unspecified()),
    }))
}

async fn echo(body: Bytes) -> Bytes {
    metrics::counter!("demo_echoes_total").increment(1);
    body
}

async fn sleep(Query(amount): Query<Amount>) -> &'static str {
    tokio::time::sleep(Duration::from_millis(amount.ms)).await;
    "slept"
}

async fn block(Query(amount): Query<Amount>) -> &'static str {
    std::thread::sleep(Duration::from_millis(amount.ms));
    "slept"
}

async fn panic() -> &'static str {
    panic!("as requested")
}

async fn upload(request: Request) -> Result<Json<Value>, StatusCode> {
    tine::tower::set_body_limit(&request, u64::MAX);
    let (mut body, mut bytes, mut checksum) =
        (request.into_body().into_data_stream(), 0, crc32fast::Hasher::new());
    while let Some(piece) = body.next().await {
        let piece = piece.map_err(|_| StatusCode::BAD_REQUEST)?;
        bytes += piece.len() as u64;
        checksum.update(&piece);
    }
    Ok(Json(json!({ "bytes": bytes, "crc32": checksum.finalize() })))
}

async fn bytes(Query(Amount { n, .. }): Query<Amount>) -> Body {
    static PIECE: [u8; 16 << 10] = [b'x'; 16 << 10];
    let piece =
        move |sent: u64| Ok::<_, Infallible>(&PIECE[..(n - sent).min(PIECE.len() as u64) as usize]);
    Body::from_stream(stream::iter((0..n).step_by(PIECE.len()).map(piece)))
}

async fn metrics(State(worker): State<AsyncWorker>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], worker.metrics())
}
