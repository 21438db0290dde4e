//! `ctl restart`.

use std::net::TcpListener;

use tine_tests::{Connection, Load, Site, WebSocket, assert_contains, released};

use super::Memory;
use crate::deploys::{count_on, open_sockets};
use crate::{DEMO, LINES, fixture};

#[test]
fn twenty_under_load_keep_the_pid_the_store_and_every_connection() {
    let site = fixture("");
    site.write("app.toml", "pidfile = 'first.pid'");
    let mut server = site.start("--config app.toml --bind 127.0.0.1:0 --bind unix:app.sock");
    let (load, mut sockets) = (Load::start(server.target, 4, 2), open_sockets(&server, 200));
    let (mut memory, mut sizes) = (Memory::of(&server), Vec::new());
    for round in 1..=20 {
        if round == 7 {
            site.write("app.toml", "pidfile = 'second.pid'");
            server.expect("reload", 1, "use ctl restart");
        }
        if round == 14 {
            site.deploy("set-up-fails");
            server.expect("restart", 1, "the release before it serves again");
            assert_eq!(server.get("/build").text(), "13");
        }
        site.deploy(&format!("build={round}"));
        server.expect("restart", 0, "0 unmovable, 0 unrestorable, 0 lost");
        assert_eq!(server.get("/build").text(), round.to_string());
        count_on(&mut sockets, round);
        memory.check(&server);
        sizes.push((server.master.descriptors(), server.master.number("status", "RssAnon:")));
    }
    load.assert_unharmed();
    let (first, last) = (sizes[1], sizes[19]);
    assert!(last.0 <= first.0 + 1 && last.1 < first.1 + 500, "{sizes:?}");
    assert_eq!(site.read("second.pid").trim(), server.master.0.to_string());
    assert_eq!(Connection::open_unix(&site.path("app.sock")).unwrap().get("/").status, 200);

    drop((sockets, memory));
    assert_eq!(server.stop(), 0);
    let files = ["first.pid", "second.pid", "app.sock", "control.sock"];
    assert_eq!(files.map(|name| site.path(name).exists()), [false; 4]);
}

#[test]
fn what_fails_its_trial_changes_nothing() {
    let site = fixture("");
    site.write("app.toml", "");
    let server = site.start("--config app.toml");
    let workers = server.workers();
    for (settings, cause) in [("wrokers = 1", "wrokers"), ("user = 'nobody'", "user or group")] {
        site.write("app.toml", settings);
        server.expect("restart", 1, cause);
    }
    site.write("app.toml", "");
    for script in ["cat /bin/true", "head -c 100000 $BINARY"] {
        site.deploy_from(script);
        server.expect("restart", 1, "restart refused, and nothing has changed");
    }
    assert_eq!(server.workers(), workers);
}

#[test]
fn a_start_that_fails_brings_back_the_binary_and_the_settings() {
    let (site, taken) = (fixture("build=first"), TcpListener::bind("127.0.0.1:0").unwrap());
    site.write("app.toml", "pidfile = 'first.pid'");
    let server = site.start("--config app.toml");
    let mut cart = WebSocket::open(server.target, "/ws/cart");
    assert_eq!(cart.send("").text(), "1 items");
    let in_use = format!("plain-bind = '{}'", taken.local_addr().unwrap());
    let failures = [
        ("migration=fails", "pidfile = 'second.pid'", "the column exists"),
        ("cart=retyped", "", "route /ws/cart"),
        ("", "pidfile = 'no/such/folder'", "no/such/folder"),
        ("", in_use.as_str(), "in use"),
    ];
    for (items, (traits, settings, cause)) in (2..).zip(failures) {
        site.deploy(traits);
        site.write("app.toml", settings);
        server.expect("restart", 1, cause);
        assert_eq!(cart.send("").text(), format!("{items} items"));
        assert_eq!(server.get("/build").text(), "first");
        assert_eq!(["first.pid", "second.pid"].map(|name| site.path(name).exists()), [true, false]);
    }
}

#[test]
fn a_raw_protocol_keeps_its_half_read_line() {
    let server = Site::new(LINES).start("");
    let mut client = server.connect();
    client.send("one\ntw").line().unwrap();
    server.expect("restart", 0, "1 moved");
    let line = client.send("o\n").line().unwrap();
    assert!(line.starts_with("2 ") && line.ends_with(" two"), "{line}");
}

#[test]
#[ignore = "needs git, and builds tine once more"]
fn it_leads_to_a_build_with_another_protocol_number_and_back() {
    let (next, server) = (released("next", "demo"), Site::new(DEMO).start(""));
    let (load, mut sockets) = (Load::start(server.target, 4, 2), open_sockets(&server, 20));
    for (round, build) in (1..).zip([next.to_str().unwrap(), DEMO]) {
        server.site.deploy_from(&format!("cat '{build}'"));
        server.expect("reload", 1, "use ctl restart");
        server.expect("restart", 0, "restart complete");
        count_on(&mut sockets, round);
    }
    load.assert_unharmed();
}

#[test]
#[ignore = "needs git, and builds the release"]
fn a_build_that_cannot_read_what_would_be_parked_is_refused() {
    let server = fixture("").start("");
    let workers = server.workers();
    server.site.deploy_from(&format!("cat '{}'", released("254a93f", "fixture").display()));
    assert_contains(&server.ctl("restart").text, "restart refused, and nothing has changed");
    assert_eq!(server.workers(), workers);
}
