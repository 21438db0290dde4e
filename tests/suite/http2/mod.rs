//! HTTP/2 with a tower service. This file has its stops, timeouts and limits.

mod admission;
mod alike;
mod calls;
mod canary;
mod clients;
mod floods;
mod memory;
mod moving;
pub mod peer;
mod restarts;
mod rules;
mod sessions;
mod soak;

use std::time::{Duration, Instant};

use peer::*;
use tine_tests::Signal::SIGTERM;
use tine_tests::{assert_contains, wait_until};

use crate::fixture;

/// Longer than the harness waits, so a test fails if it takes until a deadline.
const NO_DEADLINE: &str = "--drain-timeout 10m --header-timeout 10m --keep-alive 10m";

#[test]
fn a_request_that_crosses_the_first_goaway_is_served() {
    let mut server = fixture("").start(NO_DEADLINE);
    let mut peer = Peer::open(&server);
    peer.ask(1, "/gated");
    server.await_total("active_requests", 1);
    server.master.signal(SIGTERM);
    assert_eq!(peer.await_goaway(), u32::MAX >> 1);
    let ping = peer.await_frame(PING);
    assert_eq!(peer.get(3, "/"), "Hello, World!");
    peer.send(PING, ACK, 0, &ping);
    assert_eq!(peer.await_goaway(), 3);
    server.site.write("go", "");
    assert_eq!(peer.await_frame(DATA), b"passed");
    peer.connection.assert_closed();
    drop(peer);
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_request_right_behind_the_answer_to_the_ping_is_served() {
    let server = fixture("").start(&format!("--idle-grace 10m {NO_DEADLINE}"));
    let mut peer = Peer::open(&server);
    peer.get(1, "/");
    server.master.signal(SIGTERM);
    peer.await_goaway();
    let ping = peer.await_frame(PING);
    peer.connection.send([frame(PING, ACK, 0, &ping), request(3, "/gated")].concat());
    assert_eq!(peer.await_goaway(), 3);
    server.site.write("go", "");
    assert_eq!(peer.await_frame(DATA), b"passed");
}

#[test]
fn a_new_connection_gets_no_goaway_before_its_first_request() {
    for flags in ["--keep-alive 0", "--max-connection-age 1ms", "--idle-grace 10m"] {
        let server = fixture("").start(&format!("{flags} --workers 1 --header-timeout 10m"));
        let (mut peer, mut other) = (Peer::open(&server), Peer::open(&server));
        other.ask(1, "/");
        if flags.contains("idle-grace") {
            server.master.signal(SIGTERM);
        }
        other.await_goaway();
        peer.ping();
        peer.ask(1, "/");
        peer.await_goaway();
        assert_eq!(peer.body(1).unwrap(), "Hello, World!");
    }
}

#[test]
fn a_stream_beyond_max_streams_is_refused_and_many_are_allowed_by_default() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    (0..1000).for_each(|number| peer.ask(2 * number + 1, "/hang"));
    assert_eq!(peer.get(2001, "/"), "Hello, World!");
    drop(peer);
    server.await_total("active_requests", 0);

    // The limit is the connection's, whichever workers have its streams.
    let server = fixture("").start("--max-streams 2");
    let mut peer = Peer::open(&server);
    for stream in [1, 3] {
        peer.ask(stream, "/hang");
        peer.ping();
        server.reload();
    }
    peer.ask(5, "/");
    assert_eq!(peer.body(5), Err(7));
    peer.send(RST_STREAM, 0, 1, &[0; 4]);
    assert_eq!(peer.get(7, "/"), "Hello, World!");
}

#[test]
fn calls_that_end_with_internal_roll_a_release_back_and_not_found_does_not() {
    let server = fixture("").start("--probation 1s");
    let (mut peer, mut streams) = (Peer::open(&server), (1..).step_by(2));
    for (status, succeeds) in [(5, true), (13, false)] {
        server.site.deploy(&format!("grpc-status={status}"));
        std::thread::scope(|scope| {
            let reload = scope.spawn(|| server.try_reload());
            wait_until("the reload", || {
                let stream = streams.next().unwrap();
                peer.call(stream, "/status");
                peer.body(stream).is_ok() && reload.is_finished()
            });
            assert_eq!(reload.join().unwrap().is_ok(), succeeds);
        });
    }
}

#[test]
fn the_vanished_peer_of_a_quiet_stream_is_found_by_a_ping() {
    let server = fixture("").start(&format!("--ping-interval 1s {NO_DEADLINE}"));
    let [mut alive, mut vanished] = [(); 2].map(|()| Peer::open(&server));
    alive.ask(1, "/hang");
    vanished.ask(1, "/hang");
    for _ in 0..3 {
        let ping = alive.await_frame(PING);
        alive.send(PING, ACK, 0, &ping);
    }
    server.await_total("active_requests", 1);
    assert_eq!(alive.get(3, "/"), "Hello, World!");
}

#[test]
fn the_preface_is_refused_after_a_request_of_http_1() {
    let server = fixture("").start("");
    let mut client = server.connect();
    assert_eq!(client.get("/").status, 200);
    assert_eq!(client.send(PREFACE).reply().unwrap().status, 505);
}

#[test]
fn no_silent_peer_holds_up_a_stop() {
    let mut server = fixture("").start(NO_DEADLINE);
    let (mut halfway, mut unsettled) = (server.connect(), server.connect());
    halfway.send(&PREFACE[..16]);
    unsettled.send(PREFACE);
    let [_idle, mut used, mut listening] = [(); 3].map(|()| Peer::open(&server));
    used.ask(1, "/");
    used.await_frame(DATA);
    listening.ask(1, "/events");
    listening.await_frame(DATA);
    // The session counts as one.
    server.await_total("connections", 6);
    assert_eq!(server.stop(), 0);
    used.await_goaway();
}

/// Until it answers the ping, it may still be reading what came before.
#[test]
fn a_peer_that_stirs_after_goaway_but_ignores_the_ping_has_until_the_deadline() {
    let mut server = fixture("").start("--idle-grace 2s --drain-timeout 3s");
    let mut peer = Peer::open(&server);
    peer.ask(1, "/");
    peer.await_frame(DATA);
    server.master.signal(SIGTERM);
    peer.await_goaway();
    peer.ask(3, "/");
    assert_eq!(peer.await_frame(DATA), b"Hello, World!");
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_client_that_keeps_its_window_shut_is_cut_unless_it_speaks_grpc() {
    let server = fixture("").start(&format!("--body-timeout 1s {NO_DEADLINE}"));
    let mut grpc = Peer::open(&server);
    grpc.call(1, "/large");
    grpc.await_data(FIRST_WINDOW);

    let began = Instant::now();
    let [mut whole, mut streamed, mut never_open] = [(); 3].map(|()| Peer::open(&server));
    whole.ask(1, "/large");
    streamed.ask(1, "/bytes?n=100000000000");
    // The setting INITIAL_WINDOW_SIZE, as 0.
    never_open.send(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]);
    never_open.ask(1, "/");
    // Pings are no progress.
    wait_until("the reset", || {
        whole.ping();
        server.log().matches("stopped reading").count() == 3
    });
    assert!(began.elapsed() >= Duration::from_secs(1));
    for peer in [&mut whole, &mut streamed, &mut never_open] {
        assert_eq!(peer.body(1), Err(CANCEL));
    }
    grpc.take((16 << 20) - FIRST_WINDOW);
}

#[test]
fn only_a_whole_likeness_of_grpc_lifts_max_body() {
    let server = fixture("").start("--max-body 1000 --max-buffered 5000");
    let message =
        |length: u32| [&[0][..], &length.to_be_bytes(), &vec![b'x'; length as usize]].concat();
    for (path, body, answer) in [
        ("/test.Service/count", [message(3000), message(3000)].concat(), "6010"),
        ("/test.Service/count", message(5001), "the body is larger than 5000 bytes\n"),
        ("/test.Service/count", vec![b'x'; 1001], "the body is larger than 1000 bytes\n"),
        ("/echo", message(3000), "the body is larger than 1000 bytes\n"),
    ] {
        let mut peer = Peer::open(&server);
        peer.begin_call(1, path);
        peer.send(DATA, END_STREAM, 1, &body);
        assert_eq!(String::from_utf8(peer.await_frame(DATA)).unwrap(), answer);
    }
}

#[test]
fn a_client_that_opens_its_window_slowly_is_not_cut() {
    let server = fixture("").start("--body-timeout 2s");
    let mut peer = Peer::open(&server);
    peer.ask(1, "/large");
    peer.await_data(FIRST_WINDOW);
    for _ in 0..30 {
        std::thread::sleep(Duration::from_millis(100));
        peer.take(1000);
    }
}

#[test]
fn a_stop_waits_for_a_response_that_waits_for_its_window() {
    for ask in [Peer::ask, Peer::call] {
        let mut server = fixture("").start(&format!("--idle-grace 10ms {NO_DEADLINE}"));
        let mut peer = Peer::open(&server);
        ask(&mut peer, 1, "/large");
        peer.await_data(FIRST_WINDOW);
        server.master.signal(SIGTERM);
        peer.await_goaway();
        // The client pauses for many times the grace.
        std::thread::sleep(Duration::from_millis(500));
        peer.take((16 << 20) - FIRST_WINDOW);
        drop(peer);
        assert_eq!(server.exit_code(), 0);
    }
}

#[test]
fn a_response_that_still_waits_for_its_window_at_the_deadline_is_reported() {
    let mut server = fixture("").start("--idle-grace 10ms --drain-timeout 500ms");
    let mut peer = Peer::open(&server);
    peer.ask(1, "/large");
    peer.await_data(FIRST_WINDOW);
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "cut 1 request and 1 connection");
}

#[test]
fn a_response_that_the_client_has_cancelled_holds_up_no_stop() {
    let mut server = fixture("").start(&format!("--body-timeout 10m {NO_DEADLINE}"));
    let mut peer = Peer::open(&server);
    peer.ask(1, "/large");
    peer.await_data(FIRST_WINDOW);
    peer.send(RST_STREAM, 0, 1, &[0; 4]);
    peer.ping();
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_stream_is_listed_timed_out_and_logged_with_its_real_client_while_its_connection_moves() {
    let server = fixture("").start("--request-timeout 3s --access-log --trusted-proxies 127.0.0.1");
    let mut peer = Peer::open(&server);
    peer.send(
        HEADERS,
        END_STREAM | END_HEADERS,
        1,
        &[&fields("/hang")[..], b"\0\x0fx-forwarded-for\x09192.0.2.1"].concat(),
    );
    peer.call(3, "/hang");
    assert!(crate::stuck::await_requests(&server, 2).iter().any(|own| own["route"] == "/hang"));
    server.reload();
    assert_eq!(peer.body(1).unwrap(), "the request took too long\n");
    server.await_log("tine::access: 192.0.2.1:0 GET \"/hang\" 504");
    server.await_log("POST /test.Service/{*rest} has timed out");
    assert_contains(&peer.get(5, "/whoami"), r#""client":"127.0.0.1""#);
    assert_contains(&peer.get(7, "/metrics"), "tine_protocol_connections{protocol=\"http/2\"} 1\n");
}
