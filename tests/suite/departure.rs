//! What becomes of an async handler, and of its body, when the client leaves.

use std::io::{ErrorKind, Read};

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Server, assert_contains, wait_until};

use crate::fixture;

const POST: &str = "POST /poll HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nhi";
const GET: &str = "GET /poll HTTP/1.1\r\nHost: test\r\n\r\n";

fn await_event(server: &Server, event: &str, count: usize) {
    wait_until(event, || server.site.read("events").matches(event).count() == count);
}

/// Has one client close, and one reset, while its request is in its handler.
fn leave(server: &Server, request: &str, already_active: u64) {
    let [mut closing, mut resetting] = [(); 2].map(|()| server.connect());
    closing.send(request);
    resetting.send(request);
    server.await_total("active_requests", already_active + 2);
    drop(closing);
    resetting.reset();
    server.await_total("connections", 0);
}

#[test]
fn cancel_on_disconnect_says_which_handlers_go_with_their_clients() {
    for (choice, gets_kept, posts_kept) in [("safe", 0, 2), ("all", 0, 0), ("none", 2, 2)] {
        let mut server = fixture("").start(&format!("--workers 1 --cancel-on-disconnect {choice}"));
        leave(&server, GET, 0);
        leave(&server, POST, gets_kept);
        server.await_total("active_requests", gets_kept + posts_kept);
        // A stop waits for those that go on.
        server.begin_stop(SIGTERM);
        server.site.write("go", "");
        assert_eq!(server.exit_code(), 0);
        await_event(&server, "GET finished", gets_kept as usize);
        await_event(&server, "POST finished", posts_kept as usize);
        await_event(&server, "dropped", 4);
    }
}

#[test]
fn a_post_whose_client_leaves_a_retiring_worker_is_finished_there() {
    let server = fixture("").start("--workers 1");
    let (old, mut client) = (server.workers(), server.connect());
    client.send(POST);
    server.await_total("active_requests", 1);
    server.reload();
    drop(client);
    server.await_total("connections", 0);
    server.site.write("go", "");
    server.await_workers(1, &old);
    await_event(&server, "POST finished", 1);
}

#[test]
fn a_quiet_stream_is_dropped_with_its_client() {
    let mut server = fixture("").start("--cancel-on-disconnect none");
    for (number, line) in
        ["/quiet HTTP/1.1", "/events/own HTTP/1.1", "/events/own HTTP/1.0"].into_iter().enumerate()
    {
        let mut client = server.connect();
        client.send(format!("GET {line}\r\nHost: test\r\n\r\n")).head().unwrap();
        // With anything unread, closing would be a reset.
        if line.ends_with("1.1") {
            drop(client.chunk())
        } else {
            client.0.read_exact(&mut [0; 12]).unwrap()
        }
        drop(client);
        await_event(&server, "stream dropped", number + 1);
    }
    server.await_total("connections", 0);
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_client_that_has_only_stopped_sending_gets_its_answer() {
    let server = fixture("").start("--cancel-on-disconnect all");
    let (mut polling, mut streaming) = (server.connect(), server.connect());
    let head = streaming.ask("/quiet").head().unwrap();
    assert_eq!(streaming.chunk().unwrap(), b"first");
    polling.send(GET).end_input();
    streaming.end_input();
    wait_until("both to be probed", || polling.has_input() && streaming.has_input());
    server.site.write("go", "");
    assert_eq!(polling.reply().unwrap().text(), "polled");
    assert_eq!(streaming.body(head).unwrap().text(), "first");
}

#[test]
fn a_body_that_fails_after_its_probe_does_not_end_in_a_zero() {
    let server = fixture("").start("");
    let (mut client, mut rest) = (server.connect(), String::new());
    client.ask("/failing").head().unwrap();
    client.end_input();
    wait_until("the probe", || client.has_input());
    server.site.write("go", "");
    client.0.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "01\r\n");
}

#[test]
fn a_download_without_a_length_that_is_cut_ends_in_a_reset() {
    let mut server = fixture("").start("--drain-timeout 200ms");
    let mut client = server.connect();
    let head = client.send("GET /quiet HTTP/1.0\r\n\r\n").head().unwrap();
    assert_eq!(server.stop(), 1);
    assert_eq!(client.body(head).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn bodies_beyond_max_buffered_wait_and_one_whose_client_leaves_is_freed() {
    let server =
        fixture("").start("--workers 1 --max-body 1MB --max-buffered 1MB --queue-timeout 2s");
    let send = |length: usize| {
        let mut client = Connection::open(server.address).unwrap();
        client.send(format!(
            "POST /hold HTTP/1.1\r\nHost: test\r\nContent-Length: 900000\r\n\r\n{}",
            "x".repeat(length)
        ));
        client
    };
    let mut oldest = send(900_000);
    wait_until("the oldest to be read", || server.site.read("events").contains("holding"));
    let (mut late, leaving) = (send(200_000), send(200_000));
    server.await_total("active_requests", 3);
    leaving.reset();
    server.await_total("active_requests", 2);
    let refusal = late.reply().unwrap();
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, Some("1")));
    assert_contains(&server.log(), "--max-buffered");

    let mut next = send(200_000);
    server.site.write("go", "");
    assert_eq!(oldest.reply().unwrap().text(), "900000");
    assert_eq!(next.send("x".repeat(700_000)).reply().unwrap().text(), "900000");
}
