//! The pause: when it begins, what it must not count against, and its limits.

use std::thread;
use std::time::{Duration, Instant};

use tine_tests::Signal::SIGTERM;
use tine_tests::{Server, WebSocket, assert_contains, raise_descriptor_limit, wait_until};

use crate::deploys::{count_on, open_sockets};
use crate::fixture;

/// Runs `work` while all is parked, in a restart whose `ctl` is to end with `code`.
fn while_parked(server: &Server, code: i32, work: impl FnOnce()) {
    server.site.deploy("set-up-waits");
    thread::scope(|scope| {
        scope.spawn(|| server.expect("restart", code, ""));
        wait_until("the new set-up", || server.site.read("events").contains("waiting"));
        work();
        server.site.write("go", "");
    });
}

#[test]
fn a_request_that_was_running_finishes_while_others_are_served() {
    let server = fixture("").start("");
    let (mut slow, mut sockets) = (server.connect(), open_sockets(&server, 2));
    slow.ask("/gated");
    server.await_total("active_requests", 1);
    thread::scope(|scope| {
        scope.spawn(|| server.expect("restart", 0, "restart complete"));
        server.await_log("serving on until");
        count_on(&mut sockets, 1);
        assert_eq!(server.get("/").status, 200);
        assert!(!server.log().contains("parking"));
        server.site.write("go", "");
    });
    assert_eq!(slow.reply().unwrap().text(), "passed");
    assert_eq!(slow.get("/").status, 200);
}

#[test]
fn the_pause_counts_towards_no_timeout_and_new_clients_wait_in_the_backlog() {
    let server = fixture("").start("--keep-alive 3s --header-timeout 3s --ping-interval 1500ms");
    server.site.deploy("set-up-waits");
    let (mut idle, mut halfway, mut late) = (server.connect(), server.connect(), None);
    let mut sockets = open_sockets(&server, 1);
    idle.get("/");
    halfway.send("GET / HTTP/1.1\r\nHo");
    while_parked(&server, 0, || {
        let since = Instant::now();
        late.insert(server.connect()).ask("/");
        sockets[0].send("meanwhile");
        wait_until("the timeouts to pass", || since.elapsed() > Duration::from_millis(3500));
    });
    assert_eq!(halfway.send("st: test\r\n\r\n").reply().unwrap().status, 200);
    assert_eq!((idle.get("/").status, late.unwrap().reply().unwrap().status), (200, 200));
    assert_eq!(sockets[0].counted().2, "meanwhile");
}

#[test]
fn what_cannot_be_parked_ends_properly_and_is_counted() {
    let server = fixture("").start("");
    let mut pinned = WebSocket::open(server.target, "/ws/tool");
    pinned.send("pin").text();
    thread::scope(|scope| {
        scope.spawn(|| server.expect("restart", 0, "ended 1 that could not be parked"));
        assert_eq!((pinned.text().as_str(), pinned.close_code()), ("goodbye", 1012));
    });
}

#[test]
fn a_stop_in_the_pause_closes_the_connections_properly() {
    let mut server = fixture("").start("");
    let mut sockets = open_sockets(&server, 3);
    while_parked(&server, 1, || server.begin_stop(SIGTERM));
    for socket in &mut sockets {
        assert_contains("1001 1012", &socket.close_code().to_string());
    }
    drop(sockets);
    server.exit_code();
}

#[test]
fn more_connections_are_parked_than_one_queue_holds() {
    raise_descriptor_limit(11_000);
    let server = fixture("").start("");
    let mut sockets = open_sockets(&server, 5000);
    server.expect("restart", 0, "5000 moved");
    count_on(&mut sockets, 1);
}

#[test]
fn beyond_the_kernels_limit_the_rest_are_closed_properly_and_counted() {
    let site = fixture("");
    let words = ["sh", "-c", "ulimit -n 400; exec ./app \"$@\"", "sh"];
    let server = site.spawn(&mut site.wrapped(&words, "")).ready();
    let mut sockets = open_sockets(&server, 400);
    let output = server.ctl("restart");
    let is_closed = |socket: &mut WebSocket| match socket.send("").0.read().unwrap() {
        tungstenite::Message::Close(frame) => u16::from(frame.unwrap().code) == 1012,
        answer => !answer.to_text().unwrap().starts_with("1 "),
    };
    let closed = sockets.iter_mut().map(is_closed).filter(|&is_closed| is_closed).count();
    assert!((100..150).contains(&closed), "{closed}");
    assert_contains(&output.text, &format!("{} moved", 400 - closed));
    assert_contains(&output.text, &format!("ended {closed} that could not be parked"));
}
