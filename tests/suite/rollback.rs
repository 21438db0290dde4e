//! Reloads and rollbacks where they meet something else: slow retirements, limits, deleted files.

use std::fs;
use std::thread;

use tine_tests::Signal::{SIGHUP, SIGKILL};
use tine_tests::{Connection, Server, WebSocket, assert_contains, wait_until};

use crate::fixture;
use crate::hand_off::hand_offs;

/// Leaves a request in each serving worker that lasts until the file `go` exists.
pub fn hold_each_worker(server: &Server) -> Vec<Connection> {
    let (mut free, mut held) = (server.workers(), Vec::new());
    let active = || server.per_worker("active_requests").iter().sum::<u64>();
    let goal = active() + free.len() as u64;
    // They are kept open, so that the balance sends the next one elsewhere.
    let mut others = Vec::new();
    while !free.is_empty() {
        let mut client = server.connect();
        let pid = client.get("/whoami").json()["pid"].clone();
        match free.iter().position(|worker| pid == worker.0) {
            Some(place) => {
                free.remove(place);
                client.ask("/gated");
                held.push(client);
            }
            None => others.push(client),
        }
    }
    wait_until("the long requests", || active() == goal);
    held
}

/// Deploys `count` times, and leaves each old worker retiring.
pub fn deploy_with_long_requests(server: &Server, count: usize) -> Vec<Connection> {
    let deploy = |_| {
        let held = hold_each_worker(server);
        server.reload();
        held
    };
    (0..count).flat_map(deploy).collect()
}

fn generations(server: &Server, requests: usize) -> Vec<u64> {
    let generation = |_| server.get("/whoami").json()["generation"].as_u64().unwrap();
    (0..requests).map(generation).collect()
}

fn assert_finish(server: &Server, held: Vec<Connection>) {
    server.site.write("go", "");
    assert!(held.into_iter().all(|mut client| client.reply().unwrap().text() == "passed"));
}

/// Runs `ctl reload`, and kills a worker of the new generation once all the old ones retire.
fn reload_and_crash_after_the_roll(server: &Server, before_the_crash: impl FnOnce()) -> String {
    let old = server.workers();
    thread::scope(|scope| {
        let reload = scope.spawn(|| server.ctl("reload"));
        wait_until("the roll", || server.workers().iter().all(|worker| !old.contains(worker)));
        before_the_crash();
        server.workers()[0].signal(SIGKILL);
        let output = reload.join().unwrap();
        assert_eq!(output.code, 1, "{}", output.text);
        output.text
    })
}

#[test]
fn a_rollback_is_not_held_up_by_retiring_workers_and_is_reported_when_done() {
    let site = fixture("");
    site.write("app.env", "");
    let server = site.start("--env-file app.env");
    let mut held = deploy_with_long_requests(&server, 3);
    held.extend(hold_each_worker(&server));
    site.write("app.env", "TINE_PROBATION=3s");
    let outcome = reload_and_crash_after_the_roll(&server, || ());
    assert_contains(&outcome, "rolled back from gen 5 to gen 4");
    assert_eq!(generations(&server, 50), [4; 50]);
    assert_finish(&server, held);
}

#[test]
fn a_rollback_that_cannot_start_the_old_build_says_what_serves_and_then_completes() {
    let server = fixture("").start("--probation 3s");
    let outcome =
        reload_and_crash_after_the_roll(&server, || server.site.write("database-is-down", ""));
    assert_contains(&outcome, "gen 1 cannot start its workers: gen 2 still serves with 1 worker");
    assert_eq!(generations(&server, 5), [2; 5]);
    let rejected = server.workers();
    fs::remove_file(server.site.path("database-is-down")).unwrap();
    server.await_workers(2, &rejected);
    assert_eq!(generations(&server, 5), [1; 5]);
}

#[test]
fn a_reload_that_waits_for_retiring_workers_says_so() {
    const REASON: &str = "waiting for one of 4 retiring workers";
    let server = fixture("").start("--workers 1");
    let held = deploy_with_long_requests(&server, 4);
    thread::scope(|scope| {
        let reload = scope.spawn(|| server.ctl("reload"));
        server.await_log(REASON);
        assert_contains(&server.ctl("status").text, "they have 4 requests");
        assert_finish(&server, held);
        let output = reload.join().unwrap();
        assert_contains(&output.text, REASON);
        assert_eq!((output.code, server.status()["waiting_for"].is_null()), (0, true));
    });
}

fn start_with_descriptors(limit: u32, flags: &str) -> Server {
    let (site, script) = (fixture(""), format!("ulimit -n {limit}; exec ./app {flags}"));
    site.spawn(&mut site.wrapped(&["sh", "-ec", &script], "")).ready()
}

const HANDSHAKE: &str = "GET /ws HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// Asks for WebSockets until the server has no room. Returns them, and 150 clients that wait.
fn fill(server: &Server, most: usize) -> (Vec<Connection>, Vec<Connection>) {
    let mut clients: Vec<_> = (0..most + 150).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.send(HANDSHAKE));
    let (mut held, mut steady) = (0, 0);
    wait_until("the server to be full", || {
        let now = server.per_worker("connections").iter().sum::<u64>() as usize;
        steady = if now == held && now > 0 { steady + 1 } else { 0 };
        held = now;
        steady > 60
    });
    assert!(held <= most, "{held} connections");
    let backlog = clients.split_off(held);
    assert!(clients.iter_mut().all(|client| client.head().unwrap().status == 101));
    (clients, backlog)
}

#[test]
fn at_its_limits_and_with_a_backlog_a_server_keeps_its_websockets_and_its_limit() {
    let cases = [
        ("--workers 1", 128),
        ("--workers 1 --max-connections 1000", 128),
        ("--workers 1 --max-connections 50", 50),
        ("--workers 3 --max-connections 25", 75),
    ];
    for (flags, most) in cases {
        let server = start_with_descriptors(128, flags);
        let (sockets, mut backlog) = fill(&server, most);
        let mut sockets: Vec<_> = sockets.into_iter().map(WebSocket::after_handshake).collect();
        let each = server.per_worker("connections");
        for round in 1..=3 {
            let old = server.workers();
            let moved = format!("{} moved", sockets.len());
            let summary = server.reload();
            server.await_workers(old.len(), &old);
            assert!(
                sockets.iter_mut().all(|socket| socket.send("").counted().0 == round),
                "{flags}"
            );
            assert_contains(&summary, &moved);
            assert_eq!(server.per_worker("connections"), each, "{flags}");
        }
        drop(sockets);
        assert!(backlog.drain(..).all(|mut client| client.head().unwrap().status == 101));
    }
}

#[test]
fn what_no_worker_has_a_descriptor_for_is_closed_properly_and_counted() {
    let site = fixture("");
    site.write("tine.toml", "workers = 2");
    let script = "ulimit -n 128; unset TINE_WORKERS; exec ./app --config tine.toml";
    let server = site.spawn(&mut site.wrapped(&["sh", "-ec", script], "")).ready();
    let mut sockets: Vec<_> = (0..110).map(|_| WebSocket::open(server.target, "/ws")).collect();
    site.write("tine.toml", "workers = 1");
    let summary = server.reload();

    let kept = server.await_workers(1, &[]).len() as u64 * server.per_worker("connections")[0];
    assert_contains(&summary, &format!("{} unrestorable, 0 lost", 110 - kept));
    let mut closed = 0;
    for socket in &mut sockets {
        if socket.has_input() {
            assert_eq!(socket.close_code(), 1012);
            closed += 1;
        } else {
            assert_eq!(socket.send("").counted().0, 1);
        }
    }
    drop(sockets);
    assert!(
        closed > 0 && closed == 110 - kept && hand_offs(&server, "unrestorable") == closed as f64
    );
}

#[test]
fn a_build_on_probation_gets_its_fair_share_of_new_connections() {
    for (workers, fair) in [(1, 100), (3, 50)] {
        let server = fixture("").start(&format!("--workers {workers} --probation 10m"));
        let _sockets: Vec<_> = (0..80).map(|_| WebSocket::open(server.target, "/ws")).collect();
        server.master.signal(SIGHUP);
        server.await_log("is on probation");
        let untried = generations(&server, 200).into_iter().filter(|&number| number == 2).count();
        println!("{untried} of 200 beside {workers}");
        // An old worker that stalls, as on a busy machine, is not waited for.
        assert!((fair / 2..=fair + 20).contains(&untried), "{untried} of 200");
    }
}

/// A connection to the generation that is on probation.
fn reach_the_new(server: &Server) -> Connection {
    server.master.signal(SIGHUP);
    server.await_log("is on probation");
    tine_tests::wait_for("the new worker", || {
        let mut client = server.connect();
        (client.get("/whoami").json()["generation"] == 2).then_some(client)
    })
}

#[test]
fn a_failure_on_probation_rolls_back_even_after_a_limit() {
    for (path, cause) in [("/stray-panic", "astray"), ("/serial?gated", "a serial call took")] {
        let server = fixture("deadline=200").start("--workers 1 --probation 10m --max-requests 20");
        let mut client = reach_the_new(&server);
        (0..20).for_each(|_| _ = client.get("/"));
        server.await_log("gen 2 #0 will be replaced: it has served 20 requests");
        client.get(path);
        server.await_log("reload failed, rolled back");
        assert_contains(server.status()["last_reload"]["message"].as_str().unwrap(), cause);
    }
}

#[test]
fn a_connection_that_stays_on_old_code_is_in_the_summary_and_is_counted_when_it_is_cut() {
    let server = fixture("").start("--workers 1 --retire-timeout 2s");
    let (old, _held) = (server.workers(), hold_each_worker(&server));
    assert_contains(&server.reload(), "0 lost, 1 still on old code");
    server.await_workers(1, &old);
    assert_eq!(hand_offs(&server, "unmovable"), 1.0);
}

#[test]
fn a_reload_makes_deleted_sockets_and_the_pidfile_again() {
    let site = fixture("");
    let mut server = site.start("--bind unix:app.sock --pidfile app.pid");
    let open = || Connection::open_unix(&site.path("app.sock"));
    let mut kept = open().unwrap();
    kept.get("/");
    for name in ["app.sock", "app.pid", "control.sock"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    // The old workers would not serve a socket that a failed release has made.
    site.deploy("set-up-fails");
    server.master.signal(SIGHUP);
    server.await_log("reload failed");
    wait_until("its socket to be gone", || !site.path("app.sock").exists());

    site.deploy("");
    server.reload();
    assert_eq!([open().unwrap().get("/").status, kept.get("/").status], [200, 200]);
    assert_eq!(server.status()["listeners"], serde_json::json!(["unix:app.sock"]));
    assert_eq!(site.read("app.pid"), format!("{}\n", server.master.0));
    assert_eq!((server.stop(), site.path("app.sock").exists()), (0, false));
}

#[test]
fn a_reload_after_the_working_directory_was_deleted_only_warns() {
    let site = fixture("");
    fs::create_dir(site.path("gone")).unwrap();
    let server = site.spawn(site.app("").current_dir(site.path("gone"))).ready();
    fs::remove_dir(site.path("gone")).unwrap();
    let output = server.ctl("reload");
    assert_eq!(output.code, 0, "{}", output.text);
    assert_contains(&output.text, &format!("warning: cannot open {}", site.path("gone").display()));
    assert_eq!(generations(&server, 1), [2]);
}
