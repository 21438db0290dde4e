//! What only the tower engine has: async work, middleware, hyper's buffers and axum's own WebSockets.

use tine_tests::Signal::SIGTERM;
use tine_tests::{WebSocket, assert_contains, wait_until};

use crate::fixture;

#[test]
fn async_timers_tasks_and_hooks_run_in_their_order() {
    let mut server = fixture("async").start("--workers 1");
    wait_until("the timer", || server.site.read("events").matches("tick").count() >= 3);
    assert_eq!(server.stop(), 0);
    assert!(server.site.read("events").ends_with("tick\nasync task\nasync hook\n"));
}

#[test]
fn connect_info_names_the_client_after_a_move_too() {
    let server = fixture("").start("");
    let mut client = server.connect();
    let own = format!("{:?}", client.0.get_ref().local_addr().unwrap().as_socket());
    assert_eq!(client.get("/peer").text(), own);
    server.reload();
    assert_eq!(client.get("/peer").text(), own);
}

#[test]
fn a_response_that_hyper_still_buffers_is_not_cut_by_a_move() {
    let server = fixture("").start("--workers 1");
    let (old, mut client) = (server.workers(), server.connect());
    let head = client.ask("/large").head().unwrap();
    server.reload();
    assert_eq!(client.body(head).unwrap().body.len(), 16 << 20);
    server.await_workers(1, &old);
    assert_eq!(client.get("/whoami").json()["generation"], 2);
}

#[test]
fn a_body_that_nobody_reads_is_never_taken_for_a_request_after_a_move() {
    let server = fixture("").start("--workers 1");
    let (old, mut client) = (server.workers(), server.connect());
    let smuggled = "GET /panic HTTP/1.1\r\nHost: test\r\n\r\n";
    client.send(format!(
        "POST /unread HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n",
        smuggled.len()
    ));
    assert_eq!(client.reply().unwrap().text(), "no thanks");
    server.reload();
    client.send(smuggled);
    server.await_workers(1, &old);
    assert_eq!(client.get("/whoami").json()["generation"], 2);
}

#[test]
fn mounted_sessions_pass_the_middleware_await_work_and_move() {
    let server = fixture("").start("");
    assert_eq!(server.get("/events/private").status, 403);
    let (mut socket, mut events) =
        (WebSocket::open(server.address, "/ws/private?secret"), server.connect());
    assert_eq!(
        events.ask("/events/private?secret").head().unwrap().header("x-guard"),
        Some("passed")
    );
    for _ in 0..2 {
        assert_eq!(
            (socket.text().as_str(), events.chunk().unwrap().as_slice()),
            ("hello ada", &b"data: hello ada\n\n"[..])
        );
        server.reload();
    }
    assert_eq!(server.get("/ws/private?secret").status, 426);
}

#[test]
fn axums_own_websocket_is_counted_sees_the_drain_and_lives_until_the_deadline() {
    for (answers, flags) in [(true, ""), (false, "--drain-timeout 1500ms")] {
        let mut server = fixture("").start(flags);
        let mut socket = WebSocket::open(server.address, "/ws/native");
        server.await_total("connections", 1);
        server.begin_stop(SIGTERM);
        assert_eq!(socket.text(), "draining");
        wait_until("more than idle-grace", || server.log().matches("waiting for").count() >= 2);
        if answers {
            assert_eq!(socket.send("done").close_code(), 1001);
        }
        drop(answers.then(|| socket.0.get_ref().shutdown(std::net::Shutdown::Both)));
        assert_eq!(server.exit_code(), i32::from(!answers));
        assert_contains(&server.log(), if answers { "cut none" } else { "1 connection" });
    }
}

#[test]
fn axums_own_websocket_opens_on_a_server_that_keeps_no_connection_alive() {
    let server = fixture("").start("--keep-alive 0s");
    let mut socket = WebSocket::open(server.address, "/ws/native");
    server.master.signal(SIGTERM);
    assert_eq!(socket.text(), "draining");
}

#[test]
fn axums_own_streams_are_counted_as_unmovable() {
    let server = fixture("").start("");
    let (_socket, mut events) = (WebSocket::open(server.address, "/ws/native"), server.connect());
    events.ask("/events/native").head().unwrap();
    server.reload();
    wait_until("both to be counted", || crate::hand_off::hand_offs(&server, "unmovable") == 2.0);
}
