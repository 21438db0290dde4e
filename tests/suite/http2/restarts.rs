//! HTTP/2 and TLS through `ctl restart`.

use std::thread;

use tine_tests::{Load, WebSocket, assert_contains};

use super::peer::*;
use crate::{fixture, tls};

#[test]
fn twenty_restarts_over_tls_fail_no_request_and_close_no_connection() {
    let mut server = tls::start("--workers 1 --loops 2");
    let (load, mut socket) =
        (Load::start(server.target, 4, 1), WebSocket::open(server.target, "/loop"));
    let (mut peer, mut stream) = (Peer::open(&server), 1);
    for round in 1..=20 {
        thread::scope(|scope| {
            let restart =
                scope.spawn(|| server.expect("restart", 0, "0 unmovable, 0 unrestorable"));
            while !restart.is_finished() {
                for opened in [stream, stream + 2] {
                    peer.ask(opened, "/build");
                }
                assert!(peer.body(stream).is_ok() && peer.body(stream + 2).is_ok());
                stream += 4;
            }
        });
        assert_eq!(socket.send("yield").text(), format!("{round} 1"));
    }
    load.assert_unharmed();
    drop((socket, peer));
    assert_eq!(server.stop(), 0);
}

#[test]
fn an_event_stream_goes_on_and_axums_own_websocket_is_closed_properly() {
    let server = fixture("").start("--workers 1");
    let (mut peer, mut own) = (Peer::open(&server), WebSocket::open(server.target, "/ws/own"));
    peer.ask(1, "/events/quiet");
    peer.await_frame(HEADERS);
    thread::scope(|scope| {
        scope.spawn(|| server.expect("restart", 0, "restart complete"));
        assert_eq!(own.close_code(), 1012);
    });
    server.connect().post("/publish", b"afterwards").unwrap();
    assert_contains(str::from_utf8(&peer.await_frame(DATA)).unwrap(), "data: afterwards");
}
