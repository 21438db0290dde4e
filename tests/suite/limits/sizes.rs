//! The limits on bytes: heads, bodies, messages, and what waits in buffers.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use tine_tests::{Connection, WebSocket, wait_until};
use tungstenite::Message;

use super::{MEMORY_CAP, Watched};

const MAX_HEAD: usize = 64 << 10;
const MAX_BODY: usize = 16 << 20;
const MAX_MESSAGE: usize = 16 << 20;
const POST: &str = "POST /echo HTTP/1.1\r\nHost: test\r\n";
const CHUNKED: &str = "POST /echo HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n";
const MASK: [u8; 4] = [0; 4];

/// Repeats `unit` until more has been sent than the server could hold.
fn flood(socket: &mut impl Write, unit: impl AsRef<[u8]>) -> io::Result<()> {
    let block = unit.as_ref().repeat((1_usize << 16).div_ceil(unit.as_ref().len()));
    (0..=MEMORY_CAP / block.len()).try_for_each(|_| socket.write_all(&block))
}

/// Floods a connection that the server must stop reading, and leaves it open.
fn flood_until_it_waits(socket: &socket2::Socket, unit: impl AsRef<[u8]>) {
    socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    assert_eq!(flood(&mut &*socket, unit).unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// The status of a response that must end its connection.
#[track_caller]
fn refusal(connection: &mut Connection) -> u16 {
    let reply = connection.reply().unwrap();
    assert!(reply.closes(), "{} {:?}", reply.status, reply.headers);
    connection.assert_closed();
    reply.status
}

#[track_caller]
fn refusal_of_flood(server: &Watched, beginning: &str, unit: &str) -> u16 {
    let mut connection = server.connect();
    flood(connection.send(beginning).0.get_mut(), unit).unwrap();
    refusal(&mut connection)
}

fn chunk(length: usize) -> String {
    format!("{length:x}\r\n{}\r\n", "x".repeat(length))
}

#[test]
fn max_head_holds_to_the_byte_and_against_a_head_without_end() {
    let server = Watched::start("");
    let head_of = |length: usize| {
        format!("GET / HTTP/1.1\r\nHost: test\r\nX: {}\r\n\r\n", "x".repeat(length - 35))
    };
    assert_eq!(head_of(100).len(), 100);
    assert_eq!(server.connect().send(head_of(MAX_HEAD)).reply().unwrap().status, 200);
    assert_eq!(refusal(server.connect().send(head_of(MAX_HEAD + 1))), 431);
    assert!(matches!(refusal_of_flood(&server, "GET /", "x"), 414 | 431));
    for (beginning, unit) in [("GET / HTTP/1.1\r\nX: ", "x"), (POST, "X: y\r\n")] {
        assert_eq!(refusal_of_flood(&server, beginning, unit), 431, "{beginning:?}");
    }
}

#[test]
fn max_body_holds_to_the_byte_and_a_declared_excess_is_refused_unsent() {
    let server = Watched::start("");
    assert_eq!(server.connect().post("/echo", &vec![1; MAX_BODY]).unwrap().body.len(), MAX_BODY);
    for length in [MAX_BODY as u64 + 1, 1 << 32, 1 << 63] {
        let head = format!("{POST}Content-Length: {length}\r\n\r\n");
        assert_eq!(refusal(server.connect().send(head)), 413, "{length}");
    }
    assert_eq!(
        refusal_of_flood(&server, &format!("{POST}Content-Length: 1000000000\r\n\r\n"), "x"),
        413
    );
}

#[test]
fn max_body_counts_all_the_chunks() {
    let server = Watched::start("");
    let full = CHUNKED.to_owned() + &chunk(MAX_BODY / 256).repeat(256);
    assert_eq!(server.connect().send(&full).send(chunk(0)).reply().unwrap().body.len(), MAX_BODY);
    assert_eq!(refusal(server.connect().send(&full).send(chunk(1))), 413);
    assert_eq!(refusal_of_flood(&server, CHUNKED, &chunk(5000)), 413);
    assert_eq!(refusal_of_flood(&server, &format!("{CHUNKED}7fffffffffffffff\r\n"), "x"), 413);
}

#[test]
fn chunk_extensions_and_trailers_are_bounded() {
    let server = Watched::start("");
    let long = "x".repeat(8000);
    let within = format!("{CHUNKED}2;{long}\r\nhi\r\n0\r\nX: {long}\r\n\r\n");
    assert_eq!(server.connect().send(within).reply().unwrap().text(), "hi");
    for (beginning, unit, expected) in
        [("2;", "x", 400), ("0\r\nX: ", "x", 431), ("0\r\n", "X: y\r\n", 431)]
    {
        let status = refusal_of_flood(&server, &format!("{CHUNKED}{beginning}"), unit);
        assert_eq!(status, expected, "{beginning:?}");
    }
}

/// The header of a binary frame that ends its message.
fn declaration(length: u64) -> Vec<u8> {
    [&[0x82, 0xff][..], &length.to_be_bytes(), &MASK].concat()
}

#[test]
fn a_length_that_is_only_declared_takes_no_memory() {
    const CLIENTS: usize = 3 * MEMORY_CAP / MAX_BODY;
    let server = Watched::start("");
    let mut bodies: Vec<_> = (0..CLIENTS).map(|_| server.connect()).collect();
    let mut messages: Vec<_> =
        (0..CLIENTS).map(|_| WebSocket::open(server.address, "/ws/echo")).collect();
    for socket in &mut messages {
        socket.0.get_mut().write_all(&[declaration(MAX_MESSAGE as u64), vec![7]].concat()).unwrap();
    }
    for connection in &mut bodies {
        connection
            .send(format!("{POST}Expect: 100-continue\r\nContent-Length: {MAX_BODY}\r\n\r\n"));
        assert_eq!(connection.reply().unwrap().status, 100);
        connection.send("x");
    }
    assert_eq!(bodies[0].send(vec![7; MAX_BODY - 1]).reply().unwrap().body.len(), MAX_BODY);
    messages[0].0.get_mut().write_all(&vec![7; MAX_MESSAGE - 1]).unwrap();
    assert_eq!(messages[0].0.read().unwrap().len(), MAX_MESSAGE);
}

#[test]
fn max_message_holds_to_the_byte_whole_in_fragments_or_only_declared() {
    let server = Watched::start("");
    let sending = |bytes: &[u8]| {
        let mut socket = WebSocket::open(server.address, "/ws/echo");
        socket.0.get_mut().write_all(bytes).unwrap();
        socket
    };
    let fragment = WebSocket::frame(0x00, MASK, &[7; MAX_MESSAGE / 256]);
    let first = WebSocket::frame(0x02, MASK, &[]);
    let ending_with =
        |last| [&first[..], &fragment.repeat(256), &WebSocket::frame(0x80, MASK, last)].concat();

    for within in
        [[declaration(MAX_MESSAGE as u64), vec![7; MAX_MESSAGE]].concat(), ending_with(&[])]
    {
        assert!(sending(&within).0.read().unwrap() == Message::binary(vec![7; MAX_MESSAGE]));
    }
    assert_eq!(sending(&ending_with(&[7])).close_code(), 1009);
    for length in [MAX_MESSAGE as u64 + 1, 1 << 32, u64::MAX >> 1] {
        assert_eq!(sending(&declaration(length)).close_code(), 1009, "{length}");
    }
    let mut endless = sending(&first);
    flood(endless.0.get_mut(), &fragment).unwrap();
    assert_eq!(endless.close_code(), 1009);
}

#[test]
fn a_client_that_sends_and_never_reads_is_made_to_wait() {
    let server = Watched::start("");
    let (mut pipeliner, mut relayed) = (server.connect(), server.connect());
    flood_until_it_waits(pipeliner.0.get_ref(), "GET /live HTTP/1.1\r\nHost: test\r\n\r\n");
    relayed.send("POST /relay HTTP/1.1\r\nHost: test\r\nContent-Length: 1000000000\r\n\r\n");
    flood_until_it_waits(relayed.0.get_ref(), "x");
    assert_eq!([pipeliner.head(), relayed.head()].map(|head| head.unwrap().status), [200, 200]);

    for (first_byte, length) in [(0x82, 10_000), (0x89, 125)] {
        let mut socket = WebSocket::open(server.address, "/ws/echo");
        let frame = WebSocket::frame(first_byte, MASK, &vec![7; length]);
        flood_until_it_waits(socket.0.get_ref(), frame);
        assert_eq!(socket.0.read().unwrap().len(), length);
    }
    assert!(server.worker.number("status", "VmHWM:") < 30_000);
}

#[test]
fn max_unsent_disconnects_a_slow_reader() {
    let server = Watched::start("--max-unsent 1MiB");
    let mut slow = WebSocket::open(server.address, "/ws/tool");
    slow.send("flood");
    server.await_log("reads too slowly");
    wait_until("its close", || server.site.read("events") == "closed 1006\n");
    assert!(slow.0.get_mut().read_to_end(&mut Vec::new()).is_err());
    assert!(server.worker.number("status", "VmHWM:") < 30_000);
}

#[test]
fn the_largest_sizes_are_no_limit_and_reserve_nothing() {
    let sizes = ["head", "body", "message", "unsent", "memory", "connections", "requests"];
    let server =
        Watched::start(&sizes.map(|size| format!("--max-{size} {}", usize::MAX)).join(" "));
    let long = "x".repeat(1 << 20);
    let request = format!(
        "{POST}X: {long}\r\nTransfer-Encoding: chunked\r\n\r\n{}{}",
        chunk(MAX_BODY + 1),
        chunk(0)
    );
    assert_eq!(server.connect().send(request).reply().unwrap().body.len(), MAX_BODY + 1);
    assert!(WebSocket::open(server.address, "/ws/echo").send(&long).text() == long);
}
