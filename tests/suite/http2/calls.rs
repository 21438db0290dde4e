//! What is particular to gRPC's calls: their limits, their statuses, and their end.

use tine_tests::Signal::SIGTERM;
use tine_tests::{assert_contains, wait_until};

use super::NO_DEADLINE;
use super::peer::*;
use crate::fixture;

#[test]
fn a_limit_that_the_route_has_set_holds_for_a_call() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    peer.begin_call(1, "/test.Service/limited");
    peer.send(DATA, END_STREAM, 1, &[&b"\0\0\0\x08\0"[..], &[0; 2048]].concat());
    assert_eq!(status(&peer.next_of(1).payload), 413);
}

#[test]
fn a_call_may_rest_between_two_messages_but_not_within_one() {
    let server = fixture("").start("--body-timeout 1s");
    let mut peer = Peer::open(&server);
    for (stream, data) in [(1, &b"\0\0\0\0\x02ab"[..]), (3, b"\0\0\0\0\x02a")] {
        peer.begin_call(stream, "/test.Service/count");
        peer.send(DATA, 0, stream, data);
    }
    assert_eq!(status(&peer.next_of(3).payload), 408);
    peer.send(DATA, END_STREAM, 1, b"");
    assert_eq!(peer.body(1).unwrap(), "7");
}

#[test]
fn a_call_is_counted_and_logged_by_its_own_status() {
    let server = fixture("grpc-status=13").start("--access-log");
    let mut peer = Peer::open(&server);
    peer.call(1, "/status");
    peer.body(1).unwrap();
    server.await_log("grpc-status=13 (INTERNAL)");
    assert_eq!(server.metric("tine_grpc_responses_total{status=\"INTERNAL\"}"), 1.0);
    assert_eq!(server.metric("tine_requests_total{class=\"5xx\"}"), 1.0);
}

#[test]
fn endless_calls_end_with_unavailable_when_a_reload_needs_their_workers_place() {
    let server = fixture("").start(&format!("--workers 1 {NO_DEADLINE}"));
    let mut peer = Peer::open(&server);
    for stream in (1..14).step_by(2) {
        peer.call(stream, "/endless");
        peer.next_of(stream);
        server.reload();
    }
    assert!(peer.next_of(1).payload.ends_with(b"grpc-status\x0214"));
}

#[test]
fn a_call_is_cancelled_with_its_client_whatever_the_setting() {
    let server = fixture("").start("--cancel-on-disconnect none");
    let mut peer = Peer::open(&server);
    peer.call(1, "/hang");
    server.await_total("active_requests", 1);
    peer.send(RST_STREAM, 0, 1, &CANCEL.to_be_bytes());
    server.await_total("active_requests", 0);
}

#[test]
fn the_health_check_of_grpc_web_gets_a_valid_answer_at_a_stop() {
    let server = fixture("").start("--drain-delay 10m");
    server.begin_stop(SIGTERM);
    let request = "POST /grpc.health.v1.Health/Check HTTP/1.1\r\nHost: a\r\n\
        Content-Type: application/grpc-web+proto\r\nContent-Length: 5\r\n\r\n\0\0\0\0\0";
    let reply = server.connect().send(request).reply().unwrap();
    assert_eq!(reply.header("content-type"), Some("application/grpc-web+proto"));
    assert_eq!(reply.body, b"\0\0\0\0\x02\x08\x02\x80\0\0\0\x0fgrpc-status:0\r\n");
}

#[test]
fn a_post_whose_client_leaves_is_finished_and_logged_and_still_counts_as_a_stream() {
    let server = fixture("").start("--workers 1 --access-log --max-streams 1");
    let mut peer = Peer::open(&server);
    peer.begin_post(1, "/poll");
    peer.send(DATA, END_STREAM, 1, b"");
    server.await_total("active_requests", 1);
    peer.send(RST_STREAM, 0, 1, &CANCEL.to_be_bytes());
    peer.ask(3, "/whoami");
    peer.ping();
    server.await_total("active_requests", 2);
    assert_eq!(server.per_worker("requests"), [0]);
    server.site.write("go", "");
    assert_contains(&peer.body(3).unwrap(), "generation");
    wait_until("its end", || server.site.read("events").contains("POST finished"));
    server.await_log("POST \"/poll\" 200");
}
