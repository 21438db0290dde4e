//! axum's own WebSockets, event streams and tunnels. They cannot move, and end with their worker.

use std::io::Read;
use std::time::{Duration, Instant};

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Reply, Server, WebSocket, assert_contains, wait_until};

use crate::chromium::Chromium;
use crate::fixture;
use crate::http2::peer::Peer;

fn listen(server: &Server, query: &str) -> (Connection, Reply) {
    let mut client = server.connect();
    let head = client.ask(&format!("/events/own?{query}")).head().unwrap();
    (client, head)
}

/// Reads on to the close, which is then answered.
fn code_after_messages(socket: &mut WebSocket) -> u16 {
    loop {
        if let tungstenite::Message::Close(frame) = socket.0.read().unwrap() {
            let _ = socket.0.flush();
            return frame.unwrap().code.into();
        }
    }
}

#[test]
fn at_a_stop_a_quiet_websocket_is_closed_after_stream_grace() {
    let mut server = fixture("").start("--drain-timeout 10m --stream-grace 500ms");
    let mut socket = WebSocket::open(server.address, "/ws/own");
    let began = Instant::now();
    server.begin_stop(SIGTERM);
    assert_eq!(socket.send("still here").text(), "still here");
    assert_eq!(code_after_messages(&mut socket), 1001);
    assert!(began.elapsed() >= Duration::from_millis(500));
    drop(socket);
    assert_eq!(server.exit_code(), 0);
    assert_contains(&server.site.read("events"), "closed Some(1001)");
}

#[test]
fn at_a_stop_an_event_stream_has_the_whole_drain_and_then_is_broken_off_and_counted() {
    let mut server = fixture("").start("--drain-timeout 5s --stream-grace 100ms");
    let (mut finite, mut peer) = (server.connect(), Peer::open(&server));
    let head = finite.ask("/events/finite").head().unwrap();
    let streams = ["", "comments"].map(|query| listen(&server, query));
    peer.ask(1, "/events/own");
    peer.next_of(1);
    // Its close shows that `stream-grace` has passed.
    let mut socket = WebSocket::open(server.address, "/ws/own");
    server.begin_stop(SIGTERM);
    assert_eq!(code_after_messages(&mut socket), 1001);
    server.site.write("go", "");
    assert_eq!(finite.body(head).unwrap().text(), "data: part\n\n".repeat(2));

    for (mut client, head) in streams {
        assert!(client.body(head).is_err());
    }
    let mut frames = std::iter::from_fn(|| peer.read().ok());
    assert!(frames.any(|frame| (frame.kind, frame.stream) == (crate::http2::peer::RST_STREAM, 1)));
    assert_eq!(server.exit_code(), 0);
    let log = server.log();
    assert_contains(log.lines().last().unwrap(), "broke off 3 streams");
    assert!(!log.contains("ERROR"), "{log}");
}

/// The browser has been sent to `/events/page`.
fn assert_event_source_comes_back(server: &Server) {
    for opened in 1..=2 {
        wait_until("the stream to open", || {
            server.log().matches("the stream is open").count() == opened
        });
        server.reload();
    }
    assert_contains(&server.log(), "broke off 1 stream");
}

#[test]
#[ignore = "needs chromium"]
fn chromium_comes_back_after_a_stream_that_is_broken_off() {
    for is_http_2 in [false, true] {
        let site = fixture("");
        is_http_2.then(|| site.certify());
        let (server, mut chromium) = (site.start("--retire-timeout 1s"), Chromium::start(&site));
        let _tab = chromium.open(&server.url("/events/page"));
        assert_event_source_comes_back(&server);
    }
}

#[test]
fn busy_ones_end_just_before_the_deadline_of_a_stop_or_a_retirement() {
    for code in [1001, 1012] {
        let mut server = fixture("")
            .start("--workers 1 --drain-timeout 4s --retire-timeout 4s --stream-grace 2s");
        let (old, mut socket) =
            (server.workers(), WebSocket::open(server.address, "/ws/own/flood"));
        let ((mut client, head), began) = (listen(&server, "busy"), Instant::now());
        if code == 1001 {
            server.begin_stop(SIGTERM)
        } else {
            drop(server.reload())
        }
        assert_eq!(code_after_messages(&mut socket), code);
        assert!(began.elapsed() >= Duration::from_secs(3));
        drop(socket);
        assert!(client.body(head).is_err());
        if code == 1012 {
            server.await_workers(1, &old);
            server.begin_stop(SIGTERM);
        }
        drop(client);
        assert_eq!(server.exit_code(), 0);
    }
}

#[test]
fn the_oldest_make_way_when_a_reload_needs_the_room() {
    let server = fixture("").start("--workers 1 --retire-timeout 10m");
    let mut sockets = Vec::new();
    for _ in 0..5 {
        sockets.push(WebSocket::open(server.address, "/ws/own"));
        server.reload();
    }
    assert_eq!(code_after_messages(&mut sockets[0]), 1012);
    assert_eq!(sockets[4].send("the newest stays").text(), "the newest stays");
}

#[test]
fn a_client_that_leaves_or_stops_reading_holds_up_nothing() {
    let mut server =
        fixture("").start("--drain-timeout 10m --body-timeout 10m --stream-grace 100ms");
    // Its handler never reads.
    drop(WebSocket::open(server.address, "/ws/native"));
    let _stalled = WebSocket::open(server.address, "/ws/own/flood");
    wait_until("the first to be closed", || {
        server.per_worker("connections").iter().sum::<u64>() == 1
    });
    assert_eq!(server.stop(), 0);
}

#[test]
fn connect_opens_a_tunnel_with_back_pressure_and_half_close() {
    let server = fixture("").start("");
    let mut client = server.connect();
    let head = client.send("CONNECT /tunnel HTTP/1.1\r\nHost: a:1\r\n\r\nearly").head().unwrap();
    assert_eq!((head.status, head.header("content-length")), (200, None));
    let mut sender =
        Connection(std::io::BufReader::new(client.0.get_ref().try_clone().unwrap().into()));
    let sending = std::thread::spawn(move || _ = sender.send(vec![b'x'; 8 << 20]).end_input());
    let mut echo = Vec::new();
    client.0.read_to_end(&mut echo).unwrap();
    assert!(echo.starts_with(b"earlyx") && echo.len() == 5 + (8 << 20));
    sending.join().unwrap();
}
