//! What only a tower service has: async work, middleware, and axum's own WebSockets.

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, WebSocket, assert_contains, wait_until};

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
fn a_response_that_is_still_being_sent_is_not_cut_by_a_move() {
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
fn axums_own_websocket_is_counted_sees_the_drain_and_may_close_by_itself() {
    let mut server = fixture("").start("--stream-grace 10m");
    let mut socket = WebSocket::open(server.address, "/ws/native");
    server.await_total("connections", 1);
    server.begin_stop(SIGTERM);
    assert_eq!(socket.text(), "draining");
    wait_until("more than idle-grace", || server.log().matches("waiting for").count() >= 2);
    assert_eq!(socket.send("done").close_code(), 1001);
    drop(socket);
    assert_eq!(server.exit_code(), 0);
    assert_contains(&server.log(), "cut none");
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
    let server = fixture("").start("--retire-timeout 1s");
    let (_socket, mut events) = (WebSocket::open(server.address, "/ws/native"), server.connect());
    events.ask("/events/native").head().unwrap();
    server.reload();
    wait_until("both to be counted", || crate::hand_off::hand_offs(&server, "unmovable") == 2.0);
}

#[test]
fn a_panic_that_tokio_hands_to_the_application_is_only_logged_and_counted() {
    let mut server = fixture("").start("--workers 1");
    assert_eq!(server.get("/joined-panics").text(), "true");
    server.await_log("a spawned task panicked: in a task");
    assert_eq!(server.metric("tine_task_panics_total"), 2.0);
    assert_eq!(server.stop(), 0);
    assert!(!server.log().contains("outside a handler"));
}

#[test]
fn a_blocking_job_that_outlives_its_handler_is_waited_for_or_reported() {
    let mut server = fixture("").start("--workers 1 --drain-timeout 500ms");
    let old = server.workers();
    server.get("/leave-job");
    server.reload();
    server.site.write("go", "");
    server.await_workers(1, &old);
    assert_contains(&server.site.read("events"), "passed");

    std::fs::remove_file(server.site.path("go")).unwrap();
    server.get("/leave-job");
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "cut 1 request");
}

#[test]
fn a_check_may_wait_for_the_runtime_and_a_task_for_the_routers_end() {
    let mut server = fixture("async-check router-task").start("--workers 1 --drain-timeout 10m");
    wait_until("the task", || server.workers()[0].has_thread("task"));
    assert_eq!(server.stop(), 0);
    assert_contains(&server.site.read("events"), "router dropped");
}

#[test]
fn connect_info_has_no_address_on_a_unix_socket() {
    let server = fixture("").start("--bind 127.0.0.1:0 --bind unix:app.sock");
    let mut client = Connection::open_unix(&server.site.path("app.sock")).unwrap();
    assert_eq!(client.get("/peer").text(), "Some(0.0.0.0:0)");
}

#[test]
fn an_idle_connection_keeps_nothing_of_a_large_body() {
    let server = fixture("").start("--workers 1");
    let (worker, body) = (server.workers()[0], vec![b'x'; 1 << 20]);
    let after_posts = |count| {
        let mut clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
        assert!(clients.iter_mut().all(|client| client.post("/echo", &body).unwrap().body == body));
        (worker.number("status", "RssAnon:"), clients)
    };
    let ((before, _first), (after, _more)) = (after_posts(10), after_posts(200));
    assert!(after.saturating_sub(before) < 200 * 32, "from {before} to {after} KiB");
}

#[test]
fn a_retiring_worker_sleeps_once_its_sessions_have_moved() {
    let server = fixture("").start("--workers 1");
    let (old, mut staying, mut blocking) =
        (server.workers()[0], server.connect(), server.connect());
    let _sockets: Vec<_> = (0..400).map(|_| WebSocket::open(server.address, "/ws/echo")).collect();
    staying.ask("/hang");
    server.await_total("active_requests", 1);
    blocking.ask("/block?ms=1500");
    server.reload();
    wait_until("the sessions to move", || old.client_ports().len() == 1);
    let before = old.cpu_ticks();
    // Long enough for a worker that spins to show.
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(old.cpu_ticks() - before < 5);
}

#[test]
fn the_applications_tls_clients_find_a_default_provider() {
    assert_eq!(fixture("").start("").get("/tls-provider").text(), "true");
}

/// Its handler is ready at the second poll, before the loop has been woken for that.
#[test]
fn a_request_that_is_pipelined_behind_one_that_has_only_just_finished_is_answered() {
    let server = fixture("").start("--workers 2 --loops 1");
    let mut client = server.connect();
    client.send("GET /yield HTTP/1.1\r\nHost: test\r\n\r\n".repeat(3));
    assert_eq!([(); 3].map(|()| client.reply().unwrap().status), [200; 3]);
}
