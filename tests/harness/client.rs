//! An HTTP/1.1 client that never retries, and hides nothing about its connection.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::{PATIENCE, Target, Transport};

/// A response.
#[derive(Debug, Default)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// Names in lower case, and values.
    pub headers: Vec<(String, String)>,
    /// The body, without any chunked framing.
    pub body: Vec<u8>,
}

impl Reply {
    /// The first header with this lower-case name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether it says `Connection: close`.
    pub fn closes(&self) -> bool {
        self.header("connection") == Some("close")
    }

    /// The body as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The body as JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// One connection to a server.
#[derive(Debug)]
pub struct Connection(pub BufReader<Transport>);

impl Connection {
    /// Connects over TCP.
    pub fn open(target: impl Into<Target>) -> io::Result<Self> {
        let target = target.into();
        let socket = Socket::new(Domain::for_address(target.address), Type::STREAM, None)?;
        socket.set_tcp_nodelay(true)?;
        Self::over(target.over(socket), &target.address.into())
    }

    /// Connects over TCP, as a client whose kernel takes little of what it does not read.
    pub fn with_small_window(target: impl Into<Target>) -> Self {
        let target = target.into();
        let socket = Socket::new(Domain::for_address(target.address), Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        // The server's kernel sizes its buffer by this.
        socket.set_tcp_mss(1460).unwrap();
        Self::over(target.over(socket), &target.address.into()).unwrap()
    }

    /// Connects to a unix socket.
    pub fn open_unix(path: &Path) -> io::Result<Self> {
        Self::over(Socket::new(Domain::UNIX, Type::STREAM, None)?.into(), &SockAddr::unix(path)?)
    }

    fn over(socket: Transport, address: &SockAddr) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.connect(address)?;
        Ok(Self(BufReader::with_capacity(2048, socket)))
    }

    /// Sends raw bytes.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Sends a `GET`, and leaves its response to be read.
    #[track_caller]
    pub fn ask(&mut self, path: &str) -> &mut Self {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    /// Sends a `GET`, and reads its response.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> Reply {
        self.ask(path).reply().unwrap()
    }

    /// Sends a `POST`, and reads its response.
    pub fn post(&mut self, path: &str, body: &[u8]) -> io::Result<Reply> {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        self.reply()
    }

    /// Shuts down the sending side.
    pub fn end_input(&mut self) -> &mut Self {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Closes the connection with a reset.
    pub fn reset(self) {
        self.0.get_ref().set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Whether a read would not block.
    pub fn has_input(&self) -> bool {
        !self.0.buffer().is_empty() || is_readable(&self.0.get_ref().socket)
    }

    /// Reads a line, without its ending.
    pub fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line
            .strip_suffix('\n')
            .ok_or(ErrorKind::UnexpectedEof)?
            .trim_end_matches('\r')
            .to_owned())
    }

    /// Reads a response's head.
    pub fn head(&mut self) -> io::Result<Reply> {
        let status = self
            .line()?
            .split(' ')
            .nth(1)
            .and_then(|code| code.parse().ok())
            .ok_or(ErrorKind::InvalidData)?;
        let mut reply = Reply { status, ..Reply::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            reply.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Ok(reply)
    }

    /// Reads one chunk. The last one is empty.
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        let mut chunk = vec![0; size];
        self.0.read_exact(&mut chunk)?;
        self.line()?;
        Ok(chunk)
    }

    /// Reads the body that belongs to a [`head`](Self::head).
    pub fn body(&mut self, mut reply: Reply) -> io::Result<Reply> {
        if reply.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = self.chunk()?.as_slice() {
                reply.body.extend(chunk);
            }
        } else if let Some(length) = reply.header("content-length") {
            reply.body = vec![0; length.parse().map_err(io::Error::other)?];
            self.0.read_exact(&mut reply.body)?;
        } else if reply.status >= 200 && reply.status != 204 {
            self.0.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    /// Reads a whole response.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let head = self.head()?;
        self.body(head)
    }

    /// Waits for the server to close the connection cleanly, with nothing more to read.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(String::from_utf8_lossy(self.0.fill_buf().unwrap()), "");
    }
}

pub(crate) fn is_readable(socket: impl AsFd) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).unwrap() > 0
}
