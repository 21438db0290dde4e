//! The limits on time. A busy machine can only make things later, so these assert lower bounds.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use tine_tests::{WebSocket, wait_until};

use super::{Watched, capped};

/// Runs each client on a thread of its own, and asserts that it lasted for that many milliseconds.
fn assert_each_lasts(clients: &[(u128, &(dyn Fn() + Sync))]) {
    thread::scope(|scope| {
        for (number, &(millis, client)) in clients.iter().enumerate() {
            scope.spawn(move || {
                let began = Instant::now();
                client();
                assert!(
                    began.elapsed().as_millis() >= millis,
                    "client {number}: {:?}",
                    began.elapsed()
                );
            });
        }
    });
}

#[test]
fn silent_dribbling_stalled_and_idle_clients_are_closed_each_at_its_own_timeout() {
    let server = &*Watched::start("--header-timeout 1500ms --body-timeout 2s --keep-alive 2500ms");
    let dribbling = |beginning: &str, drop: &str| {
        let mut client = server.connect();
        client.send(beginning).0.get_ref().set_nonblocking(true).unwrap();
        wait_until("the end", || {
            let peeked = client.send(drop).0.get_ref().peek(&mut [std::mem::MaybeUninit::uninit()]);
            !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        });
        client.0.get_ref().set_nonblocking(false).unwrap();
        client.head().map(|head| head.status).ok()
    };
    let stalled = |path| {
        let request = format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nx");
        let reply = server.connect().send(request).reply().unwrap();
        assert!(reply.status == 408 && reply.closes(), "{reply:?}");
    };
    let idle = || {
        let mut client = server.connect();
        client.get("/");
        client.assert_closed();
    };
    let slow_but_steady = || {
        let mut client = server.connect();
        client.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 50\r\n\r\n");
        for _ in 0..50 {
            thread::sleep(Duration::from_millis(50));
            client.send("x");
        }
        assert_eq!(client.reply().unwrap().body.len(), 50);
    };
    assert_each_lasts(&[
        (1500, &|| server.connect().assert_closed()),
        (1500, &|| assert_eq!(dribbling("GET / HTTP/1.1\r\nHost: test\r\nX: ", "x"), Some(408))),
        (2000, &|| stalled("/echo")),
        (2000, &|| stalled("/upload")),
        (2500, &idle),
        (2500, &slow_but_steady),
    ]);
}

#[test]
fn clients_that_never_read_are_closed_and_hold_no_thread_and_little_memory() {
    let server = Watched::start("--threads 1 --body-timeout 1s");
    let (began, mut downloader, mut pipeliner) =
        (Instant::now(), server.connect(), server.connect());
    downloader.ask("/bytes?n=100000000000");
    let requests = "GET /live HTTP/1.1\r\nHost: test\r\n\r\n".repeat(1000);
    let error =
        (0..100_000).find_map(|_| pipeliner.0.get_mut().write_all(requests.as_bytes()).err());
    assert_ne!(error.unwrap().kind(), io::ErrorKind::WouldBlock);
    assert!(began.elapsed() >= Duration::from_secs(1));
    server.await_total("connections", Watched::CONNECTIONS);
    assert!(server.worker.number("status", "VmHWM:") < 30_000);
    wait_until("both cuts to be logged", || server.log().matches("stopped reading").count() == 2);
}

#[test]
fn max_age_replaces_a_worker_at_that_age_and_not_before() {
    let (began, server) = (Instant::now(), capped("--max-age 1500ms"));
    server.await_log("will be replaced");
    assert!(began.elapsed() >= Duration::from_millis(1500));
}

#[test]
fn the_longest_times_overflow_nothing() {
    let names = [
        "keep-alive",
        "header-timeout",
        "body-timeout",
        "ping-interval",
        "worker-timeout",
        "max-age",
        "start-timeout",
        "retire-timeout",
        "drain-timeout",
        "cleanup-timeout",
        "idle-grace",
        "close-spread",
    ];
    let mut server = capped(&names.map(|name| format!("--{name} {}s", u32::MAX)).join(" "));
    let (mut kept, mut socket) = (server.connect(), WebSocket::open(server.address, "/ws"));
    kept.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nh");
    server.await_total("active_requests", 1);
    server.reload();
    assert_eq!(kept.send("i").reply().unwrap().text(), "hi");
    assert_eq!(kept.get("/bytes?n=10000000").body.len(), 10_000_000);
    assert_eq!(server.connect().post("/unread", &[0; 100_000]).unwrap().status, 200);
    assert_eq!(socket.send("").counted().0, 1);
    server.begin_stop(tine_tests::Signal::SIGTERM);
    server.await_log("draining: waiting");
    drop((kept, socket));
    assert_eq!(server.exit_code(), 0);
    assert!(!server.log().contains("panicked"));
}

/// A fast start grows the server's send buffer, of which epoll waits for a third to be free.
#[test]
fn a_steady_reader_is_served_after_a_fast_start() {
    let server = crate::fixture("").start("--body-timeout 2s");
    let mut client = server.connect();
    client.0.get_ref().set_recv_buffer_size(64 << 10).unwrap();
    client.ask("/bytes?n=100000000000").head().unwrap();
    let mut read = |length| std::io::Read::read_exact(&mut client.0, &mut vec![0; length]).unwrap();
    read(20 << 20);
    for _ in 0..50 {
        std::thread::sleep(std::time::Duration::from_millis(100));
        read(25_000);
    }
    assert!(!server.log().contains("stopped reading"));
}
