//! The control socket, and `ctl`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::unistd::Uid;
use serde_json::Value;
use tine_tests::{Connection, assert_contains};

use crate::fixture;

#[test]
fn status_shows_the_workers_the_last_reload_and_a_stale_build() {
    let server = fixture("").start("--workers 1");
    let mut busy = server.connect();
    busy.get("/");
    busy.ask("/hang");
    server.await_total("active_requests", 1);
    let status: Value = serde_json::from_str(&server.ctl("status --json").text).unwrap();
    assert_eq!(
        (&status["pid"], &status["state"], &status["generation"]),
        (&server.master.0.into(), &"serving".into(), &1.into())
    );
    for field in ["generation", "connections", "active_requests", "requests"] {
        assert_eq!(status["workers"][0][field], 1, "{field}");
    }
    assert!(!server.ctl("status").text.contains("warning"));

    server.site.deploy("preload-fails");
    let is_stale = || server.ctl("status").text.contains("warning: the running build is no longer");
    tine_tests::wait_until("the warning", is_stale);
    server.try_reload().unwrap_err();
    let table = server.ctl("status").text;
    for part in
        ["the catalogue is corrupt", "has been rolled back", &server.workers()[0].0.to_string()]
    {
        assert_contains(&table, part);
    }
}

#[test]
fn reload_shows_progress_and_exits_with_the_outcome() {
    let server = fixture("").start("");
    let good = server.ctl("reload");
    assert_eq!((good.code, &server.get("/whoami").json()["generation"]), (0, &2.into()));
    assert_contains(&good.text, "on probation");

    server.site.deploy("set-up-fails");
    let bad = server.ctl("reload");
    assert_eq!(bad.code, 1);
    assert_contains(bad.text.lines().last().unwrap(), "the database is down");
}

#[test]
fn ctl_finds_the_socket_in_the_settings_file_and_needs_no_good_file_otherwise() {
    let site = fixture("");
    site.write("tine.toml", "control = 'control.sock'");
    let server = site.start("--config tine.toml");
    assert_eq!(
        site.run(site.app("ctl status --config tine.toml").env_remove("TINE_CONTROL")).code,
        0
    );
    site.write("tine.toml", "workers = many");
    assert_eq!(
        [
            server.ctl("status --config tine.toml").code,
            server.ctl("reload --config tine.toml").code
        ],
        [0, 1]
    );
    assert_contains(&server.ctl("status --control nowhere.sock").text, "is the server running");
}

#[test]
fn scale_and_stop_return_once_they_have_happened() {
    let mut server = fixture("").start("");
    assert_eq!((server.ctl("scale 5").code, server.workers().len()), (0, 5));
    assert_eq!((server.ctl("scale 1").code, server.workers().len()), (0, 1));
    server.site.write("database-is-down", "");
    let failed = server.ctl("scale 2");
    assert_eq!(failed.code, 1);
    assert_contains(&failed.text, "the database is down");

    let mut slow = server.connect();
    slow.ask("/sleep?ms=300");
    assert_eq!(server.ctl("stop").code, 0);
    assert!(!server.site.path("control.sock").exists());
    assert_eq!((slow.reply().unwrap().status, server.exit_code()), (200, 0));
}

#[test]
fn stop_fails_if_something_was_cut() {
    let server = fixture("hooks hook-fails").start("");
    let output = server.ctl("stop");
    assert_eq!(output.code, 1);
    assert_contains(&output.text, "the flush was refused");
}

#[test]
fn silent_slow_and_garbled_clients_never_hold_up_the_master() {
    let mut server = fixture("").start("");
    let connect = || Connection::open_unix(&server.site.path("control.sock")).unwrap();
    let mut silent: Vec<_> = (0..300).map(|_| connect()).collect();
    silent[299].send("{\"type\":");
    for garbage in [
        &b"\xff\0\n"[..],
        b"{\"type\":\"scale\",\"workers\":0}\n",
        b"{\"type\":\"dance\"}\n",
        &[b'['; 8192],
    ] {
        assert_contains(&connect().send(garbage).line().unwrap(), "\"succeeded\":false");
    }
    let mut deaf = connect();
    deaf.send("{\"type\":\"reload\"}\n");
    assert_eq!(server.ctl("reload").code, 0);
    assert_eq!(server.stop(), 0);
}

#[test]
fn only_the_masters_user_and_root_may_use_the_socket() {
    let server = fixture("").start("");
    let path = server.site.path("control.sock");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    // Only root can be somebody else, to show that the mode is not the only guard.
    if Uid::effective().is_root() {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        let output = server.site.run(server.site.app("ctl stop").uid(65_534));
        assert_eq!((output.code, &server.status()["state"]), (1, &"serving".into()));
        assert_contains(&output.text, "permission denied");
    }
}

#[test]
fn health_fails_from_the_stop_signal_on() {
    let server = fixture("").start("--drain-delay 10m");
    assert_eq!(server.ctl("health").code, 0);
    server.begin_stop(tine_tests::Signal::SIGTERM);
    assert_eq!([server.ctl("health").code, server.ctl("status").code], [1, 0]);
}
