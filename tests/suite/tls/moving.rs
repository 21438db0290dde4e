//! TLS connections across reloads, and where their keys may be.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::KeyLog;
use rustls::version::{TLS12, TLS13};
use tine_tests::Signal::{SIGCONT, SIGHUP};
use tine_tests::{Connection, Load, Process, Server, Site, WebSocket, assert_contains, wait_until};

use super::{NO_DEADLINE, offering, session, shake_hands, start};
use crate::fixture;

fn reload_and_settle(server: &Server) -> Vec<Process> {
    let old = server.workers();
    server.reload();
    server.await_workers(old.len(), &old)
}

#[test]
fn over_twenty_reloads_no_request_fails_and_no_client_reconnects() {
    let mut server = start("");
    let versions = [&TLS12, &TLS13].map(|version| offering(&server, version, &["http/1.1"]));
    let loads = versions.map(|client| Load::start(client, 4, 1));
    let mut sockets = versions.map(|client| WebSocket::open(client, "/ws"));
    for round in 1..=20 {
        let workers = reload_and_settle(&server);
        loads.iter().for_each(Load::await_progress);
        sockets[1].0.get_mut().tls.as_mut().unwrap().refresh_traffic_keys().unwrap();
        for socket in &mut sockets {
            let (count, pid, _) = socket.send("").counted();
            assert!(count == round && workers.contains(&Process(pid)));
        }
    }
    loads.into_iter().for_each(Load::assert_unharmed);
    drop(sockets);
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_handshake_ends_where_it_began_and_half_a_record_moves() {
    let server = start(&format!("--workers 1 {NO_DEADLINE}"));
    let (old, mut early, mut hello) = (server.workers(), server.connect(), Vec::new());
    session(&mut early).write_tls(&mut hello).unwrap();
    early.0.get_mut().socket.write_all(&hello).unwrap();
    let mut halfway = server.connect();
    let record = halfway.0.get_mut().seal(b"GET /whoami HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    halfway.0.get_mut().socket.write_all(&record[..20]).unwrap();
    server.await_total("connections", 2);

    server.reload();
    wait_until("one to have moved", || server.per_worker("connections") == [1, 1]);
    assert_eq!(early.get("/whoami").json()["generation"], 2);
    server.await_workers(1, &old);
    halfway.0.get_mut().socket.write_all(&record[20..]).unwrap();
    assert_eq!(halfway.reply().unwrap().json()["generation"], 2);
}

#[test]
fn a_close_notify_without_a_fin_ends_the_input_after_what_came_with_it() {
    let server = start(NO_DEADLINE);
    let mut client = shake_hands(server.target).unwrap();
    let mut wire = client.0.get_mut().seal(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    session(&mut client).send_close_notify();
    session(&mut client).write_tls(&mut wire).unwrap();
    client.0.get_mut().socket.write_all(&wire).unwrap();
    assert_eq!(client.reply().unwrap().status, 200);
    client.assert_closed();
}

#[test]
fn a_connection_ages_across_moves_and_a_websocket_is_left_alone() {
    let server = start("--max-connection-age 2s");
    let (mut kept, mut socket) = (server.connect(), WebSocket::open(server.target, "/ws"));
    let began = Instant::now();
    assert!(!kept.get("/").closes());
    // If a move made it young again, this would not end.
    wait_until("the connection to be too old", || {
        reload_and_settle(&server);
        kept.get("/").closes()
    });
    assert!(began.elapsed() > Duration::from_millis(1900));
    kept.assert_closed();
    assert_eq!(socket.send("").counted().0, 1);
}

#[derive(Debug, Default)]
struct Secrets(Mutex<Vec<Vec<u8>>>);

impl KeyLog for Secrets {
    fn log(&self, _: &str, _: &[u8], secret: &[u8]) {
        self.0.lock().unwrap().push(secret.to_vec());
    }
}

/// All that a process has in writable memory.
fn contents(process: Process) -> Vec<u8> {
    let (memory, mut all) = (File::open(format!("/proc/{}/mem", process.0)).unwrap(), Vec::new());
    for region in process.read("maps").lines().filter(|line| line.contains(" rw-p ")) {
        let bounds = region.split([' ', '-']).take(2);
        let bounds: Vec<_> = bounds.map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
        let mut bytes = vec![0; (bounds[1] - bounds[0]) as usize];
        memory.read_exact_at(&mut bytes, bounds[0]).unwrap();
        all.extend(bytes);
    }
    all
}

fn samples(master: Process) -> Vec<u8> {
    let open = fs::read_dir(format!("/proc/{}/fd", master.0)).unwrap().flatten();
    let is_samples = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("tine-samples"))
    };
    fs::read(open.map(|entry| entry.path()).find(is_samples).unwrap()).unwrap()
}

/// What a master has been sent is in its memory, since it wipes no message.
#[test]
fn no_secret_of_a_session_is_in_the_log_the_samples_or_the_master() {
    let site = crate::fixture("");
    site.certify();
    let server = site.spawn(site.app("--access-log --workers 2").env("RUST_LOG", "trace")).ready();
    let secrets = Arc::<Secrets>::default();
    let mut config = site.tls_client(&[&TLS13]).with_no_client_auth();
    config.key_log = secrets.clone();
    let mut socket = WebSocket::open(server.target.with_tls(config), "/ws?sampled-request");
    let has = |text: &[u8], part: &[u8]| memchr::memmem::find(text, part).is_some();
    let secrets_in = |text: &[u8]| {
        let is_shown = |secret: &&Vec<u8>| {
            let hex: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
            let decimal = format!("{secret:?}");
            let forms = [&secret[..], hex.as_bytes(), decimal.as_bytes()];
            forms.iter().any(|form| has(text, form))
                || has(text, decimal.replace(' ', "").as_bytes())
        };
        secrets.0.lock().unwrap().iter().filter(is_shown).count()
    };

    // The samples are kept for as long as the master waits for those of the other worker.
    let (old, holder) = (server.workers(), Process(socket.send("").counted().1));
    let other = *old.iter().find(|&&worker| worker != holder).unwrap();
    other.freeze();
    server.master.signal(SIGHUP);
    let mut sampled = Vec::new();
    wait_until("the session to be sampled", || {
        sampled = samples(server.master);
        has(&sampled, b"GET /ws?sampled-request HTTP/1.1\r\n")
    });
    other.signal(SIGCONT);
    server.await_workers(2, &old);

    let holder = Process(socket.send("").counted().1);
    assert!(secrets_in(&contents(holder)) >= 2, "the search finds them where they belong");
    assert_eq!(secrets_in(&sampled), 0);
    assert_eq!(secrets_in(&contents(server.master)), 0);
    assert_eq!(secrets_in(server.log().as_bytes()), 0);
    assert_eq!(secrets_in(server.status().to_string().as_bytes()), 0);
}

#[test]
#[ignore = "needs openssl"]
fn openssl_keeps_each_version_and_cipher_over_moves_and_key_updates() {
    const CHOICES: [&str; 6] = [
        "-tls1_3 -ciphersuites TLS_AES_128_GCM_SHA256 -record_padding 512",
        "-tls1_3 -ciphersuites TLS_AES_256_GCM_SHA384",
        "-tls1_3 -ciphersuites TLS_CHACHA20_POLY1305_SHA256",
        "-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256",
        "-tls1_2 -cipher ECDHE-ECDSA-AES256-GCM-SHA384",
        "-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305",
    ];
    let server = start(NO_DEADLINE);
    let mut clients = CHOICES.map(|choice| {
        let mut openssl = server.site.command("timeout");
        openssl.args([
            "120",
            "openssl",
            "s_client",
            "-brief",
            "-connect",
            &server.address.to_string(),
        ]);
        openssl.args(choice.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = openssl.stderr(Stdio::piped()).spawn().unwrap();
        let (output, notes) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        (choice, child, BufReader::new(output), BufReader::new(notes).lines())
    });
    // `K` asks the server for a KeyUpdate too, and `k` does not.
    for (generation, command) in (1..).zip(["k\n", "K\n", "K\n", "k\n"]) {
        for (choice, child, output, notes) in &mut clients {
            let input = child.stdin.as_mut().unwrap();
            let mut ask = |input: &mut dyn Write| {
                input.write_all(b"GET /whoami HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
                let mut answer = Vec::new();
                output.read_until(b'}', &mut answer).unwrap();
                let wanted = format!("\"generation\":{generation}");
                assert_contains(
                    &format!("{choice}: {}", answer.escape_ascii()).replace('\\', ""),
                    &wanted,
                );
            };
            ask(input);
            if choice.contains("1_3") {
                input.write_all(command.as_bytes()).unwrap();
                assert!(notes.any(|line| line.unwrap().contains("KEYUPDATE")));
            }
        }
        reload_and_settle(&server);
    }
    for (_, mut child, ..) in clients {
        drop(child.stdin.take());
        child.wait().unwrap();
    }
}

#[test]
fn a_worker_that_turns_a_connection_away_ends_it_properly_inside_tls() {
    let release = format!("cat '{}'", env!("CARGO_BIN_EXE_test-lines"));
    let server = start(&format!("--ping-interval off --allow-state-loss {NO_DEADLINE}"));
    let workers = server.workers();
    workers[0].freeze();
    let (mut idle, unread) = (server.connect(), "z".repeat(6_000_000));
    let mut sockets = [&TLS12, &TLS13].map(|version| {
        let connection = Connection::with_small_window(offering(&server, version, &[]));
        WebSocket::over(connection, "/ws/echo").unwrap()
    });
    idle.get("/");
    for socket in &mut sockets {
        socket.send(&unread);
        wait_until("the echo to begin", || socket.has_input());
    }
    // They go on the queue, which only the frozen worker would read.
    assert_eq!(server.ctl("scale 1").code, 0);
    wait_until("the other worker to leave", || !workers[1].exists());
    server.site.deploy_from(&release);
    server.master.signal(SIGHUP);
    server.await_log("this release speaks");

    // The client takes any byte that is not a record under its keys for an error.
    idle.assert_closed();
    for socket in &mut sockets {
        assert!(socket.text() == unread);
        assert_eq!(socket.close_code(), 1012);
    }
}

#[test]
fn an_engine_without_tls_sends_no_plain_text_to_a_connection_that_has_it() {
    let server = fixture("");
    server.certify();
    let server = server.spawn(&mut plain_after_a_reload(&server)).ready();
    let workers = server.workers();
    workers[0].freeze();
    let mut socket = WebSocket::open(server.target, "/ws/echo");
    assert_eq!(server.ctl("scale 1").code, 0);
    wait_until("the other worker to leave", || !workers[1].exists());
    server.site.write("tine.toml", "");
    server.site.deploy_from(&format!("cat '{}'", env!("CARGO_BIN_EXE_test-engine")));
    server.master.signal(SIGHUP);
    // The client takes any byte that is not a record under its keys for an error.
    assert_eq!(socket.close_code(), 1012);
}

/// A command whose certificate is named in `tine.toml` alone.
fn plain_after_a_reload(site: &Site) -> Command {
    site.write("tine.toml", "tls-cert = 'cert.pem'\ntls-key = 'key.pem'");
    let mut command = site.app(&format!("--config tine.toml --allow-state-loss {NO_DEADLINE}"));
    command.env_remove("TINE_TLS_CERT").env_remove("TINE_TLS_KEY");
    command
}
