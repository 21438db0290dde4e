//! TLS: handshakes, certificates and tickets. The suite `secure` has more on connections that move.

mod identity;
mod moving;

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use rustls::version::{TLS12, TLS13};
use rustls::{ClientConnection, HandshakeKind, SupportedProtocolVersion};
use tine_tests::Signal::{SIGKILL, SIGTERM};
use tine_tests::{Connection, Server, Target, assert_contains};

use crate::fixture;

/// Longer than the harness waits, so a test fails if it takes until a deadline.
const NO_DEADLINE: &str = "--drain-timeout 10m --header-timeout 10m --keep-alive 10m";

/// The fixture, serving TLS.
pub fn start(flags: &str) -> Server {
    let site = fixture("");
    site.certify();
    site.start(flags)
}

/// A client that keeps its tickets.
pub fn offering(
    server: &Server,
    version: &'static SupportedProtocolVersion,
    alpn: &[&str],
) -> Target {
    let mut config = server.site.tls_client(&[version]).with_no_client_auth();
    config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
    server.target.with_tls(config)
}

/// Completes a handshake. The window is small, so large writes block on the server.
fn shake_hands(target: Target) -> io::Result<Connection> {
    let mut connection = Connection::with_small_window(target);
    connection.0.get_mut().seal(&[])?;
    Ok(connection)
}

fn session(connection: &mut Connection) -> &mut ClientConnection {
    connection.0.get_mut().tls.as_mut().unwrap()
}

/// Connections that stop before, within and after the client's first message.
fn unfinished_handshakes(server: &Server) -> [Connection; 3] {
    [0, 1, 2].map(|halves| {
        let (mut connection, mut hello) = (server.connect(), Vec::new());
        connection.0.get_mut().tls.take().unwrap().write_tls(&mut hello).unwrap();
        connection.send(&hello[..hello.len() * halves / 2]);
        connection
    })
}

/// Reads until the server ends the connection, in whichever way.
#[track_caller]
fn await_end(mut connection: Connection) -> Vec<u8> {
    let mut received = Vec::new();
    if let Err(error) = connection.0.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    received
}

#[test]
fn the_key_exchange_is_post_quantum_and_no_two_workers_draw_the_same_numbers() {
    let server = start("--workers 1");
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..3 {
        let mut connection = shake_hands(server.target).unwrap();
        let group = session(&mut connection).negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), rustls::NamedGroup::X25519MLKEM768);
        // The same template forks the next worker, which then makes the same calls.
        let old = server.workers();
        old[0].signal(SIGKILL);
        server.await_workers(1, &old);
        let (mut client, mut socket) = (
            ClientConnection::new(
                server.site.tls_client(&[&TLS13]).with_no_client_auth().into(),
                "localhost".try_into().unwrap(),
            )
            .unwrap(),
            std::net::TcpStream::connect(server.target.address).unwrap(),
        );
        client.write_tls(&mut socket).unwrap();
        let mut hello = [0; 43];
        socket.read_exact(&mut hello).unwrap();
        assert!(seen.insert(hello[11..].to_vec()), "ServerHello.random has repeated");
    }
}

#[test]
fn a_rollback_keeps_todays_certificate_even_if_its_files_are_gone() {
    for are_gone in [false, true] {
        let server = start("");
        server.site.certify();
        server.site.deploy("build=next");
        server.reload();
        let trusting = || offering(&server, &TLS13, &[]);
        let mut client = trusting();
        if are_gone {
            for name in ["cert.pem", "key.pem"] {
                std::fs::remove_file(server.site.path(name)).unwrap();
            }
        } else {
            server.site.certify();
            client = trusting();
        }
        assert_eq!(server.ctl("rollback").code, 0);
        assert_eq!(shake_hands(client).unwrap().get("/whoami").json()["generation"], 3);
    }
}

#[test]
fn plain_and_tls_listeners_serve_side_by_side() {
    let mut server = start("--plain-bind 127.0.0.1:0");
    let address = server.status()["listeners"][1].as_str().unwrap().parse().unwrap();
    let mut plain = Connection::open(address).unwrap();
    for _ in 0..2 {
        for version in [&TLS12, &TLS13] {
            let mut secure = shake_hands(offering(&server, version, &[])).unwrap();
            assert_eq!(secure.get("/").text(), "Hello, World!");
            assert_eq!(secure.get("/pooled").text(), "Hello, World!");
        }
        let mut to_plain = server.target;
        to_plain.address = address;
        assert!(shake_hands(to_plain).is_err());
        assert_eq!(Connection::open(address).unwrap().get("/").status, 200);
        assert!(!plain.get("/").closes());
        server.reload();
    }
    assert_eq!(server.stop(), 0);
}

#[test]
fn alpn_offers_h2_only_on_the_tower_engine() {
    let (server, is_tower) = (start(""), crate::IS_TOWER);
    let agreed = |offer: &[&str]| {
        let mut connection = shake_hands(offering(&server, &TLS13, offer)).ok()?;
        Some(String::from_utf8(session(&mut connection).alpn_protocol()?.to_vec()).unwrap())
    };
    assert_eq!(agreed(&["h2", "http/1.1"]).unwrap(), if is_tower { "h2" } else { "http/1.1" });
    assert_eq!(agreed(&["http/1.1"]).unwrap(), "http/1.1");
    assert_eq!(agreed(&["http/1.0"]).unwrap(), "http/1.0");
    assert_eq!(agreed(&["h2"]).is_some(), is_tower);
}

#[test]
fn large_bodies_pass_both_ways_to_a_slow_reader_even_in_a_stop() {
    let mut server = start("--workers 1 --max-body 32MiB");
    let mut body = vec![0; 12 << 20];
    fastrand::fill(&mut body);
    let [mut echo, mut download] = [(); 2].map(|()| shake_hands(server.target).unwrap());

    let uploaded = echo.post("/upload", &body).unwrap().json();
    assert_eq!(uploaded["bytes"], body.len());
    assert_eq!(uploaded["crc32"], crc32fast::hash(&body));

    // Both are more than the kernel buffers, and stay unread while the worker does other things.
    echo.send(format!(
        "POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n",
        body.len()
    ))
    .send(&body)
    .0
    .fill_buf()
    .unwrap();
    download.ask("/bytes?n=12000001").0.fill_buf().unwrap();
    assert_eq!(server.get("/").status, 200);
    server.begin_stop(SIGTERM);
    server.await_log("draining: waiting");

    assert!(echo.reply().unwrap().body == body);
    assert!(download.reply().unwrap().body == vec![b'x'; 12_000_001]);
    drop((echo, download));
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_session_resumes_on_another_worker_of_its_generation() {
    let server = start("--workers 1");
    for version in [&TLS12, &TLS13] {
        let client = offering(&server, version, &[]);
        let visit = || {
            let mut connection = shake_hands(client).unwrap();
            let pid = connection.get("/whoami").json()["pid"].clone();
            (session(&mut connection).handshake_kind().unwrap(), pid)
        };
        let (old, first) = (server.await_workers(1, &[]), visit());
        old[0].signal(SIGKILL);
        let (old, second) = (server.await_workers(1, &old), visit());
        assert_eq!((first.0, second.0), (HandshakeKind::Full, HandshakeKind::Resumed));
        assert_ne!(first.1, second.1);

        server.reload();
        server.await_workers(1, &old);
        assert_eq!(visit().0, HandshakeKind::Full);
    }
}

#[test]
fn a_handshake_has_the_header_timeout() {
    let (server, began) = (start("--header-timeout 500ms --keep-alive 10m"), Instant::now());
    for connection in unfinished_handshakes(&server) {
        await_end(connection);
        assert!(began.elapsed() >= Duration::from_millis(500));
    }
    server.await_total("connections", 0);
}

#[test]
fn no_silent_tls_client_holds_up_a_stop() {
    let mut server = start(NO_DEADLINE);
    let _unfinished = unfinished_handshakes(&server);
    let (_silent, mut kept) = (shake_hands(server.target).unwrap(), server.connect());
    kept.get("/");
    server.await_total("connections", 5);
    assert_eq!(server.stop(), 0);
    kept.assert_closed();
}

#[test]
fn garbage_in_place_of_a_handshake_ends_only_that_connection() {
    let server = start(NO_DEADLINE);
    let workers = server.workers();
    let answer_to = |garbage: &[u8]| {
        let mut connection = Connection::open(server.address).unwrap();
        connection.send(garbage);
        await_end(connection)
    };
    for garbage in [&[0xff; 4000][..], b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x"] {
        let answer = answer_to(garbage);
        assert!(matches!(answer[..], [0x15, ..]), "not an alert: {answer:?}");
    }
    assert_eq!(answer_to(b"\x16\x03\x01\0\0"), b"", "an empty record");
    let mut plain = Connection::open(server.address).unwrap();
    let refusal = plain.post("/", &[7; 100_000]).unwrap();
    assert!(refusal.status == 400 && refusal.text().ends_with("plain HTTP: use https://"));
    plain.assert_closed();

    // What follows the bad record must not turn the close into a reset.
    let mut spoiled = server.connect();
    spoiled.get("/");
    let junk = [&b"\x17\x03\x03\x00\x14twenty bytes of junk"[..], &[0; 200_000]].concat();
    spoiled.0.get_mut().socket.write_all(&junk).unwrap();
    assert_contains(&spoiled.reply().unwrap_err().to_string(), "BadRecordMac");
    drop((plain, spoiled));

    server.await_total("connections", 0);
    assert_eq!(server.get("/").status, 200);
    assert_eq!(server.workers(), workers);
}

#[test]
fn a_bad_key_or_certificate_fails_a_reload_and_a_start_with_the_cause() {
    let (server, other) = (start(""), fixture(""));
    let foreign_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let hollow_key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    for (file, content, cause) in [
        ("key.pem", foreign_key.as_str(), "does not match the certificate"),
        ("key.pem", "hello", "not an unencrypted PEM private key"),
        ("key.pem", hollow_key, "cannot use this key"),
        ("cert.pem", "", "not a PEM certificate chain"),
    ] {
        server.site.certify();
        server.site.write(file, content);
        let failure = server.try_reload().unwrap_err();
        assert_contains(&failure, cause);
        assert_contains(&failure, file);
        assert_eq!(server.get("/whoami").json()["generation"], 1);

        other.certify();
        other.write(file, content);
        let output = other.run(&mut other.app(""));
        assert_contains(&output.text, cause);
        assert_eq!((output.code, other.processes()), (2, Vec::new()));
    }
    let output = other.run(&mut other.app("--tls-key off"));
    assert_contains(&output.text, "needs both --tls-cert and --tls-key");
    assert_eq!(output.code, 2);
}

#[test]
#[ignore = "needs openssl"]
fn a_renewed_certificate_is_served_after_a_reload() {
    let server = start("");
    let (site, address) = (&server.site, server.address.to_string());
    let served = || site.run(site.command("openssl").args(["s_client", "-connect", &address])).text;
    let (first, renewed) = (site.read("cert.pem"), site.certify());

    // Even a worker that starts after the renewal has its generation's certificate.
    let old = server.workers();
    old.iter().for_each(|worker| worker.signal(SIGKILL));
    let old = server.await_workers(2, &old);
    assert_contains(&served(), &first);

    server.reload();
    server.await_workers(2, &old);
    assert_contains(&served(), &renewed);
}

#[test]
fn requests_that_arrive_with_the_end_of_the_handshake_are_answered() {
    let server = start("");
    let mut connection = server.connect();
    // rustls holds these back, and sends them in one write with its last handshake message.
    let requests = "GET / HTTP/1.1\r\nHost: test\r\n\r\n".repeat(200);
    session(&mut connection).writer().write_all(requests.as_bytes()).unwrap();
    for _ in 0..200 {
        assert_eq!(connection.reply().unwrap().text(), "Hello, World!");
    }
}
