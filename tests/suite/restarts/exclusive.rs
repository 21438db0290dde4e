//! `exclusive`, with a database that two processes cannot open.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tine_tests::Signal::{SIGKILL, SIGTERM};
use tine_tests::{Connection, Load, Server, WebSocket, assert_contains};

use crate::deploys::{count_on, meanwhile, open_sockets};
use crate::fixture;

fn start(traits: &str) -> Server {
    fixture(traits).start("--exclusive --workers 1")
}

fn count(connection: &mut Connection, key: &str) -> u64 {
    connection.post(&format!("/count?{key}"), b"").unwrap().text().parse().unwrap()
}

#[test]
fn redb_reloads_twenty_times_under_load_and_a_broken_release_costs_only_a_pause() {
    let mut server = start("redb=migrated");
    let (load, mut sockets) = (Load::start(server.target, 4, 2), open_sockets(&server, 200));
    let writes = AtomicU64::new(0);
    let write = |kept: &mut Connection| count(kept, "writes") == writes.fetch_add(1, Relaxed) + 1;
    let reloads = || {
        for round in 1..=20 {
            if round == 10 {
                server.site.deploy("redb=migrated set-up-fails");
                server.expect("reload", 1, "the database is down");
                assert_eq!(server.get("/build").text(), "9");
            }
            server.site.deploy(&format!("redb=migrated build={round}"));
            server.expect("reload", 0, "0 unmovable, 0 unrestorable, 0 lost");
            assert_eq!(server.get("/build").text(), round.to_string());
            count_on(&mut sockets, round);
        }
    };
    assert_eq!(meanwhile(1, || server.connect(), write, reloads), 0);
    load.assert_unharmed();
    // The start's, each reload's, the broken one's, and this one.
    assert_eq!(count(&mut server.connect(), "migrations"), 23);
    drop(sockets);
    assert_eq!(server.stop(), 0);
}

#[test]
fn recycling_a_crash_and_a_rollback_are_exclusive_too() {
    let server = start("redb build=first");
    let mut sockets = open_sockets(&server, 5);
    let old = server.workers();
    old[0].signal(SIGTERM);
    server.await_workers(1, &old);
    count_on(&mut sockets, 1);

    server.site.deploy("redb build=second");
    server.reload();
    server.expect("rollback", 0, "gen 1");
    assert_eq!(server.get("/build").text(), "first");
    count_on(&mut sockets, 2);
    assert!(!server.log().contains(" ERROR "), "{}", server.log());

    let old = server.workers();
    old[0].signal(SIGKILL);
    server.await_workers(1, &old);
    assert_eq!(count(&mut server.connect(), "after"), 1);
}

#[test]
fn a_failure_at_any_step_brings_the_old_release_back_with_the_sessions() {
    let server = start("redb build=first");
    let mut cart = WebSocket::open(server.target, "/ws/cart");
    assert_eq!(cart.send("").text(), "1 items");
    let failures = [
        ("main-panics", "DATABASE_URL is not set"),
        ("migration=fails", "the column exists"),
        ("preload-fails", "the catalogue is corrupt"),
        ("cart=retyped", "route /ws/cart"),
    ];
    for (items, (traits, cause)) in (2..).zip(failures) {
        server.site.deploy(&format!("redb {traits}"));
        server.expect("reload", 1, cause);
        assert_eq!(cart.send("").text(), format!("{items} items"));
        assert_eq!(server.get("/build").text(), "first");
    }
}

#[test]
fn a_canary_and_a_second_worker_are_refused_with_the_reason() {
    let server = start("redb");
    server.expect("reload --canary", 1, "exclusive");
    server.expect("scale 2", 1, "exclusive");
    let output = server.site.run(&mut server.site.app("--check --exclusive --workers 2"));
    assert_eq!(output.code, 2);
    assert_contains(&output.text, "exclusive");
}

#[test]
fn without_the_setting_the_error_names_it_and_a_reload_can_turn_it_on() {
    let site = fixture("redb");
    site.write("app.toml", "");
    let server = site.start("--workers 1 --config app.toml");
    server.expect("reload", 1, "set exclusive");
    site.write("app.toml", "exclusive = true");
    server.expect("reload", 0, "reload complete");
}
