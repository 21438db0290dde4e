//! Stopping: nothing that was begun is lost, and nothing holds up the exit.

use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use tine_tests::Signal::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use tine_tests::{Connection, Load, Server, Signal, WebSocket, assert_contains, wait_until};

use crate::fixture;

/// Longer than the harness waits, so a test fails if the exit takes until the deadline.
const NO_DEADLINE: &str = "--drain-timeout 10m --header-timeout 10m";

fn in_flight(server: &Server, path: &str, count: u64) -> Vec<Connection> {
    let mut connections: Vec<_> = (0..count).map(|_| server.connect()).collect();
    connections.iter_mut().for_each(|connection| _ = connection.ask(path));
    server.await_total("active_requests", count);
    connections
}

fn await_refusal(server: &Server) {
    wait_until("the port to refuse", || {
        Connection::open(server.address)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
}

#[test]
fn forty_seven_requests_in_flight_at_ctrl_c_all_finish() {
    let mut server = fixture("").start("");
    let connections = in_flight(&server, "/sleep?ms=1000", 47);
    server.signal_group(SIGINT);
    for mut connection in connections {
        assert_eq!(connection.reply().unwrap().text(), "slept");
    }
    assert_eq!(server.exit_code(), 0);
    assert_contains(&server.log(), "stopped: finished 47 requests, cut none");
}

#[test]
fn term_to_an_idle_server_or_to_its_group_ends_it_without_waiting() {
    let site = fixture("");
    assert_eq!(site.start(NO_DEADLINE).stop(), 0);
    let mut server = site.start(NO_DEADLINE);
    let mut slow = in_flight(&server, "/sleep?ms=1000", 1);
    server.signal_group(SIGTERM);
    assert_eq!(slow.remove(0).reply().unwrap().text(), "slept");
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn term_to_every_process_acts_once() {
    let mut server = fixture("").start("");
    let connections = in_flight(&server, "/gated", 4);
    server.site.processes().into_iter().for_each(|process| process.signal(SIGTERM));
    await_refusal(&server);
    server.master.signal(SIGTERM);
    server.site.write("go", "");
    for mut connection in connections {
        assert_eq!(connection.reply().unwrap().text(), "passed");
    }
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_request_that_follows_the_signal_is_answered_and_told_to_close() {
    let mut server = fixture("").start("--idle-grace 20s");
    let (mut silent, mut halfway, mut kept) =
        (server.connect(), server.connect(), server.connect());
    halfway.send("GET / HTTP/1.1\r\nHo");
    kept.get("/");
    server.begin_stop(SIGTERM);
    await_refusal(&server);
    for connection in [silent.ask("/"), halfway.send("st: test\r\n\r\n"), kept.ask("/pooled")] {
        let reply = connection.reply().unwrap();
        assert!(reply.status == 200 && reply.closes(), "{reply:?}");
        connection.assert_closed();
    }
    drop((silent, halfway, kept));
    server.exit_code();
}

#[test]
fn no_kind_of_client_holds_up_the_exit() {
    let mut server = fixture("").start(NO_DEADLINE);
    let (_silent, mut halfway, mut kept, mut events) =
        (server.connect(), server.connect(), server.connect(), server.connect());
    halfway.send("GET / HT");
    kept.get("/");
    events.ask("/events").head().unwrap();
    let mut quiet = server.connect();
    quiet.ask("/events/quiet").head().unwrap();
    let _deaf = WebSocket::open(server.address, "/ws");
    let _looping = Load::start(server.address, 2, 0);
    assert_eq!(server.stop(), 0);
}

#[test]
fn in_a_storm_of_connects_each_client_is_served_or_refused() {
    let site = fixture("");
    for _ in 0..15 {
        let mut server = site.start("--idle-grace 20s");
        let address = server.address;
        let storm = move || {
            for _ in 0..5000 {
                match Connection::open(address) {
                    Ok(mut connection) => {
                        assert_eq!(connection.post("/echo", b"x").unwrap().status, 200)
                    }
                    Err(error) => return assert_eq!(error.kind(), ErrorKind::ConnectionRefused),
                }
            }
        };
        let clients: Vec<_> = (0..8).map(|_| thread::spawn(storm)).collect();
        wait_until("the storm", || server.per_worker("requests").iter().sum::<u64>() > 50);
        assert_eq!(server.stop(), 0);
        clients.into_iter().for_each(|client| client.join().unwrap());
    }
}

#[test]
fn the_backlog_is_served_and_the_port_refuses_though_every_worker_is_stuck() {
    let mut server = fixture("").start("");
    let workers = server.workers();
    workers.iter().for_each(|worker| worker.freeze());
    let mut backlog: Vec<_> = (0..100).map(|_| server.connect()).collect();
    backlog.iter_mut().for_each(|connection| _ = connection.ask("/"));
    server.begin_stop(SIGTERM);
    await_refusal(&server);
    workers.iter().for_each(|worker| worker.signal(Signal::SIGCONT));
    for mut connection in backlog {
        assert_eq!(connection.reply().unwrap().status, 200);
    }
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_handler_that_never_returns_is_cut_and_the_hooks_still_run() {
    for path in ["/hang", "/block?ms=600000"] {
        let mut server = fixture("hooks").start("--workers 1 --drain-timeout 1200ms");
        let mut stuck = in_flight(&server, path, 1);
        assert_eq!(server.stop(), 1);
        assert!(stuck[0].reply().is_err());
        assert_contains(&server.log(), "stopped: finished 0 requests, cut 1 request");
        assert!(server.log().matches("waiting for 1 request").count() >= 2);
        assert_eq!(server.site.read("events"), "hook last\nhook first\n");
    }
}

#[test]
fn a_stopped_worker_is_killed_at_the_deadline() {
    let mut server = fixture("").start("--drain-timeout 200ms --cleanup-timeout 200ms");
    let worker = server.workers()[0];
    worker.freeze();
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), &format!("worker[{}] gen 1 #0 was killed", worker.0));
}

#[test]
fn work_whose_client_has_gone_is_still_finished() {
    let mut server = fixture("").start("");
    let connections = in_flight(&server, "/gated", 1);
    crate::stuck::await_handlers(&server, 1);
    connections[0].0.get_ref().set_linger(Some(Duration::ZERO)).unwrap();
    drop(connections);
    server.begin_stop(SIGTERM);
    server.await_log("draining: waiting");
    server.site.write("go", "");
    assert_eq!(server.exit_code(), 0);
    assert_eq!(server.site.read("events"), "handler finished\n");
}

#[test]
fn quit_and_a_second_int_cut_at_once() {
    for signals in [[SIGTERM, SIGQUIT], [SIGINT, SIGINT]] {
        let mut server = fixture("hooks").start(&format!("--workers 1 {NO_DEADLINE}"));
        let _stuck = in_flight(&server, "/hang", 1);
        server.begin_stop(signals[0]);
        server.master.signal(signals[1]);
        assert_eq!(server.exit_code(), 1);
        assert_contains(&server.site.read("events"), "hook first");
    }
}

#[test]
fn quit_with_only_idle_connections_is_clean() {
    let mut server = fixture("").start("--idle-grace 10m");
    let mut idle = server.connect();
    idle.get("/");
    server.master.signal(SIGQUIT);
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn term_at_any_moment_of_a_start_or_a_reload_leaves_nothing() {
    let site = fixture("");
    for micros in (0..12_000).step_by(600) {
        let mut starting = site.spawn(&mut site.app(NO_DEADLINE));
        wait_until("signals to be handled", || starting.master.read("comm").contains("master"));
        thread::sleep(Duration::from_micros(micros));
        assert_eq!(starting.stop(), 0);

        let mut reloading = site.start(&format!("--probation 3ms {NO_DEADLINE}"));
        reloading.master.signal(Signal::SIGHUP);
        thread::sleep(Duration::from_micros(2 * micros));
        assert_eq!(reloading.stop(), 0);
    }
}

#[test]
fn term_does_not_wait_for_a_slow_preload_or_set_up() {
    for traits in ["preload-hangs", "set-up-waits"] {
        let site = fixture(traits);
        let mut server = site.spawn(&mut site.app(&format!("--drain-delay 10m {NO_DEADLINE}")));
        wait_until("the slow part", || !site.read("events").is_empty());
        assert_eq!(server.stop(), 0);
    }
}

#[test]
fn a_request_that_no_worker_was_there_for_is_reported() {
    let site = fixture("preload-hangs");
    let mut server = site.spawn(&mut site.app("--bind unix:app.sock"));
    server.await_log("listening on");
    let mut early = Connection::open_unix(&site.path("app.sock")).unwrap();
    early.ask("/");
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "1 clients were cut before a worker could serve them");
}

#[test]
fn deadlines_hold_when_the_log_is_closed_or_never_read() {
    let site = fixture("");
    for is_closed in [true, false] {
        let (reader, writer) = std::io::pipe().unwrap();
        let _reader = (!is_closed).then(|| {
            (&writer).write_all(&[0; 65_536]).unwrap();
            reader
        });
        let mut command = site.app("--drain-timeout 200ms");
        let mut server =
            site.adopt(command.stderr(Stdio::from(OwnedFd::from(writer))).spawn().unwrap()).ready();
        server.reload();
        server.workers()[0].signal(SIGKILL);
        wait_until("the crash to be seen", || {
            server.workers().len() == 2 && server.templates().len() == 1
        });
        let _stuck = in_flight(&server, "/hang", 1);
        assert_eq!(server.stop(), 1);
    }
}

#[test]
fn a_handlers_subprocess_ends_with_the_server() {
    let mut server = fixture("").start("");
    assert_eq!(server.get("/shell?script=sleep+600+%3E/dev/null+2%3E%261+%26").status, 200);
    wait_until("the subprocess", || server.site.processes().len() == 5);
    assert_eq!(server.stop(), 0);
}

#[test]
fn in_lame_duck_health_fails_while_all_else_is_served() {
    let mut server = fixture("").start("--drain-delay 10m --threads 1 --workers 1");
    let _busy = in_flight(&server, "/gated", 2);
    let health = server.get("/healthz");
    assert_eq!((health.status, &health.json()["active_requests"]), (200, &2.into()));
    assert!(
        health.json()["memory_bytes"].as_u64().unwrap() > 0
            && health.json()["uptime_seconds"].is_number()
    );

    server.begin_stop(SIGTERM);
    assert_eq!(["/healthz", "/livez", "/"].map(|path| server.get(path).status), [503, 200, 200]);
    assert!(server.get("/").closes());
    server.site.write("go", "");
    server.master.signal(SIGINT);
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn reject_while_draining_refuses_only_what_begins_after_the_signal() {
    let server = fixture("").start("--drain-delay 10m --reject-while-draining");
    let mut earlier = in_flight(&server, "/gated", 1);
    server.begin_stop(SIGTERM);
    let later = server.connect().post("/echo", b"order").unwrap();
    assert_eq!((later.status, later.header("retry-after")), (503, Some("1")));
    assert_eq!(server.get("/livez").status, 200);

    // After any other answer, a browser's `EventSource` would not try again.
    let mut browser = server.connect();
    browser.send("GET /events HTTP/1.1\r\nHost: a\r\nAccept: text/event-stream\r\n\r\n");
    let ended = browser.reply().unwrap();
    assert_eq!((ended.status, ended.header("content-type")), (200, Some("text/event-stream")));
    assert!(ended.closes() && !ended.text().contains("data:"));
    server.site.write("go", "");
    assert_eq!(earlier[0].reply().unwrap().status, 200);
}

#[test]
fn handlers_see_the_drain_and_tasks_end_before_the_hooks() {
    let mut server = fixture("hooks task timer").start("--workers 1");
    let mut waiting = in_flight(&server, "/until-drain", 1);
    wait_until("the timer", || server.site.read("events").matches("tick").count() >= 3);
    server.master.signal(SIGTERM);
    assert_eq!(waiting.remove(0).reply().unwrap().text(), "true");
    assert_eq!(server.exit_code(), 0);
    let events = server.site.read("events");
    assert!(events.ends_with("tick\ntask of gen 1 ended\nhook last\nhook first\n"), "{events}");
}

#[test]
fn a_hook_that_hangs_or_fails_costs_no_other_its_turn() {
    let mut server = fixture("hooks hook-hangs hook-fails task-hangs")
        .start("--workers 1 --drain-timeout 100ms --cleanup-timeout 2s");
    wait_until("the task", || {
        server.site.processes().iter().any(|process| process.has_thread("task"))
    });
    assert_eq!(server.stop(), 1);
    assert_eq!(server.site.read("events"), "hook last\nhook first\n");
    let last_line = server.log().lines().last().unwrap().to_owned();
    for part in [
        "task \"deaf\" was cut",
        "\"wild\" failed: panicked",
        "the flush was refused",
        "\"sluggish\" was cut",
    ] {
        assert_contains(&last_line, part);
    }
}
