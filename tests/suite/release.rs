//! This build beside the released one.

use std::path::Path;

use tine_tests::Signal::SIGHUP;
use tine_tests::{
    Server, WebSocket, assert_contains, assert_reloads_with_the_release, start_released,
};

use crate::{DEMO, FIXTURE};

#[test]
#[ignore = "needs git, and builds the release"]
fn a_released_master_reloads_into_this_build_and_back_with_its_connections() {
    assert_reloads_with_the_release("demo", Path::new(DEMO));
}

/// A released server, with this build on disk and one more line in its settings file.
fn about_to_upgrade(key: &str, value: &str) -> Server {
    let server = start_released("demo");
    let settings = server.site.read("tine.toml").replace(&format!("\n{key} ="), "\n#");
    server.site.write("tine.toml", format!("{settings}{key} = {value}\n"));
    server.site.deploy_from(&format!("cat '{DEMO}'"));
    server
}

#[test]
#[ignore = "needs git, and builds the release"]
fn a_setting_that_a_released_master_cannot_honour_fails_with_the_advice_to_restart() {
    let server = about_to_upgrade("plain-bind", "'unix:@name'");
    assert_contains(
        &server.try_reload().unwrap_err(),
        "unix:@name: the running master is too old for this (restart",
    );
    assert!(!server.site.path("@name").exists());
}

#[test]
#[ignore = "needs git, and builds the release"]
fn under_a_released_master_warnings_are_logged_and_a_missing_figure_is_no_zero() {
    let server = about_to_upgrade("env-file", "'app.env'");
    server.site.write("app.env", "TINE_QUEUE_TIMEOUT=5s\nWEB_CONCURRENCY=many");
    server.reload();
    server.await_log("ignoring WEB_CONCURRENCY");
    let status = server.site.run(&mut server.site.app("ctl status")).text;
    assert!(status.trim_end().ends_with(" -"), "{status}");
}

#[test]
#[ignore = "needs git, and builds the release"]
fn a_released_master_refuses_a_canary_and_runs_a_hook_with_a_warning() {
    let server = about_to_upgrade("smoke-path", "'/'");
    assert_contains(
        &server.try_reload().unwrap_err(),
        "--smoke-path: the running master is too old",
    );
    for words in ["ctl reload --canary", "ctl reload --force", "ctl rollback", "ctl upgrade"] {
        assert_contains(
            &server.site.run(&mut server.site.app(words)).text,
            "does not know this command",
        );
    }
    server.site.write("tine.toml", server.site.read("tine.toml").replace("smoke-path", "#"));
    server.site.deploy_from(&format!("cat '{FIXTURE}'; printf '\\nTRAITS migration=quick'"));
    server.reload();
    assert_contains(&server.site.read("events"), "migrating");
    for warning in ["too old for before_release", "too old to roll back for errors"] {
        assert_contains(&server.log(), warning);
    }
}

#[test]
#[ignore = "needs git, and builds the release"]
fn beside_released_workers_a_build_on_probation_gets_its_fair_share() {
    let server = about_to_upgrade("probation", "'10m'");
    let _sockets: Vec<_> = (0..80).map(|_| WebSocket::open(server.address, "/ws")).collect();
    server.master.signal(SIGHUP);
    server.await_log("is on probation");
    let untried = (0..300).filter(|_| server.get("/whoami").json()["generation"] == 2).count();
    assert!((50..=130).contains(&untried), "{untried} of 300");
}
