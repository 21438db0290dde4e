//! What RFCs 9110, 9112 and 6455 require of a server.

use crate::fixture;

const HANDSHAKE: &str = "GET /ws HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

#[test]
fn a_head_that_breaks_a_rule_is_refused_and_ends_the_connection() {
    let server = fixture("").start("");
    let with_host = |host| (400, format!("GET / HTTP/1.1|Host: {host}||"));
    let with_target = |target| (400, format!("GET {target} HTTP/1.1|Host: a||"));
    let post = |status, rest| (status, format!("POST /echo HTTP/1.1|Host: a|{rest}"));
    let hosts = [
        "a b",
        "a/b",
        "u@a",
        "a:b",
        "a:1:2",
        "[::1",
        "[::1]a",
        "[]",
        "[zz]",
        "[1.2.3.4]",
        "a%2",
        "a|Host: a",
    ];
    let targets = ["*", "a:1", "ftp://a/", "http://u@a/", "http://:1/", "http://a:b/"];
    let others = [
        (400, "GET / HTTP/1.1||".to_owned()),
        (400, "POST /echo HTTP/1.0|Transfer-Encoding: chunked||0||".to_owned()),
        post(400, "Content-Length: 1|Content-Length: 2||xx"),
        post(400, "Content-Length : 1||x"),
        post(400, "X: folded| over||"),
        post(400, "X: a\rb||"),
        post(400, "X: a\0b||"),
        post(400, "Transfer-Encoding: chunked, gzip||0||"),
        post(400, "Transfer-Encoding: chunked, chunked||0||"),
        post(400, "Transfer-Encoding: chunked||1\nx|0||"),
        post(501, "Transfer-Encoding: gzip, chunked||0||"),
        post(501, "Transfer-Encoding: gzip|Transfer-Encoding: chunked||0||"),
    ];
    let cases = hosts.map(with_host).into_iter().chain(targets.map(with_target)).chain(others);
    for (status, request) in cases {
        let mut client = server.connect();
        let reply = client.send(request.replace('|', "\r\n")).reply().unwrap();
        assert_eq!((reply.status, reply.header("date").is_some()), (status, true), "{request:?}");
        client.assert_closed();
    }
}

#[test]
fn every_form_of_host_is_accepted() {
    let server = fixture("").start("");
    let mut client = server.connect();
    for host in ["", "a", "a:", "A-1.b_c:8080", "a%2Db", "10.0.0.1:1", "[::ffff:1.2.3.4]:1"] {
        let reply = client.send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).reply();
        assert_eq!(reply.unwrap().status, 200, "{host}");
    }
}

#[test]
fn the_host_of_an_absolute_target_replaces_the_header() {
    let server = fixture("").start("");
    for (request, hosts) in [
        ("GET /hosts HTTP/1.1|Host: header||", "header"),
        ("GET http://target:1/hosts?a HTTP/1.1|Host: header||", "target:1"),
        ("GET HTTP://target/hosts HTTP/1.0||", "target"),
    ] {
        let reply = server.connect().send(request.replace('|', "\r\n")).reply().unwrap();
        assert_eq!(reply.text(), hosts, "{request}");
    }
}

#[test]
fn head_gets_no_body_and_no_other_length_than_get() {
    let server = fixture("").start("");
    for (path, length) in [("/", Some("13")), ("/bytes?n=5", None), ("/events", None)] {
        let mut client = server.connect();
        client.send(format!("HEAD {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"));
        let head = client.head().unwrap();
        assert_eq!((head.status, head.header("content-length")), (200, length), "{path}");
        client.assert_closed();
    }
}

#[test]
fn a_response_with_upgrade_names_it_in_connection() {
    let server = fixture("").start("");
    let reply = server.connect().send("GET /ws HTTP/1.0\r\n\r\n").reply().unwrap();
    assert_eq!(
        (reply.status, reply.header("upgrade"), reply.header("connection")),
        (426, Some("websocket"), Some("close, Upgrade"))
    );
}

#[test]
fn a_handshake_with_a_body_is_refused() {
    let server = fixture("").start("");
    for body in ["Content-Length: 2\r\n\r\nxx", "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"] {
        let mut client = server.connect();
        assert_eq!(client.send([HANDSHAKE, body].concat()).reply().unwrap().status, 400, "{body}");
        client.assert_closed();
    }
}

#[test]
fn a_handshake_that_expects_100_gets_it_before_the_101() {
    let server = fixture("").start("");
    let mut client = server.connect();
    client.send([HANDSHAKE, "Expect: 100-continue\r\n\r\n"].concat());
    for status in [100, 101] {
        assert_eq!(client.head().unwrap().status, status);
    }
}

#[test]
fn the_answer_to_a_head_that_takes_too_long_has_a_date() {
    let server = fixture("").start("--header-timeout 500ms");
    let reply = server.connect().send("GET / HTTP/1.1\r\n").reply().unwrap();
    assert_eq!((reply.status, reply.header("date").is_some()), (408, true));
}

#[test]
fn health_is_answered_to_the_options_request_of_haproxy() {
    let server = fixture("").start("--drain-delay 10m");
    let check =
        || server.connect().send("OPTIONS /healthz HTTP/1.0\r\n\r\n").reply().unwrap().status;
    assert_eq!(check(), 200);
    server.begin_stop(tine_tests::Signal::SIGTERM);
    assert_eq!(check(), 503);
}
