//! The program in `tests/release/frozen`, which has been built: each of its modes serves and reloads.

use tine_tests::{Server, Site, WebSocket, assert_contains};

fn start(mode: &str) -> Server {
    let site = Site::new(env!("CARGO_BIN_EXE_frozen"));
    site.spawn(site.app("--queue-timeout mine --watch").env("FROZEN", mode)).ready()
}

fn ask(server: &Server, method: &str, path: &str, body: &str) -> (u16, String) {
    let length = body.len();
    let head = format!("{method} {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
    let reply = server.connect().send(head + body).reply().unwrap();
    (reply.status, reply.text().to_owned())
}

/// What its router and its tower service have in common.
fn assert_serves_http(server: &mut Server, greeting: &str) {
    assert_eq!(server.get("/").text(), greeting);
    assert_eq!(server.get("/ready").status, 200);
    assert_eq!(ask(server, "PUT", "/upload", "data"), (200, "data".into()));
    assert_eq!(ask(server, "PUT", "/upload", &"x".repeat(1001)).0, 413);
    assert_eq!(ask(server, "PATCH", "/count", ""), (200, "1".into()));
    let mut events = server.connect();
    events.ask("/events").head().unwrap();
    assert_eq!(events.chunk().unwrap(), b"id: 1\nevent: greeting\nretry: 1000\ndata: hello\n\n");

    let mut socket = WebSocket::open(server.address, "/ws");
    assert_eq!(socket.text(), "hello");
    server.reload();
    for (number, way) in (1..).zip(["offload", "defer", "publish", "handle", "event"]) {
        assert_eq!(socket.send(way).text(), number.to_string(), "{way}");
    }
    assert_eq!(socket.send("close").close_code(), 1000);
    assert_eq!(server.stop(), 0);
}

#[test]
fn its_handler_gets_its_own_flag_of_a_name_that_tine_has_too() {
    assert_eq!(start("handler").get("/anything").text(), "mine");
}

#[test]
fn its_router_serves() {
    for (mode, greeting) in [("router", "router"), ("preloaded router", "mine")] {
        let mut server = start(mode);
        let described = r#""POST /describe/x n=1 x Some(1) Some(\"a\") [2]""#;
        assert_eq!(ask(&server, "POST", "/describe/x?n=1", "[2]"), (200, described.into()));
        assert_eq!(ask(&server, "DELETE", "/stream", ""), (200, "ab".into()));
        assert_eq!(ask(&server, "OPTIONS", "/reader", ""), (200, "read".into()));
        assert_eq!(["/refused", "/other"].map(|path| server.get(path).status), [403, 418]);
        assert_contains(server.get("/metrics").text(), "tine_requests_total");
        assert_serves_http(&mut server, greeting);
    }
}

#[test]
fn its_tower_service_serves() {
    for (mode, greeting) in [("tower", "tower"), ("preloaded tower", "mine")] {
        let mut server = start(mode);
        assert_eq!(WebSocket::open(server.address, "/ws/async").send("later").text(), "later");
        assert_serves_http(&mut server, greeting);
    }
}

#[test]
fn its_protocol_and_its_engine_serve() {
    for mode in ["protocol", "preloaded protocol", "engine", "preloaded engine"] {
        let mut server = start(mode);
        let (old, mut client) = (server.workers(), server.connect());
        assert_eq!(client.send("\n").line().unwrap(), "1");
        server.reload();
        server.await_workers(2, &old);
        for (number, way) in (2..).zip(["offload\n", "defer\n", "remote\n"]) {
            assert_eq!(client.send(way).line().unwrap(), number.to_string(), "{mode}: {way}");
        }
        client.send("close\n").assert_closed();
        assert_eq!(server.stop(), 0);
    }
}

/// The program of the second release.
const SECOND: &str = env!("CARGO_BIN_EXE_frozen-254a93f");
const SECONDS_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release/254a93f");

#[test]
fn the_second_ones_tests_pass_and_its_saved_sessions_go_on() {
    let site = Site::new(SECOND);
    let sessions = format!("{SECONDS_FOLDER}/sessions");
    for command in [
        site.command(SECOND).env("FROZEN", "kit"),
        site.command(SECOND).env("FROZEN", "restore").current_dir(sessions),
    ] {
        let output = site.run(command);
        assert_eq!(output.code, 0, "{}", output.text);
    }
}

#[test]
fn the_second_one_serves_and_reloads_with_its_settings_file_read_as_it_was() {
    let read = |name| std::fs::read_to_string(format!("{SECONDS_FOLDER}/{name}")).unwrap();
    for mode in ["router", "tower"] {
        let site = Site::new(SECOND);
        site.certify();
        let shop = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
        site.write("shop.pem", shop.cert.pem());
        site.write("shop.key", shop.signing_key.serialize_pem());
        site.write("app.env", "");
        site.write("tine.toml", read("settings.toml"));
        let command = || {
            let mut command = site.command(site.path("app"));
            command.env("FROZEN", mode).args(["--config", "tine.toml"]);
            command
        };
        let checked = site.run(command().arg("--check")).text;
        read("checked.toml").lines().for_each(|line| assert_contains(&checked, line));

        let mut server = site.spawn(&mut command()).ready();
        let mut admin = tine_tests::Connection::open_unix(&site.path("admin.sock")).unwrap();
        server.reload();
        assert_eq!((admin.get("/").text(), site.read("migrated").as_str()), ("admin", "false"));
        assert_contains(admin.get("/metrics").text(), "visits_total");
        assert_eq!(server.stop(), 0);
    }
}
