//! The limits on how many: connections, descriptors, threads, jobs, workers, listeners, requests and log lines.

use std::io::{BufRead, BufReader, Write};

use tine_tests::Signal::{SIGCONT, SIGSTOP, SIGTTIN};
use tine_tests::{
    Connection, Server, WebSocket, assert_contains, raise_descriptor_limit, wait_until,
};

use super::{Watched, capped};
use crate::fixture;

fn crowd(server: &Server, count: usize, path: &str) -> Vec<Connection> {
    let mut crowd: Vec<_> = (0..count).map(|_| server.connect()).collect();
    crowd.iter_mut().for_each(|connection| _ = connection.ask(path));
    crowd
}

#[test]
fn beyond_max_connections_clients_wait_in_the_backlog_and_lose_nothing() {
    let server = Watched::start("--max-connections 10");
    let mut within = crowd(&server, 10 - Watched::CONNECTIONS as usize, "/");
    assert!(within.iter_mut().all(|connection| connection.reply().unwrap().status == 200));
    let beyond = crowd(&server, 100, "/");
    assert!(within.iter_mut().all(|connection| connection.get("/sleep?ms=10").status == 200));
    assert_eq!(server.per_worker("connections"), [10]);

    within.truncate(3);
    for mut connection in beyond {
        assert_eq!(connection.reply().unwrap().status, 200);
        assert!(server.per_worker("connections")[0] <= 10);
    }
}

#[test]
fn out_of_descriptors_a_worker_neither_spins_nor_floods_and_then_serves_the_backlog() {
    for (flags, warnings) in [("--max-connections 1000", 1), ("", 0)] {
        let site = fixture("");
        let server =
            site.spawn(&mut site.wrapped(
                &["sh", "-c", "ulimit -n 64; exec ./app --workers 1 \"$@\"", "sh"],
                flags,
            ))
            .ready();
        let (worker, mut first) = (server.workers()[0], server.connect());
        first.get("/");
        let crowd = crowd(&server, 150, "/");

        let before = worker.cpu_ticks();
        first.get("/sleep?ms=1000");
        assert!(worker.cpu_ticks() - before < 25, "it spins");
        assert!(server.per_worker("connections")[0] < 64);
        assert_eq!(server.log().matches("cannot take connections").count(), warnings);
        assert!(crowd.into_iter().all(|mut connection| connection.reply().unwrap().status == 200));
    }
}

#[test]
fn beyond_threads_requests_wait_their_turn_while_the_loop_answers() {
    let server = capped("--threads 4");
    let worker = server.workers()[0];
    let threads = || worker.number("status", "Threads:");
    let own_threads = threads();
    let mut waiting = crowd(&server, 3, "/gated");
    server.await_total("active_requests", 3);
    assert_eq!(server.get("/pooled").status, 200);

    // A thread for each would be several times the cap.
    waiting.extend(crowd(&server, 200, "/gated"));
    server.await_total("active_requests", 203);
    assert_eq!(["/", "/healthz"].map(|path| server.get(path).status), [200, 200]);
    // The log's thread starts with its first line.
    assert!(threads() <= own_threads + 4 + 1, "{own_threads} grew to {}", threads());
    server.site.write("go", "");
    assert!(waiting.iter_mut().all(|connection| connection.reply().unwrap().text() == "passed"));
}

#[test]
fn a_sessions_input_waits_while_sixteen_of_its_jobs_are_out() {
    let server = Watched::start("--threads 20");
    let mut tool = WebSocket::open(server.address, "/ws/tool");
    tool.0.get_mut().write_all(&WebSocket::frame(0x81, [0; 4], b"work").repeat(1000)).unwrap();
    // Each message is acknowledged as its job goes out.
    (0..16).for_each(|_| assert_ne!(tool.text(), "passed"));
    assert_eq!(server.get("/pooled").status, 200);
    server.site.write("go", "");
    assert_eq!(tool.text(), "passed");
    assert_eq!((17..2000).filter(|_| tool.text() == "passed").count(), 999);
}

#[test]
#[ignore = "needs room for 5,000 threads"]
fn from_1_to_1024_workers_run_and_any_other_count_is_refused() {
    raise_descriptor_limit(4096);
    let mut server = capped("");
    for count in ["0", "1025", "99999999999999999999999"] {
        for words in ["--workers", "ctl scale"] {
            let output = server.site.run(&mut server.site.app(&format!("{words} {count}")));
            assert_eq!(output.code, 2, "{words} {count}: {}", output.text);
        }
        let mut control = Connection::open_unix(&server.site.path("control.sock")).unwrap();
        control.send(format!("{{\"type\":\"scale\",\"workers\":{count}}}\n"));
        assert_contains(&control.line().unwrap(), "\"succeeded\":false");
    }
    for count in (128..=1024).step_by(128) {
        assert_eq!(server.ctl(&format!("scale {count}")).code, 0);
    }
    server.master.signal(SIGTTIN);
    wait_until("the signal", || server.log().matches("scaling to 1024 workers").count() == 2);
    let workers = server.workers();
    assert_eq!((workers.len(), server.get("/").status), (1024, 200));

    // Those past the kernel's limit on nested epoll instances take connections and commands too.
    workers[..1023].iter().for_each(|worker| worker.signal(SIGSTOP));
    workers[..1023].iter().for_each(|worker| worker.freeze());
    assert_eq!(server.get("/whoami").json()["pid"], workers[1023].0);
    workers.iter().for_each(|worker| worker.signal(SIGCONT));
    assert_eq!(server.stop(), 0);
}

#[test]
fn sixty_three_listeners_are_served_and_one_more_fails_the_reload() {
    let site = fixture("");
    let bind = |count| {
        let addresses: Vec<_> = (0..count).map(|number| format!("unix:{number}.sock")).collect();
        site.write("tine.toml", format!("bind = {addresses:?}"));
    };
    bind(63);
    let server = site.spawn(site.app("--config tine.toml").env_remove("TINE_BIND")).ready();
    for count in [64, 5000] {
        bind(count);
        assert_contains(&server.try_reload().unwrap_err(), "63");
    }
    for number in 0..63 {
        let mut connection = Connection::open_unix(&site.path(&format!("{number}.sock"))).unwrap();
        assert_eq!(connection.get("/").status, 200);
    }
    assert!(!site.path("63.sock").exists());
}

#[test]
fn max_requests_replaces_a_worker_at_that_request_and_not_before() {
    let server = capped("--max-requests 50");
    let (old, mut kept) = (server.workers(), server.connect());
    (0..48).for_each(|_| _ = kept.get("/"));
    kept.get("/sleep?ms=200");
    assert_eq!(server.per_worker("pid"), [old[0].0 as u64]);
    assert_eq!(kept.get("/whoami").json()["pid"], old[0].0);
    let new = server.await_workers(1, &old);
    assert_eq!(kept.get("/whoami").json()["pid"], new[0].0);
}

#[test]
fn max_memory_spares_a_worker_that_is_just_under_it() {
    let server = capped("--max-memory 72MiB --worker-timeout 4s");
    let (old, mut kept) = (server.workers(), server.connect());
    assert_eq!(kept.get("/leak").text(), (64 << 20).to_string());
    wait_until("the leak to be measured", || server.per_worker("memory_bytes")[0] > 64 << 20);
    kept.get("/sleep?ms=200");
    assert_eq!(server.per_worker("pid"), [old[0].0 as u64]);

    let mut hoarder = server.connect();
    hoarder.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 16000000\r\n\r\n");
    hoarder.send(vec![7; 15_999_999]);
    server.await_log("will be replaced");
    assert_eq!(hoarder.send([7]).reply().unwrap().body.len(), 16_000_000);
    let new = server.await_workers(1, &old);
    assert_eq!(kept.get("/whoami").json()["pid"], new[0].0);
}

#[test]
fn a_blocked_log_holds_up_no_command_and_its_lines_wait() {
    const LINES: usize = 1500;
    let (site, (reader, mut writer)) = (fixture(""), std::io::pipe().unwrap());
    writer.write_all(&[b'\n'; 65_536]).unwrap();
    let server = site.adopt(site.app("").stderr(writer).spawn().unwrap()).ready();
    for _ in 0..LINES {
        let mut control = Connection::open_unix(&site.path("control.sock")).unwrap();
        control.send("{\"type\":\"scale\",\"workers\":2}\n");
        while !control.line().unwrap().contains("\"done\"") {}
    }
    let log = BufReader::new(reader).lines().map(Result::unwrap);
    let log = log.inspect(|line| assert!(!line.ends_with(" lines were dropped")));
    assert_eq!(log.filter(|line| line.contains("scaling to 2")).take(LINES).count(), LINES);
    drop(server);
}
