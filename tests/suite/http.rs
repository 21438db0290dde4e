//! HTTP over real sockets: what only the kernel, the pool and real time can show. The framing
//! rules are tested byte by byte in the `tine-worker` crate.

use std::io::{self, Read};
use std::thread;

use tine_tests::{assert_contains, wait_until};

use crate::fixture;

#[test]
fn the_demos_routes_answer_as_documented() {
    let server = fixture("").start("");
    let mut client = server.connect();
    for path in ["/", "/pooled"] {
        let reply = client.get(path);
        assert_eq!(
            (reply.text(), reply.header("content-type")),
            ("Hello, World!", Some("text/plain; charset=utf-8"))
        );
        assert!(reply.header("date").unwrap().ends_with(" GMT"));
    }
    assert_eq!(client.get("/whoami").json()["generation"], 1);
    assert_eq!(client.post("/sleep?ms=1", b"").unwrap().text(), "slept");
    assert_eq!(
        client.post("/upload", b"123456789").unwrap().json(),
        serde_json::json!({ "bytes": 9, "crc32": 0xCBF4_3926_u32 })
    );
    assert_eq!(
        [0, 1, 200_000].map(|n| client.get(&format!("/bytes?n={n}")).body.len()),
        [0, 1, 200_000]
    );
    assert_eq!(
        ["/nowhere", "/echo", "/sleep?ms=soon", "/live"].map(|path| client.get(path).status),
        [404, 405, 400, 200]
    );
}

#[test]
fn pipelined_requests_are_answered_in_order_even_after_a_half_close() {
    let server = fixture("").start("");
    let mut client = server.connect();
    client.ask("/sleep?ms=50").ask("/").ask("/bytes?n=3").ask("/pooled").end_input();
    for expected in ["slept", "Hello, World!", "xxx", "Hello, World!"] {
        assert_eq!(client.reply().unwrap().text(), expected);
    }
    client.assert_closed();
}

#[test]
fn large_bodies_stream_both_ways_in_bounded_memory() {
    const LENGTH: u64 = 200_000_000;
    let server = fixture("").start("--workers 1");
    let mut client = server.connect();
    client.send(format!("POST /relay HTTP/1.0\r\nContent-Length: {LENGTH}\r\n\r\n"));
    let mut sender = client.0.get_ref().try_clone().unwrap();
    let sending = thread::spawn(move || {
        io::copy(
            &mut io::repeat(7).take(LENGTH),
            &mut io::BufWriter::with_capacity(1 << 20, &mut sender),
        )
        .unwrap()
    });
    client.head().unwrap();
    assert_eq!(io::copy(&mut client.0, &mut io::sink()).unwrap(), sending.join().unwrap());
    assert!(server.workers()[0].number("status", "VmHWM:") < 30_000);
}

#[test]
fn a_loop_that_was_blocked_does_not_time_out_a_client_that_was_punctual() {
    let server = fixture("").start("--workers 1 --keep-alive 1s");
    let (mut punctual, mut blocker) = (server.connect(), server.connect());
    punctual.get("/");
    blocker.ask("/block?ms=1500");
    server.await_total("active_requests", 1);
    assert_eq!(punctual.get("/").status, 200);
}

#[test]
fn an_early_answer_to_a_large_upload_arrives() {
    let server = fixture("").start("");
    for (path, status) in [("/echo", 413), ("/nowhere", 404), ("/small", 413), ("/unread", 200)] {
        let reply = server.connect().post(path, &vec![0; 40_000_000]).unwrap();
        assert!(reply.status == status && reply.closes(), "{path}: {reply:?}");
    }
}

#[test]
fn a_slow_reader_that_sends_after_the_close_still_gets_its_whole_response() {
    let mut server = fixture("").start("--idle-grace 10ms");
    for stops in [false, true] {
        let mut client = server.connect();
        let closing = if stops { "" } else { "Connection: close\r\n" };
        client.send(format!(
            "POST /echo HTTP/1.1\r\nHost: test\r\n{closing}Content-Length: 1000000\r\n\r\n"
        ));
        let head = client.send(vec![0; 1_000_000]).head().unwrap();
        server.await_total("active_requests", 0);
        if stops {
            server.begin_stop(tine_tests::Signal::SIGTERM);
            wait_until("more than idle-grace", || {
                server.log().contains("waiting for") || server.log().contains("stopped")
            });
        }
        assert_eq!(client.send("\r\n").body(head).unwrap().body.len(), 1_000_000);
    }
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_streamed_body_is_asked_for_only_when_read_and_limited_by_its_route() {
    let server = fixture("").start("");
    let expecting = |path| {
        format!(
            "POST {path} HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
    };
    assert_eq!(server.connect().send(expecting("/unread")).reply().unwrap().text(), "no thanks");
    let mut client = server.connect();
    for (size, status) in [(1000, 200), (1001, 413)] {
        assert_eq!(client.send(expecting("/small")).reply().unwrap().status, 100);
        assert_eq!(
            client
                .send(format!("{size:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(size)))
                .reply()
                .unwrap()
                .status,
            status
        );
    }
    let cut_short = server
        .connect()
        .send("POST /upload HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n123")
        .end_input()
        .reply()
        .unwrap();
    assert_eq!(cut_short.status, 400);
}

#[test]
fn the_access_log_has_a_line_per_request_only_when_it_is_on() {
    for (flags, lines) in [("--access-log", 2), ("", 0)] {
        let mut server = fixture("").start(flags);
        server.get("/?q=\u{85}");
        server.get("/bytes?n=70000");
        assert_eq!(server.stop(), 0);
        assert_eq!(server.log().matches("tine::access: 127.0.0.1:").count(), lines);
        if lines > 0 {
            assert_contains(&server.log(), r#"GET "/?q=\u{85}" 200 13 "#);
            assert_contains(&server.log(), r#"GET "/bytes?n=70000" 200 70000 "#);
        }
    }
}

#[test]
fn a_handler_that_passes_over_errors_finds_the_end_of_a_body_that_fails() {
    let server = fixture("").start("--body-timeout 200ms");
    let head = "POST /lenient HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    let _ = server.connect().send(head).send("1\r\nx\r\n").end_input().head();
    server.connect().send(head).send(format!("7d0\r\n{}\r\n", "x".repeat(2000))).head().unwrap();
    server.connect().send(head).head().unwrap();
    tine_tests::wait_until("three ends", || server.site.read("events") == "1 errors\n".repeat(3));
}

#[test]
fn any_event_stream_tells_nginx_not_to_hold_it_back() {
    let reply = fixture("").start("").get("/events/plain");
    assert_eq!(reply.header("x-accel-buffering"), Some("no"));
}
