//! A WebSocket client, on tungstenite's implementation of the protocol.

use std::io;
use std::time::Instant;

use tungstenite::client::client_with_config;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{HandshakeError, Message};

use crate::{Connection, PATIENCE, Target, Transport};

/// One WebSocket to a server.
#[derive(Debug)]
pub struct WebSocket(pub tungstenite::WebSocket<Transport>);

impl WebSocket {
    /// Connects, and completes the handshake.
    pub fn open(target: impl Into<Target>, path: &str) -> Self {
        Self::over(Connection::open(target).unwrap(), path).unwrap()
    }

    /// Completes the handshake on a connection that is open already.
    pub fn over(connection: Connection, path: &str) -> io::Result<Self> {
        let stream = connection.0.into_inner();
        let config = WebSocketConfig::default().read_buffer_size(1024).write_buffer_size(0);
        match client_with_config(format!("ws://test{path}"), stream, Some(config)) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Interrupted(_)) => Err(io::ErrorKind::TimedOut.into()),
            Err(HandshakeError::Failure(error)) => Err(io::Error::other(error)),
        }
    }

    /// Goes on with a connection on which the 101 has been read.
    pub fn after_handshake(connection: Connection) -> Self {
        let (unread, stream) = (connection.0.buffer().to_vec(), connection.0.into_inner());
        Self(tungstenite::WebSocket::from_partially_read(stream, unread, Role::Client, None))
    }

    /// Whether the socket has bytes to read.
    pub fn has_input(&self) -> bool {
        crate::client::is_readable(&self.0.get_ref().socket)
    }

    /// The bytes of a client's frame. Its first byte has the final bit and the opcode.
    pub fn frame(first_byte: u8, mask: [u8; 4], payload: &[u8]) -> Vec<u8> {
        let length = match payload.len() {
            short @ ..126 => vec![0x80 | short as u8],
            medium @ ..65_536 => [&[0xfe], &(medium as u16).to_be_bytes()[..]].concat(),
            long => [&[0xff], &(long as u64).to_be_bytes()[..]].concat(),
        };
        let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
        [first_byte].into_iter().chain(length).chain(mask).chain(masked).collect()
    }

    /// Sends a text.
    #[track_caller]
    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.send(Message::text(text)).unwrap();
        self
    }

    /// Reads the next text.
    #[track_caller]
    pub fn text(&mut self) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return text.as_str().to_owned(),
                // Each of them starts the socket's own timeout again.
                Message::Ping(_) => assert!(Instant::now() < deadline, "only pings come"),
                other => panic!("expected a text, got {other:?}"),
            }
        }
    }

    /// Reads an answer of the form `<count> <pid> <text>`.
    #[track_caller]
    pub fn counted(&mut self) -> (u64, i32, String) {
        let text = self.text();
        let [count, pid, rest] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{text:?}")
        };
        (count.parse().unwrap(), pid.parse().unwrap(), rest.to_owned())
    }

    /// Reads a close frame, completes the closing handshake, and returns the code.
    #[track_caller]
    pub fn close_code(&mut self) -> u16 {
        let Message::Close(Some(frame)) = self.0.read().unwrap() else {
            panic!("expected a close frame")
        };
        assert!(matches!(self.0.read(), Err(tungstenite::Error::ConnectionClosed)));
        frame.code.into()
    }
}
