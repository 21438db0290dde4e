//! The real client's address, behind real proxies and forged ones, and who may reach a socket file.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Gid, Uid};
use tine_tests::{Connection, Server, Site, WebSocket, assert_contains, wait_until};

use crate::fixture;

const HEADER: &str = "PROXY TCP4 192.0.2.1 192.0.2.2 5000 443\r\n";

fn client_with(connection: &mut Connection, forwarded: &str) -> String {
    let request =
        format!("GET /whoami HTTP/1.1\r\nHost: test\r\nX-Forwarded-For: {forwarded}\r\n\r\n");
    connection.send(request).reply().unwrap().json()["client"].as_str().unwrap_or("none").to_owned()
}

fn before_and_after_a_reload(server: &Server, mut check: impl FnMut()) {
    check();
    let old = server.workers();
    server.reload();
    server.await_workers(2, &old);
    check();
}

#[test]
fn forwarded_for_is_judged_for_each_request_and_kept_only_by_a_session() {
    let server = fixture("").start("--trusted-proxies 127.0.0.1,10.0.0.0/8 --access-log");
    let (mut proxy, mut opening) = (server.connect(), server.connect());
    assert_eq!(client_with(&mut opening, "192.0.2.8"), "192.0.2.8");
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    opening.send(format!("GET /ws/client HTTP/1.1\r\nHost: test\r\n{upgrade}\r\nX-Forwarded-For: 192.0.2.9\r\n\r\n")).head().unwrap();
    let mut socket = WebSocket::after_handshake(opening);
    before_and_after_a_reload(&server, || {
        assert_eq!(proxy.get("/whoami").json()["client"], "127.0.0.1");
        assert_eq!(client_with(&mut proxy, "6.6.6.6, 192.0.2.1, 10.1.1.1"), "192.0.2.1");
        assert_eq!(socket.send("").text(), "192.0.2.9");
    });
    server.await_log("tine::access: 192.0.2.1:0 GET");
}

#[test]
fn an_untrusted_peer_forges_nothing() {
    for flags in ["", "--trusted-proxies unix,10.0.0.0/8"] {
        assert_eq!(client_with(&mut fixture("").start(flags).connect(), "10.0.0.1"), "127.0.0.1");
    }
    let server = fixture("").start("--proxy-protocol all --trusted-proxies 10.0.0.0/8");
    assert!(
        server
            .connect()
            .send(format!("{HEADER}GET / HTTP/1.1\r\nHost: test\r\n\r\n"))
            .reply()
            .is_err()
    );
    server.await_log("it is not among --trusted-proxies");
}

#[test]
fn a_proxy_header_is_required_where_it_is_set_has_a_time_limit_and_its_address_moves() {
    let flags = "--bind 127.0.0.1:0 --bind edge=127.0.0.1:0 --proxy-protocol edge --trusted-proxies 127.0.0.1 --smoke-path /";
    let server = fixture("").start(flags);
    let edge: SocketAddr = server.status()["listeners"][1].as_str().unwrap().parse().unwrap();
    let [mut kept, mut opening, mut dribbling, mut without, mut left] =
        [(); 5].map(|()| Connection::open(edge).unwrap());
    kept.send(HEADER);
    opening.send(HEADER);
    let mut socket = WebSocket::over(opening, "/ws/client").unwrap();
    assert!(without.ask("/").reply().is_err());
    server.await_log("it has sent no PROXY header");
    assert!(left.send(&HEADER[..9]).end_input().reply().is_err());

    dribbling.send(&HEADER[..9]);
    server.reload();
    assert_eq!(dribbling.send(&HEADER[9..]).get("/whoami").json()["client"], "192.0.2.1");
    before_and_after_a_reload(&server, || {
        // The client itself is no trusted proxy.
        assert_eq!([client_with(&mut kept, "6.6.6.6"), socket.send("").text()], ["192.0.2.1"; 2]);
        assert_eq!(server.get("/whoami").json()["client"], "127.0.0.1");
    });

    let server = fixture("").start(
        "--proxy-protocol all --trusted-proxies 127.0.0.1 --header-timeout 200ms --smoke-path /",
    );
    server.reload();
    let mut silent = server.connect();
    silent.send(&HEADER[..9]);
    wait_until("the connection to be closed", || silent.has_input());
    assert_contains(
        &server.site.run(&mut server.site.app("--proxy-protocol egde")).text,
        "no listener is called",
    );
}

#[test]
fn after_a_header_that_names_no_client_its_own_claim_is_not_believed() {
    let server = fixture("").start("--proxy-protocol all --trusted-proxies 127.0.0.1");
    let mut clients =
        [&b"PROXY UNKNOWN\r\n"[..], b"\r\n\r\n\0\r\nQUIT\n\x20\x11\0\0"].map(|header| {
            let mut client = server.connect();
            client.send(header);
            client
        });
    before_and_after_a_reload(&server, || {
        assert_eq!(
            clients.each_mut().map(|client| client_with(client, "6.6.6.6")),
            ["127.0.0.1"; 2]
        );
    });
}

#[test]
#[ignore = "needs haproxy"]
fn behind_haproxy_the_client_is_right_with_either_version_and_its_checks_pass() {
    let transports = [false].into_iter().chain(cfg!(feature = "full").then_some(true));
    for (version, is_tls) in
        transports.flat_map(|is_tls| [("send-proxy", is_tls), ("send-proxy-v2", is_tls)])
    {
        let (site, proxy) = (fixture(""), Site::new("/dev/null"));
        #[cfg(feature = "full")]
        is_tls.then(|| site.certify());
        let server = site.start("--proxy-protocol all --trusted-proxies 127.0.0.1");
        let (address, tls) = (server.address, if is_tls { "ssl verify none" } else { "" });
        // Without `timeout check`, a check has only the interval. With `rise 1`, one that passes means UP.
        let settings = format!(
            "listen app
                mode tcp
                bind fd@0
                timeout connect 30s
                timeout client 30s
                timeout server 30s
                timeout check 30s
                tcp-request connection set-src ipv4(192.0.2.7)
                option httpchk GET /healthz
                option log-health-checks
                server app {address} {version} {tls} check inter 100ms rise 1\n"
        );
        proxy.write("haproxy.cfg", settings);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = listener.local_addr().unwrap();
        let mut command = proxy.system_command("haproxy");
        command.args(["-db", "-f", "haproxy.cfg"]).stdin(OwnedFd::from(listener));
        let _haproxy =
            proxy.daemon(&mut command, || proxy.read("daemon.log").contains("Layer7 check passed"));

        let (mut client, mut socket) =
            (Connection::open(front).unwrap(), WebSocket::open(front, "/ws/client"));
        before_and_after_a_reload(&server, || {
            let fresh = client_with(&mut Connection::open(front).unwrap(), "6.6.6.6");
            assert_eq!(
                [fresh, client_with(&mut client, "6.6.6.6"), socket.send("").text()],
                ["192.0.2.7"; 3]
            );
        });
        assert!(!server.log().contains("WARN"), "{}", server.log());
    }
}

#[test]
#[ignore = "needs nginx"]
fn behind_the_recipes_nginx_on_a_unix_socket_the_client_is_right() {
    let (server, proxy) =
        (fixture("").start("--bind unix:http.sock --trusted-proxies unix"), Site::new("/dev/null"));
    // nginx cannot bind port 0. While this is open, nobody is given its port on the other address.
    let reservation = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = SocketAddr::from(([127, 0, 0, 2], reservation.local_addr().unwrap().port()));
    let recipe = include_str!("../../deploy/nginx.conf")
        .replace("/run/app/http.sock", server.site.path("http.sock").to_str().unwrap())
        .replace("listen 80", &format!("listen {front}"));
    let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    proxy.write("nginx.conf", format!("daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary}\n{recipe} }}"));
    let mut command = proxy.system_command("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(proxy.path(""));
    let _nginx = proxy.daemon(&mut command, || proxy.path("pid").exists());

    let (mut client, mut socket) =
        (Connection::open(front).unwrap(), WebSocket::open(front, "/ws/client"));
    before_and_after_a_reload(&server, || {
        assert_eq!([client_with(&mut client, "6.6.6.6"), socket.send("").text()], ["127.0.0.1"; 2]);
    });
}

#[test]
fn a_socket_file_has_its_mode_and_group_and_only_a_confirmed_reload_changes_them() {
    let (site, group) =
        (fixture(""), if Uid::effective().is_root() { 4321 } else { Gid::effective().as_raw() });
    let access = || {
        fs::metadata(site.path("http.sock")).map(|file| (file.mode() & 0o777, file.gid())).unwrap()
    };
    site.write("tine.toml", format!("socket-mode = 0o660\nsocket-group = {group}"));
    let server = site.start("--config tine.toml --bind unix:http.sock");
    assert_eq!(access(), (0o660, group));
    site.write("tine.toml", "socket-mode = '0666'\nsocket-group = 'no such group'");
    assert_contains(&server.try_reload().unwrap_err(), "check --socket-group");
    assert_eq!(access(), (0o660, group));
    site.write("tine.toml", "socket-mode = 600");
    server.reload();
    assert_eq!(access(), (0o600, group));
    fs::remove_file(site.path("http.sock")).unwrap();
    server.reload();
    assert_eq!(access().0, 0o600);
}

#[test]
fn clients_in_the_backlog_of_a_listener_that_is_removed_still_have_their_header_read() {
    let site = fixture("");
    site.write("tine.toml", "bind = ['127.0.0.1:0', 'edge=unix:edge.sock']\nproxy-protocol = 'edge'\nmax-connections = 1");
    let server = site
        .spawn(
            site.app("--config tine.toml --workers 1 --trusted-proxies unix")
                .env_remove("TINE_BIND"),
        )
        .ready();
    let mut occupant = server.connect();
    occupant.get("/");
    let mut waiting = Connection::open_unix(&site.path("edge.sock")).unwrap();
    waiting.send(HEADER).ask("/whoami");
    site.write("tine.toml", "bind = '127.0.0.1:0'\nmax-connections = 1");
    server.reload();
    assert_eq!(waiting.reply().unwrap().json()["client"], "192.0.2.1");
}

#[test]
fn a_new_worker_serves_a_listener_that_its_reload_removes_as_the_old_one_did() {
    let site = fixture("");
    site.write(
        "tine.toml",
        "bind = ['127.0.0.1:0', 'edge=unix:edge.sock']\nproxy-protocol = 'edge'",
    );
    let flags = "--config tine.toml --workers 1 --trusted-proxies unix";
    let server = site.spawn(site.app(flags).env_remove("TINE_BIND")).ready();
    site.write("tine.toml", "bind = '127.0.0.1:0'");
    assert_eq!(server.ctl("reload --canary").code, 0);
    wait_until("the canary to answer there", || {
        let mut client = Connection::open_unix(&site.path("edge.sock")).unwrap();
        let answer = client.send(HEADER).get("/whoami").json();
        assert_eq!([&answer["client"], &answer["listener"]], ["192.0.2.1", "edge"]);
        answer["generation"] == 2
    });
}
