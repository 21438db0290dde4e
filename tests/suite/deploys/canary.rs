//! `ctl reload --canary`, and how it ends.

use tine_tests::Signal::{SIGHUP, SIGKILL};
use tine_tests::{Process, Server, assert_contains, wait_until};

use super::{count_on, generation, open_sockets, under_load};
use crate::fixture;

fn start_canary(server: &Server, traits: &str) -> Process {
    let old = server.workers();
    server.site.deploy(traits);
    server.expect("reload --canary", 0, "serves with 1 worker beside the old ones");
    assert_eq!(server.status()["binary_changed"], false, "the canary runs the binary on disk");
    server.workers().into_iter().find(|worker| !old.contains(worker)).unwrap()
}

#[test]
fn among_four_workers_it_gets_a_fifth_of_new_connections_and_is_shown_beside_them() {
    let server = fixture("build=old version=1.0").start("--workers 4");
    (0..50).for_each(|_| _ = server.get("/"));
    start_canary(&server, "build=new version=2.0");
    let met = (0..500).filter(|_| server.get("/build").text() == "new").count() as u64;
    assert!((75..=110).contains(&met), "{met} of 500");
    wait_until("the figures", || {
        generation(&server, "canary")["requests"] == met
            && generation(&server, "current")["requests"] == 500 - met
    });
    wait_until("the metrics", || {
        server.metric(r#"tine_release_requests_total{generation="2"}"#) >= met as f64
    });
    assert_contains(
        server.get("/metrics").text(),
        r#"tine_release_info{generation="2",role="canary",version="2.0",hash=""#,
    );
    let table = server.ctl("status").text;
    let row = table.lines().find(|line| line.contains("2  canary")).expect(&table);
    assert!(row.contains(" ms ") && row.ends_with("  2.0"), "{table}");
}

#[test]
fn websockets_survive_it_its_rollback_and_its_promotion() {
    let server = fixture("").start("--workers 4");
    let (old, canary) = (server.workers(), start_canary(&server, "build=first"));
    let mut sockets = open_sockets(&server, 100);
    assert!(count_on(&mut sockets, 1).contains(&canary));
    server.expect("rollback", 0, "rolled back from gen 2 to gen 1 (version 0, binary ");
    assert_eq!(server.await_workers(4, &[canary]), old);
    count_on(&mut sockets, 2);

    start_canary(&server, "build=second");
    count_on(&mut sockets, 3);
    server.expect("promote", 0, "gen 3 serves");
    let new = server.await_workers(4, &old);
    assert!(count_on(&mut sockets, 4).iter().all(|worker| new.contains(worker)));
    server.expect("promote", 1, "there is no canary");
}

#[test]
fn meanwhile_a_hup_waits_ctl_is_refused_and_scaling_works() {
    let mut server = fixture("").start("");
    start_canary(&server, "");
    for words in ["reload", "reload --canary", "upgrade"] {
        server.expect(words, 1, "a canary is under way");
    }
    server.master.signal(SIGHUP);
    server.await_log("the reload waits until the canary");
    // The canary is owed a connection, and an old worker has far fewer: neither may wait for the other.
    let held = open_sockets(&server, 30);
    server.expect("scale 3", 0, "3 workers");
    assert!((0..30).all(|_| server.get("/").status == 200));
    drop(held);
    assert_eq!((server.workers().len(), server.status()["state"].as_str()), (4, Some("canary")));
    server.expect("promote", 0, "gen 2 serves");
    server.await_log("reload complete: gen 3");

    start_canary(&server, "");
    assert_eq!(server.stop(), 0);
}

#[test]
fn its_crash_or_its_errors_end_it() {
    let server = fixture("").start("");
    let canary = start_canary(&server, "build=new");
    server.master.signal(SIGHUP);
    server.await_log("the reload waits");
    canary.signal(SIGKILL);
    server.await_log("reload complete: gen 3");
    assert_eq!(server.get("/build").text(), "");
    start_canary(&server, "answers=500");
    under_load(&server, false, || {
        server.await_log("rolled back from gen 4 to gen 3: gen 4 has errors")
    });
}
