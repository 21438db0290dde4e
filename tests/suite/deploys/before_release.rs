//! The hook for migrations.

use std::time::{Duration, Instant};

use nix::unistd::geteuid;
use tine_tests::Signal::{SIGHUP, SIGKILL};
use tine_tests::{Server, assert_contains, wait_until};

use crate::fixture;

fn migrations(server: &Server) -> usize {
    server.site.read("events").matches("migrating").count()
}

#[test]
fn it_runs_once_per_generation_as_the_user_and_not_for_replacements_rollbacks_or_checks() {
    let site = fixture("migration=quick");
    site.run(site.command("sh").args(["-c", "touch events && chmod 666 events"]));
    assert_eq!(site.run(&mut site.app("--check")).code, 0);
    let (flags, user) =
        if geteuid().is_root() { ("--user 65534", 65534) } else { ("", geteuid().as_raw()) };
    let server = site.start(flags);
    site.deploy("migration=quick build=next");
    server.reload();
    let old = server.await_workers(2, &[]);
    server.templates().into_iter().chain(old.clone()).for_each(|process| process.signal(SIGKILL));
    server.await_workers(2, &old);
    server.expect("rollback", 0, "gen 1");
    server.expect("upgrade", 0, "upgrade complete");
    assert_eq!(site.read("events"), format!("migrating as {user}\n").repeat(2));
}

#[test]
fn its_failure_fails_the_reload_or_the_start() {
    let server = fixture("").start("");
    for (kind, cause) in [
        ("fails", "before_release: the column exists"),
        ("crashes", "before_release ended with exit status 3"),
    ] {
        server.site.deploy(&format!("migration={kind}"));
        server.expect("reload", 1, cause);
        let site = fixture(&format!("migration={kind}"));
        let output = site.run(&mut site.app(""));
        assert_eq!(output.code, 1);
        assert_contains(&output.text, cause);
    }
}

#[test]
fn it_comes_before_any_worker_and_outside_start_timeout() {
    let server = fixture("").start("--start-timeout 2s");
    server.site.deploy("migration=waits");
    server.master.signal(SIGHUP);
    wait_until("the hook", || migrations(&server) == 1);
    let began = Instant::now();
    wait_until("the timeout to pass", || {
        assert_eq!(server.per_worker("generation"), [1, 1]);
        began.elapsed() > Duration::from_millis(2500)
    });
    server.site.write("go", "");
    server.await_log("reload complete: gen 2");
}

#[test]
fn a_rollback_and_a_stop_set_its_token_and_then_cut_it() {
    for (kind, code, stopped) in [("waits", 0, 2), ("hangs", 1, 0)] {
        let mut server = fixture("").start("--drain-timeout 1s");
        for round in 1..=2 {
            server.site.deploy(&format!("migration={kind}"));
            server.master.signal(SIGHUP);
            wait_until("the hook", || migrations(&server) == round);
            if round == 1 {
                server.expect("rollback", 0, "rolled back");
            }
        }
        assert_eq!(server.stop(), code);
        assert_eq!(server.site.read("events").matches("stopped: true").count(), stopped);
    }
}
