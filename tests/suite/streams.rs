//! WebSockets and event streams within one worker, and at a stop.

use std::thread;
use std::time::Instant;

use tine_tests::Signal::SIGTERM;
use tine_tests::{WebSocket, assert_contains, wait_until};

use crate::fixture;

const UPGRADE: &str = "Host: test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

#[test]
fn a_stop_says_goodbye_closes_with_1001_and_ends_event_streams_cleanly() {
    let mut server = fixture("").start("");
    let (mut socket, mut events) = (WebSocket::open(server.target, "/ws/tool"), server.connect());
    let head = events.ask("/events").head().unwrap();
    socket.send("work").text();
    server.begin_stop(SIGTERM);
    assert_eq!(socket.text(), "goodbye");
    server.site.write("go", "");
    assert_eq!((socket.text().as_str(), socket.close_code()), ("passed", 1001));
    events.body(head).unwrap();
    events.assert_closed();
    assert_eq!(server.exit_code(), 0);
    assert_contains(&server.site.read("events"), "closed 1001");
}

#[test]
fn closes_are_spread_over_close_spread() {
    let mut server = fixture("").start("--close-spread 2s");
    let sockets: Vec<_> = (0..40).map(|_| WebSocket::open(server.target, "/ws")).collect();
    let signalled = Instant::now();
    server.master.signal(SIGTERM);
    let await_close = |mut socket: WebSocket| {
        thread::spawn(move || (socket.close_code(), signalled.elapsed().as_millis()))
    };
    let closes: Vec<_> = sockets
        .into_iter()
        .map(await_close)
        .collect::<Vec<_>>()
        .into_iter()
        .map(|close| close.join().unwrap())
        .collect();
    // Load can only make a close later, so these are lower bounds.
    for (millis, at_least) in [(500, 27), (1000, 17), (1500, 7)] {
        assert!(
            closes.iter().filter(|&&(code, at)| code == 1001 && at >= millis).count() >= at_least,
            "{closes:?}"
        );
    }
    assert!(closes.iter().any(|(_, at)| *at < 1900), "{closes:?}");
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_subprotocol_is_agreed_on_and_last_event_id_resumes() {
    let server = fixture("").start("");
    let accept = server
        .connect()
        .send(format!(
            "GET /ws/tool HTTP/1.1\r\n{UPGRADE}Sec-WebSocket-Protocol: v3, v1, v2\r\n\r\n"
        ))
        .head()
        .unwrap();
    assert_eq!(accept.header("sec-websocket-protocol"), Some("v1"));
    assert_eq!(accept.header("sec-websocket-accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));

    let mut events = server.connect();
    let head = events
        .send("GET /events HTTP/1.1\r\nHost: test\r\nLast-Event-ID: 41\r\n\r\n")
        .head()
        .unwrap();
    assert_eq!(head.header("content-type"), Some("text/event-stream"));
    assert!(events.chunk().unwrap().starts_with(b"id: 42\ndata: "));
}

#[test]
fn an_event_stream_outlives_a_half_close_but_not_its_client() {
    let server = fixture("").start("--workers 1");
    let (old, mut events) = (server.workers(), server.connect());
    events.ask("/events").end_input().head().unwrap();
    server.reload();
    let from_new = format!("data: {}\n\n", server.await_workers(1, &old)[0].0);
    wait_until("an event of the new worker", || {
        events.chunk().unwrap().ends_with(from_new.as_bytes())
    });

    let mut quiet = server.connect();
    quiet.ask("/events/quiet").head().unwrap();
    drop((events, quiet));
    server.await_total("connections", 0);
}

#[test]
fn a_client_that_answers_pings_stays_and_one_that_does_not_is_dropped() {
    let server = fixture("").start("--ping-interval 500ms");
    let (mut alive, _dead) =
        (WebSocket::open(server.target, "/ws"), WebSocket::open(server.target, "/ws/tool"));
    for _ in 0..3 {
        assert!(alive.0.read().unwrap().is_ping());
        alive.0.flush().unwrap();
    }
    assert_eq!(alive.send("hi").counted().0, 1);
    wait_until("the dead peer's close", || server.site.read("events") == "closed 1006\n");
}

#[test]
fn a_panic_in_a_session_gets_1011_and_spares_the_worker() {
    let server = fixture("").start("--workers 1");
    let old = server.workers();
    assert_eq!(WebSocket::open(server.target, "/ws/tool").send("panic").close_code(), 1011);
    assert_eq!(server.workers(), old);
}
