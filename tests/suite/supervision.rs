//! Keeping N healthy workers: crashes, the watchdog, recycling, scaling and balance.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use nix::unistd::{Uid, User};
use tine_tests::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1};
use tine_tests::{Load, Server, assert_contains, raise_descriptor_limit, wait_until};

use crate::fixture;
use crate::hand_off::MANY_DESCRIPTORS;

fn restarts(server: &Server, cause: &str) -> f64 {
    server.metric(&format!("tine_worker_restarts_total{{cause=\"{cause}\"}}"))
}

#[test]
fn ps_and_the_log_tell_the_processes_apart() {
    let server = fixture("").start("--workers 1");
    let worker = server.workers()[0];
    assert_eq!(
        [server.master, server.templates()[0], worker].map(|process| process.read("comm")),
        ["app master\n", "app template\n", "app worker\n"]
    );
    assert!(worker.read("cmdline").starts_with("app: worker gen 1 #0"));
    server.await_log(&format!(
        "master[{}] gen 1: worker[{}] gen 1 #0 is ready",
        server.master.0, worker.0
    ));
    server.master.signal(SIGUSR1);
    server.await_log("CONNECTIONS");
}

#[test]
fn killed_workers_are_logged_reaped_and_replaced_and_the_backlog_is_served() {
    let server = fixture("").start("");
    let old = server.workers();
    old.iter().for_each(|worker| worker.freeze());
    let mut queued = server.connect();
    queued.ask("/");
    old.iter().for_each(|worker| worker.signal(SIGKILL));
    assert_eq!(queued.reply().unwrap().status, 200);
    server.await_workers(2, &old);
    assert!(!old.iter().any(|worker| worker.exists()));
    server.await_log(&format!("worker[{}] gen 1 #0 ended with signal: 9", old[0].0));
    assert_eq!(restarts(&server, "crash"), 2.0);
}

#[test]
fn a_killed_template_comes_back_and_its_workers_serve_on() {
    let server = fixture("").start("");
    let (load, workers, template) =
        (Load::start(server.address, 4, 1), server.workers(), server.templates()[0]);
    template.signal(SIGKILL);
    wait_until("a new template", || !template.exists() && server.templates().len() == 1);
    assert_eq!(server.workers(), workers);
    server.await_log("ended with signal: 9");
    load.assert_unharmed();
}

#[test]
fn when_the_master_is_killed_the_workers_drain_and_free_the_port() {
    let mut server = fixture("hooks").start("--workers 1 --drain-timeout 3s");
    let (mut patient, mut stuck) = (server.connect(), server.connect());
    assert_eq!(server.get("/shell?script=sleep+600+%3E/dev/null+2%3E%261+%26").status, 200);
    patient.ask("/gated");
    stuck.ask("/hang");
    server.await_total("active_requests", 2);
    server.master.signal(SIGKILL);
    server.await_master();
    server.await_log("the master is gone");
    server.site.write("go", "");
    assert_eq!(patient.reply().unwrap().text(), "passed");
    wait_until("all processes to end", || server.site.processes().is_empty());
    assert_contains(&server.site.read("events"), "hook first");
    wait_until("the port to be free", || TcpListener::bind(server.address).is_ok());
}

#[test]
fn nothing_outlives_a_master_that_is_killed_while_starting_idle_or_with_a_blocked_loop() {
    for traits in ["preload-hangs", "set-up-waits"] {
        let site = fixture(traits);
        let server = site.spawn(&mut site.app(""));
        wait_until("the slow part", || !site.read("events").is_empty());
        server.master.signal(SIGKILL);
        wait_until("all processes to end", || site.processes().is_empty());
    }
    for (flags, blocked) in [("--drain-timeout 10m", 0), ("--drain-timeout 200ms", 1)] {
        let server = fixture("").start(flags);
        let mut clients: Vec<_> = (0..blocked).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.ask("/block?ms=600000"));
        server.await_total("active_requests", blocked);
        server.master.signal(SIGKILL);
        wait_until("all processes to end", || server.site.processes().is_empty());
        wait_until("the port to be free", || TcpListener::bind(server.address).is_ok());
    }
}

#[test]
fn a_first_start_that_fails_exits_1_with_the_cause() {
    let causes = [
        ("set-up-fails", "the database is down"),
        ("preload-fails", "the catalogue is corrupt"),
        ("check", "it is still cold"),
        ("main-thread=tokio-rt-worker", "replace #[tokio::main] with #[tine::main]"),
    ];
    for (traits, cause) in causes {
        let site = fixture(traits);
        let output = site.run(&mut site.app("--start-timeout 2s"));
        assert_eq!((output.code, site.processes()), (1, Vec::new()));
        assert_contains(&output.text, cause);
    }
}

#[test]
fn workers_that_keep_failing_are_tried_ever_more_slowly_until_they_recover() {
    let mut server = fixture("").start("--workers 1");
    for recovers in [true, false] {
        let (old, earlier) = (server.workers(), server.log().matches("backing off").count());
        server.site.write("database-is-down", "");
        old[0].signal(SIGKILL);
        wait_until("a back-off", || server.log().matches("backing off").count() >= earlier + 2);
        if recovers {
            fs::remove_file(server.site.path("database-is-down")).unwrap();
            server.await_workers(1, &old);
        }
    }
    assert_contains(&server.log(), "backing off for 200ms");
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_readiness_check_gates_a_new_worker() {
    let server = fixture("").start("--workers 1");
    let old = server.workers();
    server.site.deploy("check");
    server.master.signal(SIGHUP);
    wait_until("the new worker", || server.per_worker("pid").len() == 2);
    assert_eq!(server.get("/sleep?ms=300").status, 200);
    assert_eq!(server.workers(), old);
    server.site.write("go", "");
    server.await_workers(1, &old);
}

#[test]
fn a_workers_memory_is_known_from_the_moment_that_it_serves() {
    let server = fixture("").start("--workers 1 --probation 10m");
    server.master.signal(SIGHUP);
    server.await_log("is on probation");
    let memory = server.per_worker("memory_bytes");
    assert!(memory.len() == 2 && !memory.contains(&0), "{memory:?}");
}

#[test]
fn the_watchdog_kills_a_silent_loop_but_not_a_slow_handler() {
    let server = fixture("").start("--workers 1 --worker-timeout 1s");
    let old = server.workers();
    assert_eq!(server.get("/sleep?ms=2000").status, 200);
    assert!(server.connect().ask("/block?ms=600000").reply().is_err());
    server.await_workers(1, &old);
    assert_eq!(restarts(&server, "watchdog"), 1.0);
}

#[test]
fn the_watchdog_spares_a_slow_retirement_and_a_slow_drain() {
    let mut server = fixture("").start("--workers 1 --worker-timeout 1s");
    let (mut retiring, mut draining) = (server.connect(), server.connect());
    retiring.ask("/sleep?ms=3000");
    server.await_total("active_requests", 1);
    server.reload();
    wait_until("the move", || draining.get("/whoami").json()["generation"] == 2);
    draining.ask("/sleep?ms=3000");
    server.begin_stop(SIGTERM);
    assert_eq!([retiring, draining].map(|mut slow| slow.reply().unwrap().status), [200, 200]);
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_tree_that_was_frozen_for_three_watchdog_periods_loses_no_worker() {
    let server = fixture("").start("--worker-timeout 1s");
    let workers = server.workers();
    // The workers go first, so that the master has seen their last heartbeats.
    workers.iter().for_each(|worker| worker.freeze());
    std::thread::sleep(Duration::from_millis(300));
    server.site.processes().into_iter().for_each(|process| process.freeze());
    std::thread::sleep(Duration::from_secs(3));
    // The master wakes first, and looks while the workers are still silent.
    server.master.signal(SIGCONT);
    assert_eq!(server.workers(), workers);
    server.site.processes().into_iter().for_each(|process| process.signal(SIGCONT));
    assert_eq!(server.get("/sleep?ms=1500").status, 200);
    assert_eq!(server.workers(), workers);
}

#[test]
#[ignore = "needs faketime"]
fn jumps_of_the_wall_clock_lose_no_worker() {
    let site = fixture("");
    site.write("clock", "+0");

    let library =
        site.run(site.command("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"])).text;
    let mut command = site.app("--worker-timeout 1s");
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", site.path("clock"));
    command.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    let server = site.spawn(&mut command).ready();
    let (workers, mut kept) = (server.workers(), server.connect());
    let mut year =
        || kept.get("/sleep?ms=1200").header("date").unwrap().split(' ').nth(3).unwrap().to_owned();
    let years = ["+0", "+3y", "-3y"].map(|offset| {
        site.write("clock", offset);
        year()
    });
    // This shows that the jumps take effect.
    assert!(years[0] < years[1], "{years:?}");
    assert_eq!(server.workers(), workers);
}

#[test]
fn an_applications_own_logger_gets_every_line() {
    let mut server = fixture("own-logger hooks").start("");
    assert_eq!(server.stop(), 0);
    assert!(server.log().lines().all(|line| line.starts_with("own ")));
    assert_contains(&server.log(), "gen 1: hook \"last\" finished");
}

#[test]
fn a_panic_in_a_handler_is_a_500_and_elsewhere_a_graceful_replacement() {
    let server = fixture("hooks").start("--workers 1");
    let (old, mut kept) = (server.workers(), server.connect());
    assert_eq!(["/panic", "/inline-panic", "/"].map(|path| kept.get(path).status), [500, 500, 200]);
    assert_eq!(restarts(&server, "panic"), 0.0);
    kept.get("/stray-panic");
    let new = server.await_workers(1, &old);
    assert_eq!(kept.get("/whoami").json()["pid"], new[0].0);
    assert_eq!(
        (server.site.read("events").as_str(), restarts(&server, "panic")),
        ("hook last\nhook first\n", 1.0)
    );
}

#[test]
fn a_task_that_dies_has_its_worker_replaced() {
    let server = fixture("task").start("--workers 1");
    let old = server.workers();
    server.site.write("poison", "");
    server.await_workers(1, &old);
    server.await_log("task \"consumer\" failed: it ate poison");
    wait_until("the successor's task", || server.site.read("events").matches("began").count() == 2);
}

#[test]
fn with_a_tiny_max_requests_pids_change_nothing_fails_and_n_stay_ready() {
    let server = fixture("").start("--max-requests 5");
    let load = Load::start(server.address, 8, 2);
    wait_until("many replacements", || {
        assert!(server.workers().len() >= 2);
        restarts(&server, "max_requests") >= 50.0
    });
    load.assert_unharmed();
}

#[test]
fn age_memory_and_term_each_replace_a_worker_without_closing_its_connections() {
    for (flags, path, cause) in [
        ("--max-age 1s", "/", "max_age"),
        ("--max-memory 40MiB", "/leak", "max_memory"),
        ("", "/", "signal"),
    ] {
        let server = fixture("").start(&format!("--workers 1 {flags}"));
        let (old, mut kept) = (server.workers(), server.connect());
        kept.get(path);
        if cause == "signal" {
            old[0].signal(SIGTERM);
        }
        server.await_workers(1, &old);
        assert_ne!(kept.get("/whoami").json()["pid"], old[0].0);
        assert!(restarts(&server, cause) >= 1.0);
    }
}

#[test]
fn ttin_and_ttou_scale_but_never_below_one() {
    let server = fixture("").start("");
    let load = Load::start(server.address, 16, 1);
    for (signal, count) in [(SIGTTIN, 3), (SIGTTOU, 2), (SIGTTOU, 1), (SIGTTOU, 1)] {
        let earlier = server.log().matches("scaling to").count();
        server.master.signal(signal);
        wait_until("the signal", || server.log().matches("scaling to").count() > earlier);
        server.await_workers(count, &[]);
    }
    load.assert_unharmed();
}

#[test]
fn two_thousand_connections_spread_evenly_over_four_workers() {
    let _turn = MANY_DESCRIPTORS.lock();
    raise_descriptor_limit(4096);
    for is_burst in [true, false] {
        let server = fixture("").start("--workers 4 --header-timeout 10m");
        let connect = |_| {
            let mut connection = server.connect();
            (!is_burst).then(|| connection.get("/"));
            connection
        };
        let _connections: Vec<_> = (0..2000).map(connect).collect();
        server.await_total("connections", 2000);
        let shares = server.per_worker("connections");
        assert!(
            shares.iter().max().unwrap() * 10 <= shares.iter().min().unwrap() * 11,
            "{shares:?}"
        );
    }
}

#[test]
fn a_stuck_worker_with_few_connections_does_not_stall_the_others() {
    let server = fixture("").start("");
    server.workers()[0].freeze();
    let mut connections: Vec<_> = (0..100).map(|_| server.connect()).collect();
    assert!(connections.iter_mut().all(|connection| connection.get("/").status == 200));
}

#[test]
fn a_handlers_subprocess_inherits_three_descriptors_and_no_signal_state() {
    let site = fixture("");
    let hostile_parent = "trap '' HUP TSTP; exec 7</dev/null; exec ./app";
    let server = site.spawn(&mut site.wrapped(&["sh", "-c", hostile_parent], "")).ready();
    server.reload();
    let shell = |script: &str| {
        server.get(&format!("/shell?script={}", script.replace(' ', "+"))).text().to_owned()
    };
    // The fourth is that of `ls` for the directory.
    assert_eq!(shell("exec ls /proc/self/fd"), "0\n1\n2\n3\n");
    for mask in shell("exec grep -e SigBlk -e SigIgn /proc/self/status").lines() {
        // glibc's posix_spawn ignores its own two signals, 32 and 33.
        assert_eq!(u64::from_str_radix(&mask[8..], 16).unwrap() & !(0b11 << 31), 0, "{mask}");
    }
    assert_eq!(server.get("/variable/TINE_TEMPLATE_SOCKET").text(), "");
}

#[test]
fn user_and_group_apply_to_templates_and_workers_or_need_root() {
    let site = fixture("");
    let nobody = User::from_name("nobody").unwrap().unwrap();
    if !Uid::effective().is_root() {
        return assert_contains(
            &site.run(&mut site.app("--user root")).text,
            "start the server as root",
        );
    }
    let mut server = site.start("--user nobody --group 12345");
    server.reload();
    for process in server.await_workers(2, &[]).into_iter().chain(server.templates()) {
        let status = process.read("status");
        assert_contains(&status, &format!("Uid:\t{0}\t{0}\t{0}", nobody.uid));
        assert_contains(&status, "Gid:\t12345\t12345\t12345");
        assert_contains(&status, "Groups:\t12345 \n");
    }
    assert_eq!(server.get("/variable/USER").text(), "nobody");
    server.master.signal(SIGKILL);
    server.await_master();
    wait_until("all processes to end", || site.processes().is_empty());
    assert_contains(&site.run(&mut site.app("--user no-such-user")).text, "there is no user");
}
