//! A client's connection: just enough HTTP and WebSocket to ask and to check the answer.

use std::io::{self, Error, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::SockRef;

use crate::{http2, tls};

/// How long any one answer may take.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// What is sent as a message or a body, and what `GET /` answers.
pub const GREETING: &str = "Hello, World!";

const TEXT: u8 = 0x81;
const PING: u8 = 0x89;
const PONG: u8 = 0x8a;

#[derive(Clone, Copy)]
enum Scheme {
    Http,
    Http2,
    WebSocket,
}

#[derive(Clone)]
pub struct Target {
    address: SocketAddr,
    path: String,
    scheme: Scheme,
    tls: Option<Arc<ClientConfig>>,
}

impl Target {
    pub fn parse(url: &str) -> io::Result<Self> {
        let invalid = || Error::other(format!("cannot use the URL `{url}`\n{}", crate::USAGE));
        let (scheme, rest) = url.split_once("://").ok_or_else(invalid)?;
        let (address, path) = rest.split_at(rest.find('/').ok_or_else(invalid)?);
        let (scheme, tls) = match scheme {
            "http" => (Scheme::Http, None),
            "https" => (Scheme::Http, Some(tls::config("http/1.1")?)),
            "h2c" => (Scheme::Http2, None),
            "h2" => (Scheme::Http2, Some(tls::config("h2")?)),
            "ws" => (Scheme::WebSocket, None),
            "wss" => (Scheme::WebSocket, Some(tls::config("http/1.1")?)),
            _ => return Err(invalid()),
        };
        Ok(Self {
            address: address.parse().map_err(|_| invalid())?,
            path: path.into(),
            scheme,
            tls,
        })
    }

    /// Returns a GET, or a text message.
    pub fn question(&self) -> Question {
        match self.scheme {
            Scheme::Http => self.request("GET", ""),
            Scheme::Http2 => Question {
                head: http2::fields("GET", &self.address.to_string(), &self.path),
                body: b"",
            },
            Scheme::WebSocket => Question { head: frame(TEXT, GREETING.as_bytes()), body: b"" },
        }
    }

    /// Returns a POST of the greeting.
    pub fn post(&self) -> Question {
        let head = match self.scheme {
            Scheme::Http2 => http2::fields("POST", &self.address.to_string(), &self.path),
            Scheme::Http | Scheme::WebSocket => {
                self.request("POST", &format!("Content-Length: {}\r\n", GREETING.len())).head
            }
        };
        Question { head, body: GREETING.as_bytes() }
    }

    fn request(&self, method: &str, headers: &str) -> Question {
        let Self { address, path, .. } = self;
        Question {
            head: format!("{method} {path} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n").into(),
            body: b"",
        }
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        // End with a reset: thousands of sockets in TIME_WAIT would use up the ports.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let stream = match &self.tls {
            Some(config) => Stream::Tls(tls::wrap(stream, config)?.into()),
            None => Stream::Plain(stream),
        };
        let mut connection = Connection { stream, input: Vec::new(), protocol: Protocol::Http1 };
        if let Scheme::Http2 = self.scheme {
            connection.stream.write_all(&http2::preface())?;
            connection.protocol =
                Protocol::Http2 { next_stream: 1, body: Vec::new(), is_last: false };
        }
        if let Scheme::WebSocket = self.scheme {
            let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\
                Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
            connection.ask(&self.request("GET", upgrade))?;
            if !matches!(connection.protocol, Protocol::WebSocket) {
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
            connection.stream.socket().set_nonblocking(true)?;
            let source = &mut SourceFd(&connection.stream.socket().as_raw_fd());
            poll.registry().register(source, Token(index), Interest::READABLE)?;
            Ok(connection)
        };
        (0..count).map(open).collect()
    }
}

/// A request or a message. Over HTTP/2 its head is a header block.
pub struct Question {
    head: Vec<u8>,
    body: &'static [u8],
}

/// A successful response, or a text message.
pub struct Answer {
    pub body: Vec<u8>,
    /// The server said `Connection: close`, or GOAWAY.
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

enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Stream {
    fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref(),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes),
        }
    }
}

enum Protocol {
    Http1,
    Http2 { next_stream: u32, body: Vec<u8>, is_last: bool },
    WebSocket,
}

pub struct Connection {
    stream: Stream,
    input: Vec<u8>,
    protocol: Protocol,
}

impl Connection {
    pub fn port(&self) -> io::Result<u16> {
        Ok(self.stream.socket().local_addr()?.port())
    }

    pub fn send(&mut self, Question { head, body }: &Question) -> io::Result<()> {
        match &mut self.protocol {
            Protocol::Http2 { next_stream, .. } => {
                *next_stream += 2;
                self.stream.write_all(&http2::request(*next_stream - 2, head, body))
            }
            Protocol::Http1 | Protocol::WebSocket if body.is_empty() => self.stream.write_all(head),
            Protocol::Http1 | Protocol::WebSocket => self.stream.write_all(&[head, *body].concat()),
        }
    }

    /// Sends, and waits for the answer.
    pub fn ask(&mut self, question: &Question) -> io::Result<Answer> {
        self.send(question)?;
        self.receive()?.ok_or(ErrorKind::TimedOut.into())
    }

    /// Reads until an answer is whole, or the socket has no more to give.
    pub fn receive(&mut self) -> io::Result<Option<Answer>> {
        let mut buffer = [0; 1024];
        loop {
            let answer = match self.protocol {
                Protocol::Http1 => self.take_response()?,
                Protocol::Http2 { .. } => self.take_frames()?,
                Protocol::WebSocket => self.take_message()?,
            };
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
            101 | 204 => Some(0),
            200 => header("content-length").and_then(|length| length.parse::<usize>().ok()),
            status => return Err(Error::other(format!("status {status}"))),
        };
        let end = start + length.ok_or_else(|| Error::other("no Content-Length"))?;
        let Some(body) = self.input.get(start..end) else { return Ok(None) };
        let is_last = header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
        let answer = Answer { body: body.to_vec(), is_last };
        if head.code == Some(101) {
            self.protocol = Protocol::WebSocket;
        }
        self.input.drain(..end);
        Ok(Some(answer))
    }

    /// Headers are not decoded, so only the body tells a success from a failure.
    fn take_frames(&mut self) -> io::Result<Option<Answer>> {
        let Protocol::Http2 { next_stream, body, is_last } = &mut self.protocol else {
            return Ok(None);
        };
        while let Some(http2::Frame { kind, flags, payload }) = http2::Frame::take(&mut self.input)
        {
            match kind {
                http2::DATA => body.extend(payload),
                http2::SETTINGS if flags & http2::ACK == 0 => {
                    self.stream.write_all(&http2::frame(kind, http2::ACK, 0, &[]))?;
                }
                http2::PING if flags & http2::ACK == 0 => {
                    self.stream.write_all(&http2::frame(kind, http2::ACK, 0, &payload))?;
                }
                http2::RST_STREAM => return Err(Error::other("the stream was reset")),
                http2::GOAWAY if payload[..] < (*next_stream - 2).to_be_bytes()[..] => {
                    return Err(Error::other("GOAWAY refused the stream"));
                }
                http2::GOAWAY => *is_last = true,
                _ => {}
            }
            if matches!(kind, http2::DATA | http2::HEADERS) && flags & http2::END_STREAM != 0 {
                return Ok(Some(Answer { body: std::mem::take(body), is_last: *is_last }));
            }
        }
        Ok(None)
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
            self.stream.write_all(&frame(PONG, &body))?;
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
