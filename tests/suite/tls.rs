//! TLS: handshakes, certificates, and connections that cannot move but lose no request.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned,
    SupportedProtocolVersion,
};
use socket2::{Domain, Socket, Type};
use tine_tests::Signal::{SIGKILL, SIGTERM};
use tine_tests::{Connection, PATIENCE, Reply, Server, Site, assert_contains, wait_until};
use tungstenite::Message;

use crate::{FIXTURE, fixture};

const FLAGS: &str = "--tls-cert cert.pem --tls-key key.pem";
/// Longer than the harness waits, so a test fails if it takes until a deadline.
const NO_DEADLINE: &str = "--drain-timeout 10m --header-timeout 10m --keep-alive 10m";

/// Writes a new key and its self-signed certificate, and returns the certificate.
pub fn certify(site: &Site) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write("key.pem", made.signing_key.serialize_pem());
    site.write("cert.pem", made.cert.pem());
    made.cert.pem()
}

/// The fixture, serving TLS.
pub fn start(flags: &str) -> Server {
    let site = fixture("");
    certify(&site);
    site.start(&format!("{FLAGS} {flags}"))
}

/// A client that trusts only what is in `cert.pem` now. It keeps its tickets.
#[derive(Clone)]
struct Client {
    address: SocketAddr,
    config: Arc<ClientConfig>,
}

impl Client {
    fn of(server: &Server) -> Self {
        Self::offering(server, &TLS13, &[])
    }

    fn offering(
        server: &Server,
        version: &'static SupportedProtocolVersion,
        alpn: &[&str],
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(server.site.path("cert.pem")).unwrap()).unwrap();
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Self { address: server.address, config: Arc::new(config) }
    }

    fn session(&self) -> ClientConnection {
        ClientConnection::new(Arc::clone(&self.config), self.address.ip().into()).unwrap()
    }

    /// Completes a handshake. The receive buffer is small, so large writes block on the server.
    fn connect(&self) -> io::Result<Https> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_recv_buffer_size(64 << 10)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.set_tcp_nodelay(true)?;
        socket.connect(&self.address.into())?;
        let (mut session, mut socket) = (self.session(), TcpStream::from(socket));
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(Https(BufReader::new(StreamOwned::new(session, socket))))
    }
}

/// One connection, which never retries.
struct Https(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Https {
    fn session(&self) -> &ClientConnection {
        &self.0.get_ref().conn
    }

    fn ask(&mut self, target: &str, body: &[u8]) -> io::Result<&mut Self> {
        let head =
            format!("{target} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        self.0.get_mut().flush()?;
        Ok(self)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?.to_owned())
    }

    fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = Reply { status: self.line()?[9..12].parse().unwrap(), ..Reply::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            reply.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        if let Some(length) = reply.header("content-length") {
            reply.body = self.bytes(length.parse().unwrap())?;
            return Ok(reply);
        }
        loop {
            let size = usize::from_str_radix(&self.line()?, 16).unwrap();
            reply.body.extend(self.bytes(size)?);
            self.line()?;
            if size == 0 {
                return Ok(reply);
            }
        }
    }

    #[track_caller]
    fn get(&mut self, path: &str) -> Reply {
        self.ask(&format!("GET {path}"), b"").unwrap().reply().unwrap()
    }

    /// rustls makes an error of an end without a close_notify.
    #[track_caller]
    fn assert_closed(&mut self) {
        assert_eq!(self.0.fill_buf().unwrap(), b"");
    }
}

/// Connections that stop before, within and after the client's first message.
fn unfinished_handshakes(server: &Server) -> [Connection; 3] {
    let mut hello = Vec::new();
    Client::of(server).session().write_tls(&mut hello).unwrap();
    [0, hello.len() / 2, hello.len()].map(|length| {
        let mut connection = server.connect();
        connection.send(&hello[..length]);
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
fn plain_and_tls_listeners_serve_side_by_side() {
    let mut server = start("--plain-bind 127.0.0.1:0");
    let address = server.status()["listeners"][1].as_str().unwrap().parse().unwrap();
    let mut plain = Connection::open(address).unwrap();
    for _ in 0..2 {
        for version in [&TLS12, &TLS13] {
            let mut secure = Client::offering(&server, version, &[]).connect().unwrap();
            assert_eq!(secure.get("/").text(), "Hello, World!");
            assert_eq!(secure.get("/pooled").text(), "Hello, World!");
        }
        assert!(Client { address, ..Client::of(&server) }.connect().is_err());
        assert_eq!(Connection::open(address).unwrap().get("/").status, 200);
        assert!(!plain.get("/").closes());
        server.reload();
    }
    assert_eq!(server.stop(), 0);
}

#[test]
fn alpn_offers_h2_only_on_the_tower_engine() {
    let (server, is_tower) = (start(""), FIXTURE.ends_with("tower-fixture"));
    let agreed = |offer: &[&str]| {
        let connection = Client::offering(&server, &TLS13, offer).connect().ok()?;
        Some(String::from_utf8(connection.session().alpn_protocol()?.to_vec()).unwrap())
    };
    assert_eq!(agreed(&["h2", "http/1.1"]).unwrap(), if is_tower { "h2" } else { "http/1.1" });
    assert_eq!(agreed(&["http/1.1"]).unwrap(), "http/1.1");
    assert_eq!(agreed(&["http/1.0"]).unwrap(), "http/1.0");
    assert_eq!(agreed(&["h2"]).is_some(), is_tower);
}

#[test]
fn large_bodies_pass_both_ways_to_a_slow_reader_even_in_a_stop() {
    let mut server = start("--workers 1 --max-body 32MiB");
    let (client, mut body) = (Client::of(&server), vec![0; 12 << 20]);
    fastrand::fill(&mut body);
    let (mut echo, mut download) = (client.connect().unwrap(), client.connect().unwrap());

    let uploaded = echo.ask("POST /upload", &body).unwrap().reply().unwrap().json();
    assert_eq!(uploaded["bytes"], body.len());
    assert_eq!(uploaded["crc32"], crc32fast::hash(&body));

    // Both are more than the kernel buffers, and stay unread while the worker does other things.
    echo.ask("POST /echo", &body).unwrap().0.fill_buf().unwrap();
    download.ask("GET /bytes?n=12000001", b"").unwrap().0.fill_buf().unwrap();
    assert_eq!(client.connect().unwrap().get("/").status, 200);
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
        let client = Client::offering(&server, version, &[]);
        let visit = || {
            let mut connection = client.connect().unwrap();
            let pid = connection.get("/whoami").json()["pid"].clone();
            (connection.session().handshake_kind().unwrap(), pid)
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
    let (client, _unfinished) = (Client::of(&server), unfinished_handshakes(&server));
    let (_silent, mut kept) = (client.connect().unwrap(), client.connect().unwrap());
    kept.get("/");
    server.await_total("connections", 5);
    assert_eq!(server.stop(), 0);
    kept.assert_closed();
}

#[test]
fn garbage_in_place_of_a_handshake_ends_only_that_connection() {
    let server = start(NO_DEADLINE);
    let workers = server.workers();
    let plain_request = &b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"[..];
    for garbage in [plain_request, &[0xff; 4000], b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x"] {
        let mut connection = server.connect();
        connection.send(garbage);
        let answer = await_end(connection);
        assert!(matches!(answer[..], [] | [0x15, ..]), "not an alert: {answer:?}");
    }
    let mut spoiled = Client::of(&server).connect().unwrap();
    spoiled.get("/");
    spoiled.0.get_mut().sock.write_all(b"\x17\x03\x03\x00\x14twenty bytes of junk").unwrap();
    assert_ne!(spoiled.reply().unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(spoiled);

    server.await_total("connections", 0);
    assert_eq!(Client::of(&server).connect().unwrap().get("/").status, 200);
    assert_eq!(server.workers(), workers);
}

#[test]
fn a_bad_key_or_certificate_fails_a_reload_and_a_start_with_the_cause() {
    let (server, other) = (start(""), fixture(""));
    let client = Client::of(&server);
    let foreign_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let hollow_key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    for (file, content, cause) in [
        ("key.pem", foreign_key.as_str(), "does not match the certificate"),
        ("key.pem", "hello", "not an unencrypted PEM private key"),
        ("key.pem", hollow_key, "cannot use this key"),
        ("cert.pem", "", "not a PEM certificate chain"),
    ] {
        certify(&server.site);
        server.site.write(file, content);
        let failure = server.try_reload().unwrap_err();
        assert_contains(&failure, cause);
        assert_contains(&failure, file);
        assert_eq!(client.connect().unwrap().get("/whoami").json()["generation"], 1);

        certify(&other);
        other.write(file, content);
        let output = other.run(&mut other.app(FLAGS));
        assert_contains(&output.text, cause);
        assert_eq!((output.code, other.processes()), (2, Vec::new()));
    }
    let output = other.run(&mut other.app("--tls-cert cert.pem"));
    assert_contains(&output.text, "needs both --tls-cert and --tls-key");
    assert_eq!(output.code, 2);
}

#[test]
#[ignore = "needs openssl"]
fn a_renewed_certificate_is_served_after_a_reload() {
    let server = start("");
    let (site, address) = (&server.site, server.address.to_string());
    let served = || site.run(site.command("openssl").args(["s_client", "-connect", &address])).text;
    let (first, renewed) = (site.read("cert.pem"), certify(site));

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
fn a_kept_connection_outlives_a_reload_until_it_is_told_to_close() {
    let server = start(&format!("--workers 1 {NO_DEADLINE}"));
    let (old, mut kept) = (server.workers(), Client::of(&server).connect().unwrap());
    assert!(!kept.get("/").closes());
    server.reload();
    wait_until("the connection to be told", || {
        let reply = kept.get("/whoami");
        assert_eq!(reply.json()["generation"], 1);
        reply.closes()
    });
    kept.assert_closed();
    drop(kept);
    server.await_workers(1, &old);
}

#[test]
fn keep_alive_clients_lose_no_request_in_twenty_reloads() {
    const CLIENTS: u64 = 4;
    let mut server = start("");
    let (client, answered) = (Client::of(&server), Arc::new(AtomicU64::new(0)));
    let is_over = Arc::new(AtomicBool::new(false));
    let spawn = |_| {
        let (client, answered, is_over) = (client.clone(), answered.clone(), is_over.clone());
        thread::spawn(move || {
            let (mut connection, mut reconnects) = (client.connect().unwrap(), 0);
            for number in (0..100_000).take_while(|_| !is_over.load(Relaxed)) {
                let body = format!("request {number}");
                let reply = connection.ask("POST /echo", body.as_bytes()).unwrap().reply().unwrap();
                assert_eq!((reply.status, reply.text()), (200, body.as_str()));
                answered.fetch_add(1, Relaxed);
                if reply.closes() {
                    (connection, reconnects) = (client.connect().unwrap(), reconnects + 1);
                }
                // Leaves the server some CPU.
                thread::sleep(Duration::from_millis(2));
            }
            reconnects
        })
    };
    let clients: Vec<_> = (0..CLIENTS).map(spawn).collect();
    for _ in 0..20 {
        let (old, goal) = (server.workers(), answered.load(Relaxed) + 5 * CLIENTS);
        wait_until("more answers", || answered.load(Relaxed) >= goal);
        server.reload();
        server.await_workers(2, &old);
    }
    is_over.store(true, Relaxed);
    let reconnects: Vec<u64> = clients.into_iter().map(|client| client.join().unwrap()).collect();
    println!("{answered:?} requests, reconnects: {reconnects:?}");
    assert!(reconnects.iter().all(|&count| count >= 20), "{reconnects:?}");
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_websocket_works_and_is_told_of_a_reload_with_1012() {
    let server = start("");
    let (old, stream) = (server.workers(), Client::of(&server).connect().unwrap().0.into_inner());
    let (mut socket, _) = tungstenite::client("ws://test/ws/echo", stream).unwrap();
    for message in [Message::text("hello"), Message::binary(vec![7; 300_000])] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
    server.reload();
    let Message::Close(Some(frame)) = socket.read().unwrap() else { panic!("no close frame") };
    assert_eq!(u16::from(frame.code), 1012);
    let end = socket.read();
    assert!(matches!(end, Err(tungstenite::Error::ConnectionClosed)), "{end:?}");
    drop(socket);
    server.await_workers(2, &old);
}

#[test]
fn an_event_stream_ends_cleanly_at_a_reload() {
    let server = start("");
    let mut events = Client::of(&server).connect().unwrap();
    events.ask("GET /events", b"").unwrap().0.fill_buf().unwrap();
    server.reload();
    assert_eq!(events.reply().unwrap().status, 200);
    events.assert_closed();
}

#[test]
fn a_websocket_that_opens_on_a_retiring_worker_does_not_keep_it() {
    let server = start(&format!("--workers 1 {NO_DEADLINE}"));
    let (old, mut kept) = (server.workers(), Client::of(&server).connect().unwrap());
    kept.get("/");
    server.reload();
    let (mut socket, _) = tungstenite::client("ws://test/ws", kept.0.into_inner()).unwrap();
    let Message::Close(Some(frame)) = socket.read().unwrap() else { panic!("no close frame") };
    assert_eq!(u16::from(frame.code), 1012);
    drop(socket);
    server.await_workers(1, &old);
}

#[test]
fn requests_that_arrive_with_the_end_of_the_handshake_are_answered() {
    let server = start("");
    let (mut session, socket) = (Client::of(&server).session(), server.connect().0.into_inner());
    // rustls holds these back, and sends them in one write with its last handshake message.
    let requests = "GET / HTTP/1.1\r\nHost: test\r\n\r\n".repeat(200);
    session.writer().write_all(requests.as_bytes()).unwrap();
    let mut connection = Https(BufReader::new(StreamOwned::new(session, socket.into())));
    for _ in 0..200 {
        assert_eq!(connection.reply().unwrap().text(), "Hello, World!");
    }
}
