//! HTTP/2 with a tower service: its connections cannot move, and end with GOAWAY.

use std::fs::{self, File};
use std::io::Read;
use std::process::Child;
use std::time::{Duration, Instant};

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Server, assert_contains, wait_for, wait_until};

use crate::hand_off::hand_offs;
use crate::{fixture, tls};

/// Longer than the harness waits, so a test fails if it takes until a deadline.
const NO_DEADLINE: &str = "--drain-timeout 10m --header-timeout 10m --keep-alive 10m";

const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
// Frame types and flags, from RFC 9113, section 6.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// What a server may send before the client allows more.
const FIRST_WINDOW: usize = 65_535;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// HPACK for GET, http, the authority `test`, and a literal path.
fn fields(path: &str) -> Vec<u8> {
    [b"\x82\x86\x01\x04test\x04", &[path.len() as u8][..], path.as_bytes()].concat()
}

fn request(stream: u32, path: &str) -> Vec<u8> {
    frame(HEADERS, END_STREAM | END_HEADERS, stream, &fields(path))
}

/// A client that sends no frame unless it is told to.
struct Peer(Connection);

impl Peer {
    fn open(server: &Server) -> Self {
        let mut peer = Self(server.connect());
        peer.0.send(PREFACE);
        peer.send(SETTINGS, 0, 0, b"");
        peer.await_frame(SETTINGS);
        peer.send(SETTINGS, ACK, 0, b"");
        peer
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.0.send(frame(kind, flags, stream, payload));
    }

    fn ask(&mut self, stream: u32, path: &str) {
        self.0.send(request(stream, path));
    }

    /// Begins a POST with gRPC's content type.
    fn begin_call(&mut self, stream: u32, path: &str) {
        let fields = [b"\x83", &fields(path)[1..], b"\x0f\x10\x10application/grpc"].concat();
        self.send(HEADERS, END_HEADERS, stream, &fields);
    }

    /// Asks as gRPC does, for the method of this name.
    fn call(&mut self, stream: u32, path: &str) {
        self.begin_call(stream, &format!("/test.Service{path}"));
        self.send(DATA, END_STREAM, stream, b"");
    }

    /// Skips to the next frame of a type, but not past a GOAWAY, and returns its payload.
    fn await_frame(&mut self, kind: u8) -> Vec<u8> {
        loop {
            let mut head = [0; 9];
            self.0.0.read_exact(&mut head).unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.0.read_exact(&mut payload).unwrap();
            if head[3] == kind {
                return payload;
            }
            assert_ne!(head[3], GOAWAY);
        }
    }

    fn await_data(&mut self, mut length: usize) {
        while length > 0 {
            length -= self.await_frame(DATA).len();
        }
    }

    /// Lets the server send `length` more bytes on the first stream, and reads them.
    fn take(&mut self, length: usize) {
        for stream in [0, 1] {
            self.send(WINDOW_UPDATE, 0, stream, &(length as u32).to_be_bytes());
        }
        self.await_data(length);
    }

    /// Returns the last stream that the server promises to serve.
    fn await_goaway(&mut self) -> u32 {
        let payload = self.await_frame(GOAWAY);
        assert_eq!(payload[4..8], [0; 4], "the error code");
        u32::from_be_bytes(*payload.first_chunk().unwrap())
    }
}

/// Starts a client, with its output in the file `output`.
fn launch(server: &Server, words: &str, url: &str) -> Child {
    let (mut words, site) = (words.split(' '), &server.site);
    let mut command = site.command(words.next().unwrap());
    command.args(words).arg(url).stdout(File::create(site.path("output")).unwrap());
    command.spawn().unwrap()
}

fn succeeds(mut client: Child) -> bool {
    wait_for("the client to end", || client.try_wait().unwrap()).success()
}

#[test]
fn a_request_that_crosses_the_first_goaway_is_served() {
    let server = fixture("").start(NO_DEADLINE);
    let (old, mut peer) = (server.workers(), Peer::open(&server));
    peer.ask(1, "/gated");
    server.await_total("active_requests", 1);
    server.reload();
    assert_eq!(peer.await_goaway(), u32::MAX >> 1);
    let ping = peer.await_frame(PING);
    peer.ask(3, "/");
    assert_eq!(peer.await_frame(DATA), b"Hello, World!");
    peer.send(PING, ACK, 0, &ping);
    assert_eq!(peer.await_goaway(), 3);
    server.site.write("go", "");
    assert_eq!(peer.await_frame(DATA), b"passed");
    peer.0.assert_closed();
    drop(peer);
    server.await_workers(2, &old);
}

#[test]
fn a_request_right_behind_the_answer_to_the_ping_is_served() {
    let server = fixture("").start(NO_DEADLINE);
    let mut peer = Peer::open(&server);
    peer.ask(1, "/");
    peer.await_frame(DATA);
    server.reload();
    peer.await_goaway();
    let ping = peer.await_frame(PING);
    peer.0.send([frame(PING, ACK, 0, &ping), request(3, "/gated")].concat());
    assert_eq!(peer.await_goaway(), 3);
    server.site.write("go", "");
    assert_eq!(peer.await_frame(DATA), b"passed");
}

#[test]
fn a_new_connection_gets_no_goaway_before_its_first_request() {
    let server = fixture("").start("--idle-grace 10m --header-timeout 10m");
    let mut peer = Peer::open(&server);
    server.reload();
    wait_until("the retirement", || hand_offs(&server, "unmovable") == 1.0);
    peer.send(PING, 0, 0, &[0; 8]);
    peer.await_frame(PING);
    peer.ask(1, "/");
    peer.await_goaway();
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
    server.await_total("connections", 5);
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
    server.await_log("stopped reading");
    assert!(began.elapsed() >= Duration::from_secs(1));
    wait_until("all cuts to be logged", || server.log().matches("stopped reading").count() == 3);
    server.await_total("connections", 1);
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
    assert_contains(&server.log(), "cut 0 requests and 1 connection");
}

#[test]
fn a_response_that_the_client_has_cancelled_holds_up_no_stop() {
    let mut server = fixture("").start(&format!("--body-timeout 10m {NO_DEADLINE}"));
    let mut peer = Peer::open(&server);
    peer.ask(1, "/large");
    peer.await_data(FIRST_WINDOW);
    peer.send(RST_STREAM, 0, 1, &[0; 4]);
    peer.send(PING, 0, 0, &[0; 8]);
    peer.await_frame(PING);
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs curl"]
fn an_event_stream_flows_and_ends_cleanly_at_a_reload_and_a_stop() {
    let mut server = fixture("").start(NO_DEADLINE);
    let url = format!("http://{}/events", server.address);
    let listen = |server: &Server| {
        let curl = launch(server, "curl -sSiN --max-time 60 --http2-prior-knowledge", &url);
        wait_until("three events", || server.site.read("output").contains("id: 3"));
        assert_contains(&server.site.read("output"), "HTTP/2 200");
        assert_contains(&server.site.read("output"), "content-type: text/event-stream");
        curl
    };
    let (old, curl) = (server.workers(), listen(&server));
    server.reload();
    assert!(succeeds(curl));
    server.await_workers(2, &old);

    let curl = listen(&server);
    server.master.signal(SIGTERM);
    assert!(succeeds(curl));
    assert_eq!(server.exit_code(), 0);
}

/// h2load does not reconnect after GOAWAY, and counts all that it never sent as failed. So it is
/// run once for each reload, and its successes are compared with what the handler has recorded.
fn assert_h2load_loses_nothing(mut server: Server, scheme: &str) {
    let url = format!("{scheme}://{}/gated", server.address);
    let accepted = || server.site.read("events").lines().count();
    server.site.write("go", "");
    let (mut started, mut succeeded) = (0, 0);
    for round in 0..20 {
        let (old, h2load) = (server.workers(), launch(&server, "h2load -n 50000 -c 4 -m 4", &url));
        wait_until("the load", || accepted() > succeeded + 30);
        // Every other reload meets a full window of requests that are all in their handlers.
        if round % 2 == 1 {
            fs::remove_file(server.site.path("go")).unwrap();
            server.await_total("active_requests", 16);
        }
        server.reload();
        server.site.write("go", "");
        assert!(succeeds(h2load));
        server.await_workers(2, &old);

        let report = server.site.read("output");
        let count = |label: &str| -> usize {
            let before = report.split_once(label).expect(&report).0;
            before.rsplit(' ').next().unwrap().parse().unwrap()
        };
        assert_contains(&report, "Application protocol: h2");
        assert_contains(&report, "0 3xx, 0 4xx, 0 5xx");
        assert!(count(" started") < count(" total,"), "it ended before the reload: {report}");
        (started, succeeded) = (started + count(" started"), succeeded + count(" succeeded"));
        assert_eq!(accepted(), succeeded, "{report}");
        assert_eq!(count(" started"), count(" done"), "{report}");
    }
    println!("{scheme}: h2load started {started} requests, and {succeeded} arrived and succeeded");
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs h2load"]
fn no_accepted_request_fails_in_twenty_reloads() {
    assert_h2load_loses_nothing(fixture("").start(""), "http");
}

#[test]
#[ignore = "needs h2load"]
fn no_accepted_request_fails_in_twenty_reloads_over_tls() {
    assert_h2load_loses_nothing(tls::start(""), "https");
}
