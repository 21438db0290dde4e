//! `watch`, as during development.

use tine_tests::{WebSocket, wait_until};

use crate::fixture;

#[test]
fn a_new_binary_is_reloaded_into_once_it_is_whole_and_a_broken_one_is_tried_once() {
    let site = fixture("");
    let server = site.start("--watch");
    let mut socket = WebSocket::open(server.target, "/ws");
    let shell = |script: &str| {
        assert_eq!(
            site.run(site.command("sh").args(["-c", script]).env("BINARY", crate::FIXTURE)).code,
            0
        )
    };
    let await_build = |build| {
        wait_until("the new build", || {
            server.get("/build").text() == build && server.status()["state"] == "serving"
        })
    };

    // A slow writer. Its pauses outlast several of the master's looks.
    shell(
        "rm app; sleep 0.5; head -c 100000 $BINARY >app; chmod +x app; sleep 1; (tail -c +100001 $BINARY; printf '\nTRAITS build=2') >>app",
    );
    await_build("2");
    assert_eq!(server.status()["generation"], 2);

    site.deploy_from("echo '#!/bin/false'");
    server.await_log("rolled back");
    shell("sleep 1");
    site.deploy("build=3");
    await_build("3");
    assert_eq!((socket.send("").counted().0, server.status()["generation"].as_u64()), (1, Some(4)));
}
