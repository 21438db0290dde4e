//! A tour of tine. Run it with `cargo run --release --example demo`, open
//! <http://127.0.0.1:8080/live>, and send the master SIGHUP.

mod sessions;

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use serde_json::json;
use sessions::{Counter, Echo, Live, Ticker};
use tine::{Body, IntoResponse, Json, Request, Response, Router, Server, inline, streamed};

fn main() -> tine::Exit {
    Server::http_with(|_worker| Ok(routes()))
        .version(env!("CARGO_PKG_VERSION"))
        .record_metrics()
        .run()
}

/// Every route of the demo.
pub fn routes() -> Router {
    metrics::describe_counter!("demo_echoes_total", "Bodies that POST /echo has sent back.");
    metrics::counter!("demo_echoes_total").increment(0);
    Router::new()
        .get("/", inline(|_request| "Hello, World!"))
        .get("/pooled", |_request| "Hello, World!")
        .get("/whoami", inline(whoami))
        .post("/echo", echo)
        .get("/sleep", sleep)
        .post("/sleep", sleep)
        .post("/upload", streamed(u64::MAX, upload))
        .get("/bytes", bytes)
        .get("/panic", |_request| -> Response { panic!("as requested") })
        .get("/block", inline(sleep))
        .get("/metrics", inline(tine::metrics))
        .websocket("/ws", |_request| Counter::default())
        .websocket("/ws/echo", |_request| Echo)
        .sse("/events", Ticker::resuming)
        .get("/live", inline(|_request| Response::html(include_str!("live.html"))))
        .get(
            "/tine.js",
            inline(|_request| {
                tine::CLIENT_SCRIPT.into_response().header("content-type", "text/javascript")
            }),
        )
        .websocket("/live/ws", |_request| Live::default())
}

fn whoami(request: Request) -> impl IntoResponse {
    Json(json!({
        "pid": std::process::id(),
        "generation": request.worker().generation(),
        "listener": request.listener(),
        "client": request.peer().map(|peer| peer.ip()),
    }))
}

fn echo(request: Request) -> impl IntoResponse + use<> {
    metrics::counter!("demo_echoes_total").increment(1);
    request.body().clone()
}

fn sleep(request: Request) -> tine::Result<&'static str> {
    thread::sleep(Duration::from_millis(request.query("ms")?.unwrap_or(0)));
    Ok("slept")
}

fn upload(mut request: Request) -> io::Result<impl IntoResponse> {
    let (mut body, mut buffer) = (request.reader(), vec![0; 64 << 10]);
    let (mut bytes, mut checksum) = (0, crc32fast::Hasher::new());
    while let length @ 1.. = body.read(&mut buffer)? {
        bytes += length as u64;
        checksum.update(&buffer[..length]);
    }
    Ok(Json(json!({ "bytes": bytes, "crc32": checksum.finalize() })))
}

fn bytes(request: Request) -> tine::Result<Body> {
    Ok(Body::reader(io::repeat(b'x').take(request.query("n")?.unwrap_or(0))))
}

#[test]
fn the_event_stream_ticks_on_across_a_move() {
    let app = tine::test::App::new(routes());
    let mut events = app.try_events("/events", &[("last-event-id", "41")]).unwrap();
    for id in ["42", "43"] {
        app.advance(Duration::from_millis(100));
        events.text();
        assert_eq!(events.last_event_id(), Some(id));
        app.reload();
    }
}

#[test]
fn bodies_pass_both_ways() {
    let app = tine::test::App::new(routes());
    assert_eq!(app.post("/echo", "tea").body(), "tea");
    assert!(app.post("/upload", vec![0; 1 << 20]).body().contains("1048576"));
    assert_eq!(app.get("/bytes?n=200000").body().len(), 200_000);
}
