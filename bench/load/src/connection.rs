//! A client's connection: just enough HTTP/1.1 and WebSocket to ask and to check the answer.

use std::io::{self, Error, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use socket2::SockRef;

/// How long any one answer may take.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// What is sent as a message or a body, and what `GET /` answers.
pub const GREETING: &str = "Hello, World!";

const TEXT: u8 = 0x81;
const PING: u8 = 0x89;
const PONG: u8 = 0x8a;

#[derive(Clone)]
pub struct Target {
    address: SocketAddr,
    path: String,
    is_websocket: bool,
}

impl Target {
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme @ ("http" | "ws"), rest) = url.split_once("://")? else { return None };
        let (address, path) = rest.split_at(rest.find('/')?);
        Some(Self {
            address: address.parse().ok()?,
            path: path.into(),
            is_websocket: scheme == "ws",
        })
    }

    /// Returns a GET, or a text message.
    pub fn question(&self) -> Vec<u8> {
        if self.is_websocket {
            frame(TEXT, GREETING.as_bytes())
        } else {
            self.request("GET", "", "")
        }
    }

    pub fn request(&self, method: &str, headers: &str, body: &str) -> Vec<u8> {
        let Self { address, path, .. } = self;
        format!("{method} {path} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n{body}").into()
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        // End with a reset: thousands of sockets in TIME_WAIT would use up the ports.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut connection = Connection { stream, input: Vec::new(), is_upgraded: false };
        if self.is_websocket {
            let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\
                Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
            connection.ask(&self.request("GET", upgrade, ""))?;
            if !connection.is_upgraded {
                return Err(Error::other("the upgrade was refused"));
            }
        }
        Ok(connection)
    }

    /// Opens connections that do not block, each proved by one answer. Their index is their token.
    pub fn connect_polled(&self, count: usize, poll: &Poll) -> io::Result<Vec<Connection>> {
        let open = |index| {
            let mut connection = self.connect()?;
            connection.ask(&self.question())?.expect_greeting()?;
            connection.stream.set_nonblocking(true)?;
            let source = &mut SourceFd(&connection.stream.as_raw_fd());
            poll.registry().register(source, Token(index), Interest::READABLE)?;
            Ok(connection)
        };
        (0..count).map(open).collect()
    }
}

/// A successful response, or a text message.
pub struct Answer {
    pub body: Vec<u8>,
    /// The server said `Connection: close`.
    pub is_last: bool,
}

impl Answer {
    pub fn expect_greeting(self) -> io::Result<Self> {
        if self.body == GREETING.as_bytes() {
            return Ok(self);
        }
        Err(Error::other(format!("wrong answer: {:?}", String::from_utf8_lossy(&self.body))))
    }
}

pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    is_upgraded: bool,
}

impl Connection {
    pub fn port(&self) -> io::Result<u16> {
        Ok(self.stream.local_addr()?.port())
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// Sends, and waits for the answer.
    pub fn ask(&mut self, question: &[u8]) -> io::Result<Answer> {
        self.send(question)?;
        self.receive()?.ok_or(ErrorKind::TimedOut.into())
    }

    /// Reads until an answer is whole, or the socket has no more to give.
    pub fn receive(&mut self) -> io::Result<Option<Answer>> {
        let mut buffer = [0; 1024];
        loop {
            let answer = if self.is_upgraded { self.take_message() } else { self.take_response() }?;
            if answer.is_some() {
                return Ok(answer);
            }
            match self.stream.read(&mut buffer) {
                Ok(0) => return Err(Error::other("closed without an answer")),
                Ok(length) => self.input.extend_from_slice(&buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn take_response(&mut self) -> io::Result<Option<Answer>> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&self.input).map_err(Error::other)?
        else {
            return Ok(None);
        };
        let header = |name: &str| {
            let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            str::from_utf8(header?.value).ok()
        };
        let length = match head.code.unwrap_or_default() {
            101 => Some(0),
            200 => header("content-length").and_then(|length| length.parse::<usize>().ok()),
            status => return Err(Error::other(format!("status {status}"))),
        };
        let end = start + length.ok_or_else(|| Error::other("no Content-Length"))?;
        let Some(body) = self.input.get(start..end) else { return Ok(None) };
        let is_last = header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
        let answer = Answer { body: body.to_vec(), is_last };
        self.is_upgraded = head.code == Some(101);
        self.input.drain(..end);
        Ok(Some(answer))
    }

    fn take_message(&mut self) -> io::Result<Option<Answer>> {
        while let [kind, length, ref rest @ ..] = self.input[..] {
            if !matches!((kind, length), (TEXT | PING, ..=125)) {
                return Err(Error::other(format!("a frame that begins {kind:#x} {length:#x}")));
            }
            let Some(body) = rest.get(..length.into()).map(<[u8]>::to_vec) else { break };
            self.input.drain(..2 + body.len());
            if kind == TEXT {
                return Ok(Some(Answer { body, is_last: false }));
            }
            self.send(&frame(PONG, &body))?;
        }
        Ok(None)
    }
}

/// Returns a client's frame, for a payload of at most 125 bytes.
fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];
    let masked = payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [kind, 0x80 | payload.len() as u8].into_iter().chain(MASK).chain(masked).collect()
}
