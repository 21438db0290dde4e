//! The clients' scripts. None retries, and each knows exactly what it must get back.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use tine_tests::{Connection, PATIENCE, Reply, Transport, WebSocket};
use tungstenite::Message;

use super::traffic::{Client, Kind};

pub const ALL: [Kind; 10] = [
    ("keep-alive", 3, keep_alive),
    ("one request", 2, one_request),
    ("pipeliner", 1, pipeliner),
    ("uploader", 1, uploader),
    ("downloader", 1, downloader),
    ("counter", 3, counter),
    ("fragmenter", 1, fragmenter),
    ("event stream", 2, event_stream),
    ("publisher", 1, publisher),
    ("subscriber", 3, subscriber),
];

/// How far the one publisher has got.
#[derive(Default)]
pub struct News {
    /// The last number that was acknowledged.
    published: AtomicU64,
    /// Requests so far. After a kill a number is tried again, and this tells the two apart.
    attempts: AtomicU64,
}

/// Sends in up to four parts, so that a hand-off can come at any byte.
fn dribble(transport: &mut Transport, bytes: &[u8], client: &mut Client) -> io::Result<()> {
    let bytes = transport.seal(bytes)?;
    let size = client.random.usize(bytes.len().div_ceil(4)..=bytes.len());
    bytes.chunks(size).try_for_each(|part| {
        client.rest(4);
        transport.socket.write_all(part)
    })
}

pub fn noise(most: usize, client: &mut Client) -> Vec<u8> {
    let mut bytes = vec![0; client.random.usize(1..=most)];
    client.random.fill(&mut bytes);
    bytes
}

pub fn post(path: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Reads a response that has this status and keeps the connection.
fn reply(connection: &mut Connection, status: u16) -> io::Result<Reply> {
    let reply = connection.reply()?;
    assert!(reply.status == status && !reply.closes(), "{} {:?}", reply.status, reply.headers);
    Ok(reply)
}

fn echo(connection: &mut Connection, count: usize, client: &mut Client) -> io::Result<()> {
    let bodies: Vec<_> = (0..count).map(|_| noise(200, client)).collect();
    let requests: Vec<_> = bodies.iter().flat_map(|body| post("/echo", body)).collect();
    dribble(connection.0.get_mut(), &requests, client)?;
    for body in bodies {
        assert_eq!(reply(connection, 200)?.body, body);
    }
    client.succeed();
    Ok(())
}

fn keep_alive(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    while client.rest(20) {
        echo(&mut connection, 1, client)?;
    }
    Ok(())
}

fn one_request(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    echo(&mut connection, 1, client)
}

fn pipeliner(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    while client.rest(20) {
        echo(&mut connection, 5, client)?;
    }
    Ok(())
}

fn uploader(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    const CHUNKED: &str =
        "POST /upload HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n";
    while client.rest(40) {
        let body = noise(300_000, client);
        let request = if client.random.bool() {
            post("/upload", &body)
        } else {
            let chunk =
                |part: &[u8]| [format!("{:x}\r\n", part.len()).as_bytes(), part, b"\r\n"].concat();
            let chunks: Vec<_> =
                body.chunks(client.random.usize(1000..50_000)).map(chunk).collect();
            [CHUNKED.as_bytes(), &chunks.concat(), &chunk(&[])].concat()
        };
        dribble(connection.0.get_mut(), &request, client)?;
        assert_eq!(
            reply(&mut connection, 200)?.json(),
            serde_json::json!({ "bytes": body.len(), "crc32": crc32fast::hash(&body) })
        );
        client.succeed();
    }
    Ok(())
}

/// Reads late and through a small window, so that output is often waiting at a hand-off.
fn downloader(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    connection.0.get_ref().set_recv_buffer_size(128 << 10)?;
    while client.rest(40) {
        let body = noise(20_000, client).repeat(30);
        connection.0.get_mut().write_all(&post("/echo", &body))?;
        client.rest(40);
        assert!(reply(&mut connection, 200)?.body == body, "a download is damaged");
        client.succeed();
    }
    Ok(())
}

fn message(socket: &mut WebSocket) -> io::Result<Message> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match socket.0.read() {
            // Each of them starts the socket's own timeout again.
            Ok(Message::Ping(_)) => assert!(Instant::now() < deadline, "only pings come"),
            Ok(Message::Close(frame)) => panic!("the server closes a WebSocket: {frame:?}"),
            Ok(message) => return Ok(message),
            Err(tungstenite::Error::Io(error)) => return Err(error),
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

fn frame(first_byte: u8, payload: &[u8], client: &mut Client) -> Vec<u8> {
    WebSocket::frame(first_byte, client.random.u32(..).to_be_bytes(), payload)
}

fn counter(connection: Connection, client: &mut Client) -> io::Result<()> {
    let (mut socket, mut count) = (WebSocket::over(connection, "/ws")?, 0);
    while client.rest(10) {
        count += 1;
        let text = format!("é{}", client.random.u64(..));
        dribble(socket.0.get_mut(), &frame(0x81, text.as_bytes(), client), client)?;
        let answer = message(&mut socket)?.into_text().unwrap();
        let words: Vec<_> = answer.split(' ').collect();
        assert_eq!([words[0], words[2]], [&count.to_string(), &text]);
        client.succeed();
    }
    Ok(())
}

/// A half-read message of this size makes a record too large to travel inline.
fn fragmenter(connection: Connection, client: &mut Client) -> io::Result<()> {
    let mut socket = WebSocket::over(connection, "/ws/echo")?;
    while client.rest(20) {
        let (first, second) = (noise(60_000, client), noise(1000, client));
        let frames =
            [frame(0x02, &first, client), frame(0x89, b"?", client), frame(0x80, &second, client)];
        dribble(socket.0.get_mut(), &frames.concat(), client)?;
        assert_eq!(message(&mut socket)?, Message::Pong("?".into()));
        assert!(
            message(&mut socket)? == Message::binary([first, second].concat()),
            "an echo is damaged"
        );
        client.succeed();
    }
    Ok(())
}

fn event_stream(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    connection.0.get_mut().write_all(b"GET /events HTTP/1.1\r\nHost: test\r\n\r\n")?;
    assert_eq!(connection.head()?.status, 200);
    let mut id = 0;
    while client.rest(0) {
        id += 1;
        let event = String::from_utf8(connection.chunk()?).unwrap();
        assert!(event.starts_with(&format!("id: {id}\ndata: ")), "{event:?} in place of {id}");
        client.succeed();
    }
    Ok(())
}

/// Some are large enough to reach the master as a file.
fn filling(number: u64) -> String {
    number.to_string().repeat(if number.is_multiple_of(50) { 20_000 } else { 100 })
}

fn publisher(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    while client.rest(8) {
        let News { published, attempts } = client.news();
        let (number, attempt) = (published.load(SeqCst) + 1, attempts.fetch_add(1, SeqCst));
        let text = format!("{number} {attempt} {}", filling(number));
        connection.0.get_mut().write_all(&post("/publish", text.as_bytes()))?;
        reply(&mut connection, 204)?;
        published.store(number, SeqCst);
        client.succeed();
    }
    Ok(())
}

fn subscriber(connection: Connection, client: &mut Client) -> io::Result<()> {
    let mut socket = WebSocket::over(connection, "/ws/news")?;
    // The one before may have been under way during the handshake.
    let (mut due, mut last) = (client.news().published.load(SeqCst) + 2, None);
    while client.rest(10) {
        while due <= client.news().published.load(SeqCst) {
            let text = message(&mut socket)?.into_text().unwrap();
            let [number, attempt, rest] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("{text:?}")
            };
            let [number, attempt] = [number, attempt].map(|word| word.parse::<u64>().unwrap());
            let is_in_order = last.map_or(number <= due, |(earlier, earlier_attempt)| {
                (earlier..=earlier + 1).contains(&number) && attempt > earlier_attempt
            });
            assert!(is_in_order, "{:?} came after {last:?}, with {due} due", (number, attempt));
            assert!(rest == filling(number), "message {number} is torn");
            due = due.max(number + 1);
            last = Some((number, attempt));
            client.succeed();
        }
    }
    Ok(())
}
