//! `ctl upgrade`.

use std::fs;
use std::thread;

use tine_tests::Signal::{SIGHUP, SIGKILL, SIGTERM, SIGTTIN};
use tine_tests::{Connection, Load, WebSocket, assert_contains, released, wait_until};

use super::{count_on, open_sockets};
use crate::fixture;

#[test]
fn twenty_under_load_keep_the_pid_the_workers_and_every_connection() {
    let mut server =
        fixture("").start("--pidfile master.pid --bind 127.0.0.1:0 --bind unix:app.sock");
    let (workers, load) = (server.workers(), Load::start(server.target, 4, 2));
    let (mut sockets, mut news) =
        (open_sockets(&server, 200), WebSocket::open(server.target, "/ws/news"));
    let (mut sizes, mut requests) = (Vec::new(), 0.0);
    for round in 1..=20 {
        server.site.deploy(&format!("version={round}"));
        server.expect("upgrade", 0, &format!("the master is version {round}, binary "));
        assert_eq!(
            server.connect().post("/publish", format!("{round}").as_bytes()).unwrap().status,
            204
        );
        assert_eq!(news.text(), format!("{round}"));
        count_on(&mut sockets, round);
        let now = server.metric(r#"tine_requests_total{class="2xx"}"#);
        assert!(std::mem::replace(&mut requests, now) < now);
        sizes.push((server.master.descriptors(), server.master.number("status", "RssAnon:")));
    }
    load.assert_unharmed();
    let (first, last) = (sizes[1], sizes[19]);
    assert!(last.0 <= first.0 + 1 && last.1 < first.1 + 500, "{sizes:?}");
    assert_eq!(
        (server.status()["pid"].as_i64(), server.workers()),
        (Some(server.master.0.into()), workers.clone())
    );
    assert_contains(
        &server.site.run(&mut server.site.app("--pidfile master.pid")).text,
        "already running",
    );

    // It supervises as before, and clears up after itself.
    workers[0].signal(SIGKILL);
    server.await_workers(2, &workers[..1]);
    server.reload();
    assert_eq!(Connection::open_unix(&server.site.path("app.sock")).unwrap().get("/").status, 200);
    drop((sockets, news));
    assert_eq!(server.stop(), 0);
    assert!(
        !["master.pid", "app.sock", "control.sock"]
            .iter()
            .any(|name| server.site.path(name).exists())
    );
}

#[test]
fn a_binary_that_is_broken_or_is_not_tine_changes_nothing() {
    let server = fixture("").start("");
    let (exe, processes) =
        (fs::read_link(format!("/proc/{}/exe", server.master.0)).unwrap(), server.site.processes());
    for script in
        ["cat /bin/true", "head -c 100000 $BINARY", "true", "printf '#!/bin/sh\\nexec %s' $BINARY"]
    {
        server.site.deploy_from(script);
        server.expect("upgrade", 1, "upgrade refused");
    }
    for (traits, cause) in
        [("main-panics", "DATABASE_URL is not set"), ("main-thread", "2 threads run")]
    {
        server.site.deploy(traits);
        server.expect("upgrade", 1, cause);
    }
    fs::remove_file(server.site.path("app")).unwrap();
    server.expect("upgrade", 1, "cannot open");
    assert_eq!(server.site.processes(), processes);
    assert_eq!(
        fs::read_link(format!("/proc/{}/exe", server.master.0)).unwrap().to_str(),
        Some(&*format!("{} (deleted)", exe.display()))
    );
    assert_eq!(server.get("/").status, 200);
}

#[test]
#[ignore = "needs git, and builds the release"]
fn a_build_that_has_no_upgrade_is_refused_and_starts_no_second_server() {
    let release = format!("cat '{}'", released("e8b8dad", "demo").display());
    let server = fixture("").start("");
    server.site.deploy_from(&release);
    server.expect("upgrade", 1, "upgrade refused, and nothing has changed");
    assert_eq!(server.site.processes().len(), 4);
}

#[test]
fn signals_exits_and_commands_that_come_in_the_middle_are_not_lost() {
    for signal in [SIGHUP, SIGTERM, SIGTTIN] {
        let mut server = fixture("").start("--pidfile master.pid");
        let workers = server.workers();
        server.site.deploy("slow-upgrade");
        thread::scope(|scope| {
            scope.spawn(|| server.expect("upgrade", 0, "upgrade complete"));
            wait_until("the exec", || server.site.read("events").contains("upgrading"));
            server.master.signal(signal);
            let mut asking = Connection::open_unix(&server.site.path("control.sock")).unwrap();
            asking.send("{\"type\":\"status\"}\n");
            if signal == SIGTTIN {
                workers[0].signal(SIGKILL);
                wait_until("its exit", || workers[0].read("status").contains("zombie"));
            }
            assert_eq!(server.get("/").status, 200);
            server.site.write("go", "");
            assert_contains(&asking.line().unwrap(), "\"workers\"");
        });
        match signal {
            SIGHUP => server.await_log("reload complete: gen 2"),
            SIGTERM => assert_eq!(server.exit_code(), 0),
            _ => drop(server.await_workers(3, &workers[..1])),
        }
    }
}

#[test]
fn one_that_waits_for_a_reload_is_refused_if_that_fails() {
    let server = fixture("").start("--probation 10m");
    server.site.deploy("crashes-after=2000");
    server.master.signal(SIGHUP);
    server.await_log("reloading");
    server.expect("upgrade", 1, "upgrade refused, and nothing has changed: reload failed");
}

#[test]
fn it_waits_for_a_reload_but_not_for_retirements_and_keeps_the_way_back() {
    let server = fixture("build=first").start("--workers 1 --probation 500ms");
    let mut slow = server.connect();
    slow.ask("/gated");
    server.await_total("active_requests", 1);
    server.site.deploy("build=second");
    server.master.signal(SIGHUP);
    server.await_log("reloading");
    let output = server.ctl("upgrade").text;
    assert!(
        output.find("reload complete").expect(&output)
            < output.find("upgrade complete").expect(&output)
    );
    assert_eq!(server.status()["master_is_older"], false);
    server.site.write("go", "");
    assert_eq!(slow.reply().unwrap().text(), "passed");
    server.await_log("exited: finished 1 request");

    server.expect("rollback", 0, "gen 1");
    assert_eq!(
        (server.get("/build").text(), &server.status()["master_is_older"]),
        ("first", &false.into())
    );
    server.site.deploy("build=third");
    server.reload();
    server.expect("status", 0, "the master is older than its workers");
    assert_eq!(server.status()["reloads"].as_array().unwrap().len(), 3);
}
