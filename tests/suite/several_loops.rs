//! A worker with several event loops is still one worker.

use std::collections::BTreeSet;

use tine_tests::{Connection, WebSocket, assert_contains, wait_until};

use crate::hand_off::hand_offs;
use crate::http2::peer::Peer;
use crate::{fixture, ported};

#[test]
fn under_tower_the_default_is_one_worker_with_a_loop_for_each_cpu() {
    let (site, cpus) = (fixture(""), std::thread::available_parallelism().unwrap().get());
    let check =
        |flags: &str| site.run(site.app(&format!("--check {flags}")).env_remove("TINE_WORKERS"));
    assert_contains(&check("").text, &format!("workers = 1\nloops = {cpus}\n"));
    assert_contains(&check("--workers auto").text, &format!("workers = {cpus}\nloops = 1\n"));
    for (flags, cause) in [
        ("--loops 0", "from 1 to 1024, or auto"),
        ("--loops -1", "from 1 to 1024, or auto"),
        ("--loops many", "from 1 to 1024, or auto"),
        ("--workers 600 --loops 2", "more than 1024 loops"),
    ] {
        assert_eq!(check(flags).code, 2);
        assert_contains(&check(flags).text, cause);
    }
}

#[test]
fn connections_spread_over_the_loops_which_count_as_one_worker() {
    let server = ported::start("", "--loops 4");
    let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
    let mut threads = BTreeSet::new();
    // By then the route runs on each loop, and not on the runtime's threads.
    wait_until("four loops to answer", || {
        threads = clients.iter_mut().map(|client| [(); 3].map(|()| client.get("/").body)).collect();
        threads.len() == 4
            && threads.iter().all(|[first, second, third]| first == second && second == third)
    });
    assert_eq!(server.per_worker("connections"), [40]);
    assert_eq!(server.metric("tine_workers{state=\"serving\"}"), 1.0);
}

#[test]
fn sessions_on_every_loop_hear_a_broadcast_and_move() {
    let mut server = fixture("").start("--workers 1 --loops 4");
    let mut sockets: Vec<_> =
        (0..40).map(|_| WebSocket::open(server.address, "/ws/news")).collect();
    for news in ["before", "after"] {
        server.connect().post("/publish", news.as_bytes()).unwrap();
        sockets.iter_mut().for_each(|socket| assert_eq!(socket.text(), news));
        server.reload();
    }
    wait_until("the moves", || hand_offs(&server, "moved") >= 80.0);
    server.master.signal(tine_tests::Signal::SIGTERM);
    for mut socket in sockets {
        assert_eq!(socket.close_code(), 1001);
    }
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn max_connections_and_the_deadline_are_the_workers() {
    let mut server =
        fixture("").start("--workers 1 --loops 4 --max-connections 20 --drain-timeout 500ms");
    let mut clients: Vec<_> = (0..30).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.ask("/hang"));
    crate::stuck::await_requests(&server, 20);
    assert_eq!(server.per_worker("connections"), [20]);
    assert_eq!(server.stop(), 1);
    // The drain takes those of the backlog too.
    assert_contains(&server.log(), "cut 30 requests");
    assert!(!server.log().contains("tokio"), "{}", server.log());
}

#[test]
fn a_handler_that_holds_its_thread_keeps_no_client_waiting() {
    for traits in ["", "serving=wrapped"] {
        let server = ported::start(traits, "");
        let mut clients: Vec<Connection> = (0..10).map(|_| server.connect()).collect();
        let mut peer = Peer::open(&server);
        peer.ask(1, "/block?ms=600000");
        wait_until("its thread", || server.ctl("requests").text.contains("on_thread"));
        clients.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
        assert_contains(&peer.get(3, "/"), "ThreadId");
    }
}

#[test]
fn a_route_that_has_held_a_loop_goes_back_to_the_runtime() {
    let server = ported::start("", "");
    let mut peer = Peer::open(&server);
    (1..400).step_by(2).for_each(|stream| _ = peer.get(stream, "/block?ms=0"));
    peer.get(401, "/block?ms=50");
    peer.ask(403, "/block?ms=600000");
    assert_contains(&peer.get(405, "/"), "ThreadId");
}

#[test]
fn a_stuck_handler_or_runtime_has_its_worker_replaced_and_the_other_connections_move() {
    for (path, cause) in [
        ("/block?ms=600000", "a handler of /block has held its thread"),
        ("/block-all", "its runtime has run no task"),
    ] {
        let server = ported::start("", "--worker-timeout 1s");
        let (old, mut idle, mut culprit) = (server.workers(), server.connect(), server.connect());
        idle.get("/");
        culprit.ask(path);
        server.await_log(cause);
        server.await_workers(1, &old);
        assert_eq!(idle.get("/").status, 200);
    }
}

#[test]
fn at_a_reload_an_applications_own_streams_end_once_they_are_quiet() {
    let flags = "--workers 1 --stream-grace 500ms --drain-timeout 1s --close-spread 100ms";
    let server = fixture("").start(flags);
    let [mut quiet, mut busy] = [(); 2].map(|()| WebSocket::open(server.address, "/ws/own"));
    let [silent, commenting, mut talking] = ["", "comments", "busy"].map(|query| {
        let mut client = server.connect();
        let head = client.ask(&format!("/events/own?{query}")).head().unwrap();
        (client, head)
    });
    let mut peer = Peer::open(&server);
    peer.ask(1, "/events/own");
    peer.next_of(1);
    server.master.signal(tine_tests::Signal::SIGHUP);
    // The busy WebSocket counts from the start, since it cannot move either.
    wait_until("the quiet ones to end", || {
        assert_eq!(busy.send("here").text(), "here");
        hand_offs(&server, "unmovable") == 5.0
    });
    assert_eq!(quiet.close_code(), 1012);
    assert!(peer.body(1).is_err());
    [silent, commenting]
        .into_iter()
        .for_each(|(mut client, head)| assert!(client.body(head).is_err()));
    (0..150).for_each(|_| assert!(!talking.0.chunk().unwrap().is_empty()));
}

#[test]
fn close_spread_holds_for_an_applications_own_websockets() {
    let server =
        fixture("").start("--workers 1 --stream-grace 0 --close-spread 10m --drain-timeout 20m");
    let sockets: Vec<_> = (0..200).map(|_| WebSocket::open(server.address, "/ws/own")).collect();
    server.begin_stop(tine_tests::Signal::SIGTERM);
    let closed = || sockets.iter().filter(|socket| socket.has_input()).count();
    wait_until("the first close", || closed() > 0);
    assert!(closed() < 20);
}
