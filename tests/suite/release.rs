//! This build beside the released ones, which speak another protocol to their children.

use std::fs;
use std::path::Path;

use tine_tests::{Load, Server, Site, WebSocket, assert_contains, released};

use crate::DEMO;

/// Each release's commit, and one of its programs.
const RELEASES: [(&str, &str); 2] = [("e8b8dad", "demo"), ("254a93f", "fixture")];

/// The server refuses to reload into `build`, says what to do, and serves on as it was.
fn assert_refuses(server: &Server, build: &Path) {
    let (workers, load) = (server.workers(), Load::start(server.address, 2, 2));
    let mut socket = WebSocket::open(server.address, "/ws");
    server.site.deploy_from(&format!("cat '{}'", build.display()));
    let outcome = server.site.run(&mut server.site.wrapped(&[DEMO, "ctl"], "reload"));
    assert_eq!(outcome.code, 1);
    assert_contains(&outcome.text, "restart");
    assert_eq!(server.site.run(&mut server.site.wrapped(&[DEMO, "ctl"], "upgrade")).code, 1);
    assert_eq!(server.site.run(&mut server.site.wrapped(&[DEMO, "ctl"], "status")).code, 0);
    assert_eq!((socket.send("").counted().0, server.workers()), (1, workers));
    load.assert_unharmed();
}

#[test]
#[ignore = "needs git, and builds the release"]
fn a_released_master_refuses_this_build_with_the_advice_to_restart_and_serves_on() {
    for (commit, program) in RELEASES {
        let mut server = Site::new(released(commit, program)).start("");
        assert_refuses(&server, Path::new(DEMO));
        assert_eq!(server.stop(), 0);
    }
}

#[test]
#[ignore = "needs git, and builds the release"]
fn this_master_refuses_a_released_build_likewise() {
    for (commit, program) in RELEASES {
        let build = released(commit, program);
        assert_refuses(&Site::new(DEMO).start(""), &build);
    }
}

#[test]
fn the_settings_file_of_e8b8dad_still_starts_a_server() {
    let site = Site::new(DEMO);
    site.write("tine.toml", fs::read("release/settings.toml").unwrap());
    let mut server =
        site.spawn(site.command(site.path("app")).args(["--config", "tine.toml"])).ready();
    assert_eq!(server.get("/ready").status, 200);
    server.reload();
    assert_eq!(server.stop(), 0);
}
