//! Rules of HTTP/1.1 that take another form over HTTP/2. `alike` has those that do not.

use std::io::Read;

use rustls::version::TLS13;
use tine_tests::{Connection, assert_contains};

use super::peer::*;
use crate::{fixture, tls};

/// Reads until the server ends the connection, and pings it meanwhile.
fn ping_until_the_end(mut peer: Peer) {
    let began = std::time::Instant::now();
    while let Ok(received) = peer.read() {
        if received.kind == GOAWAY {
            return;
        }
        assert!(began.elapsed() < tine_tests::PATIENCE);
        std::thread::sleep(std::time::Duration::from_millis(50));
        let _ = std::io::Write::write_all(peer.connection.0.get_mut(), &frame(PING, 0, 0, &[0; 8]));
    }
    assert!(began.elapsed() < tine_tests::PATIENCE);
}

#[test]
fn a_request_without_a_path_is_malformed() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    let block = literals([(":method", "GET"), (":scheme", "http"), (":authority", "a")]);
    peer.send(HEADERS, END_HEADERS | END_STREAM, 1, &block);
    assert_eq!(peer.body(1), Err(PROTOCOL_ERROR));
}

#[test]
fn a_client_that_expects_continue_gets_it() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    let block = [b"\x83", &fields("/echo")[1..], &literals([("expect", "100-continue")])].concat();
    peer.send(HEADERS, END_HEADERS, 1, &block);
    assert_eq!(status(&peer.next_of(1).payload), 100);
    peer.send(DATA, END_STREAM, 1, b"body");
    assert_eq!(peer.body(1).unwrap(), "body");
}

#[test]
fn neither_pings_nor_half_a_head_keep_a_connection_open() {
    let server = fixture("").start("--header-timeout 1s --keep-alive 1s");
    let [unused, mut used, mut halfway] = [(); 3].map(|()| Peer::open(&server));
    used.get(1, "/");
    used.send(PING, 0, 0, &[0; 8]);
    halfway.send(HEADERS, END_STREAM, 1, &fields("/"));
    ping_until_the_end(used);
    ping_until_the_end(unused);
    halfway.connection.0.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn over_tls_only_alpn_chooses_the_version() {
    let server = tls::start("");
    let mut client = Connection::open(tls::offering(&server, &TLS13, &["http/1.1"])).unwrap();
    assert_eq!(client.send(PREFACE).reply().unwrap().status, 505);
}

#[test]
fn routes_that_are_given_twice_to_a_listener_fail_the_start() {
    let site = fixture("listener-twice");
    let outcome = site.run(&mut site.app(""));
    assert_eq!(outcome.code, 1);
    assert_contains(&outcome.text, "the listener admin has been given routes twice");
}
