//! `ctl rollback` after a confirmed reload, and what a release is known by.

use std::fs;

use tine_tests::Signal::SIGHUP;
use tine_tests::{assert_contains, wait_for};

use super::{count_on, generation, open_sockets};
use crate::fixture;

#[test]
fn it_needs_nothing_from_the_disk_and_connections_move_back() {
    let site = fixture("");
    let deploy = |build: &str, workers: u32| {
        site.deploy(&format!("build={build} version={build}"));
        site.write("tine.toml", "env-file = 'env'");
        site.write("env", format!("COLOUR={build}\nTINE_WORKERS={workers}"));
    };
    deploy("first", 2);
    let server = site.start("--config tine.toml");
    server.expect("rollback", 1, "no generation to go back to");
    let mut sockets = open_sockets(&server, 20);
    // So that the binary is held by nothing but the master's descriptor.
    for (build, workers) in [("good", 2), ("bad", 3)] {
        deploy(build, workers);
        server.expect("reload", 0, "reload complete");
    }
    let bad = server.await_workers(3, &[]);
    for name in ["app", "tine.toml", "env"] {
        fs::remove_file(site.path(name)).unwrap();
    }

    server.expect("rollback", 0, "rolled back to the release of gen 2 (version good, binary ");
    let workers = server.await_workers(2, &bad);
    assert!(count_on(&mut sockets, 1).iter().all(|worker| workers.contains(worker)));
    assert_eq!(
        ["/build", "/variable/COLOUR"].map(|path| server.get(path).text().to_owned()),
        ["good"; 2]
    );
    server.expect("rollback", 1, "no generation to go back to");
    let outcomes: Vec<_> = server.status()["reloads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reload| format!("{} {}", reload["version"], reload["outcome"]))
        .collect();
    assert_eq!(outcomes, [r#""good" "success""#, r#""bad" "success""#, r#""good" "rollback""#]);
}

#[test]
fn the_last_line_counts_each_connection_though_there_is_no_probation_to_wait_for() {
    let server = fixture("").start("--probation 0s");
    let _sockets = open_sockets(&server, 3);
    server.site.deploy("build=next");
    for command in ["reload --force", "rollback"].repeat(15) {
        let output = server.ctl(command);
        assert_contains(&output.text, "3 moved");
        assert!(!output.text.contains("still on old code"), "{}", output.text);
    }
}

#[test]
fn the_rejected_binary_is_not_deployed_again_until_it_changes_or_is_forced() {
    let server = fixture("build=good").start("");
    let build = || server.get("/build").text().to_owned();
    server.site.deploy("build=bad");
    server.reload();
    server.expect("rollback", 0, "gen 1");
    server.expect("status", 0, "has been rolled back");
    server.reload();
    server.expect("reload", 0, "keeping the running binary");
    server.expect("upgrade", 0, "keeping the running binary");
    server.expect("reload", 0, "keeping the running binary");
    assert_eq!(build(), "good");
    server.expect("reload --force", 0, "reload complete");
    assert_eq!(build(), "bad");
    server.expect("rollback", 0, "gen 6");
    server.site.deploy("build=fixed");
    server.reload();
    assert_eq!(build(), "fixed");
}

#[test]
fn it_ends_a_reload_under_way() {
    let server = fixture("build=good").start("--probation 10m");
    server.site.deploy("build=bad");
    server.master.signal(SIGHUP);
    server.await_log("is on probation");
    server.expect("rollback", 0, "rolled back from gen 2 to gen 1");
    assert_eq!(server.status()["binary_rejected"], true);
}

#[test]
fn a_previous_binary_that_has_been_overwritten_is_not_run() {
    let server = fixture("").start("");
    server.site.deploy("build=previous");
    fs::hard_link(server.site.path("app"), server.site.path("link")).unwrap();
    server.reload();
    server.site.deploy("build=current");
    server.reload();
    wait_for("its last process to end", || fs::write(server.site.path("link"), "#!/bin/sh").ok());
    server.expect("rollback", 1, "has been overwritten");
    assert_eq!(server.get("/build").text(), "current");
}

#[test]
fn a_release_is_known_by_its_version_and_the_hash_of_its_binary() {
    let server = fixture(r#"version=1"}\x"#).start("");
    let hash = server.site.run(server.site.command("sha256sum").arg("app")).text[..12].to_owned();
    server.await_log(&format!(r#"gen 1 is version 1"}}\x, binary {hash}"#));
    assert_eq!(generation(&server, "current")["hash"], hash);
    assert_contains(
        server.get("/metrics").text(),
        &format!(r#"role="current",version="1\"}}\\x",hash="{hash}"}} 1"#),
    );
}
