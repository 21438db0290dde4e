//! Listeners, socket files and the pidfile.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;

use tine_tests::{Connection, Site, assert_contains, wait_until};

use crate::{DEMO, fixture};

#[test]
fn ipv4_ipv6_and_unix_sockets_are_served_at_once() {
    let server = fixture("").start("--bind 127.0.0.1:0 --bind [::1]:0 --bind unix:app.sock");
    let v6: SocketAddr = server.status()["listeners"][1].as_str().unwrap().parse().unwrap();
    let mut connections = [
        server.connect(),
        Connection::open(v6).unwrap(),
        Connection::open_unix(&server.site.path("app.sock")).unwrap(),
    ];
    server.await_log(&format!("listening on {v6}"));
    server.reload();
    for (connection, peer) in connections.iter_mut().zip(["Some(127.0.0.1:", "Some([::1]:", "None"])
    {
        assert_contains(connection.get("/peer").text(), peer);
    }
}

#[test]
fn an_address_in_use_is_named_with_a_remedy() {
    let (first, site) = (Site::new(DEMO).start(""), Site::new(DEMO));
    let output = site.run(&mut site.app(&format!("--bind {}", first.address)));
    assert_eq!(output.code, 1);
    assert_contains(
        &output.text,
        &format!("cannot bind {}: Address already in use", first.address),
    );
    assert_contains(&output.text, "choose another address");
}

#[test]
fn only_a_dead_socket_file_is_replaced() {
    let site = Site::new(DEMO);
    site.write("app.sock", "precious");
    assert_contains(&site.run(&mut site.app("--bind unix:app.sock")).text, "is not a socket");
    assert_eq!(site.read("app.sock"), "precious");

    fs::remove_file(site.path("app.sock")).unwrap();
    let live = UnixListener::bind(site.path("app.sock")).unwrap();
    assert_contains(&site.run(&mut site.app("--bind unix:app.sock")).text, "already in use");
    drop(live);
    wait_until("the socket to be dead", || Connection::open_unix(&site.path("app.sock")).is_err());
    let _server = site.start("--bind unix:app.sock");
    assert_eq!(Connection::open_unix(&site.path("app.sock")).unwrap().get("/").status, 200);
}

#[test]
fn a_socket_file_is_removed_only_at_the_exit_and_only_if_still_ours() {
    let mut server = Site::new(DEMO).start("--bind unix:ours.sock --bind unix:taken.sock");
    let (ours, taken) = (server.site.path("ours.sock"), server.site.path("taken.sock"));
    server.reload();
    let mut slow = Connection::open_unix(&ours).unwrap();
    slow.ask("/sleep?ms=300");
    fs::remove_file(&taken).unwrap();
    let _successor = UnixListener::bind(&taken).unwrap();
    assert_eq!(server.stop(), 0);
    assert_eq!(slow.reply().unwrap().status, 200);
    assert_eq!(
        [&ours, &taken, &server.site.path("control.sock")].map(|path| path.exists()),
        [false, true, false]
    );
}

#[test]
fn a_stale_pidfile_is_taken_over_and_a_second_instance_is_refused() {
    let site = Site::new(DEMO);
    site.write("pid", format!("{}\n", std::process::id()));
    let mut server = site.start("--pidfile pid");
    let second = site.run(&mut site.app("--pidfile pid --control off"));
    assert_eq!((second.code, site.read("pid")), (1, format!("{}\n", server.master.0)));
    assert_contains(&second.text, &format!("already running, with pid {}", server.master.0));
    assert_eq!(server.stop(), 0);
    assert!(!site.path("pid").exists());
}
