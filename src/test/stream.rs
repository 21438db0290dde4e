//! The client's end of a WebSocket or an event stream.

use std::any::Any;
use std::fmt;
use std::io::{self, Read, Write};

use tungstenite::protocol::Role;
use tungstenite::{Message as Frame, WebSocket};

use super::client::{Connection, expect, read_chunk};
use crate::Message;

/// A WebSocket or an event stream, as its client sees it. Dropping it closes the connection.
pub struct Stream {
    kind: Kind,
    close_code: Option<u16>,
    close_reason: String,
    last_event_id: Option<String>,
}

enum Kind {
    WebSocket(Box<WebSocket<Duplex>>),
    /// With what has come of the next event.
    Events(Connection, Vec<u8>),
}

/// What was read behind the response's head belongs to the WebSocket.
struct Duplex(Connection);

impl Read for Duplex {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Duplex {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    pub(super) fn websocket(connection: Connection) -> Self {
        let socket = WebSocket::from_raw_socket(Duplex(connection), Role::Client, None);
        Self::new(Kind::WebSocket(Box::new(socket)))
    }

    pub(super) fn events(connection: Connection) -> Self {
        Self::new(Kind::Events(connection, Vec::new()))
    }

    fn new(kind: Kind) -> Self {
        Self { kind, close_code: None, close_reason: String::new(), last_event_id: None }
    }

    pub(super) fn pipe(&self) -> &dyn Any {
        match &self.kind {
            Kind::WebSocket(socket) => &**socket.get_ref().0.get_ref(),
            Kind::Events(connection, _) => &**connection.get_ref(),
        }
    }

    /// Sends a message on a WebSocket.
    #[track_caller]
    pub fn send(&mut self, message: impl Into<Message>) -> &mut Self {
        let Kind::WebSocket(socket) = &mut self.kind else {
            panic!("an event stream takes no messages")
        };
        let frame = match message.into() {
            Message::Text(text) => Frame::text(text),
            Message::Binary(bytes) => Frame::binary(bytes),
        };
        expect(socket.send(frame), "sending a message");
        self
    }

    /// Waits for the next message, or the data of the next event. Returns `None` if the server ends the stream.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Message> {
        const ATTEMPT: &str = "waiting for a message";
        match &mut self.kind {
            Kind::WebSocket(socket) => loop {
                match expect(socket.read(), ATTEMPT) {
                    Frame::Text(text) => return Some(text.as_str().into()),
                    Frame::Binary(bytes) => return Some(bytes.to_vec().into()),
                    Frame::Close(frame) => {
                        if let Some(frame) = frame {
                            self.close_code = Some(frame.code.into());
                            self.close_reason = frame.reason.to_string();
                        }
                        let _ = socket.flush();
                        return None;
                    }
                    Frame::Ping(_) | Frame::Pong(_) | Frame::Frame(_) => {}
                }
            },
            Kind::Events(connection, unread) => loop {
                let Some(end) = unread.windows(2).position(|pair| pair == b"\n\n") else {
                    expect(read_chunk(connection, unread), ATTEMPT).then_some(())?;
                    continue;
                };
                let event =
                    String::from_utf8_lossy(unread.drain(..end + 2).as_slice()).into_owned();
                let values = |field| {
                    event
                        .lines()
                        .filter_map(move |line| line.strip_prefix(field))
                        .map(|value| value.strip_prefix(' ').unwrap_or(value))
                };
                self.last_event_id =
                    values("id:").next_back().map(str::to_owned).or(self.last_event_id.take());
                if values("data:").next().is_some() {
                    return Some(values("data:").collect::<Vec<_>>().join("\n").into());
                }
            },
        }
    }

    /// Like [`receive`](Self::receive), for a message that must be text.
    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.receive() {
            Some(Message::Text(text)) => text,
            Some(Message::Binary(bytes)) => {
                panic!("a binary message came in place of text: {bytes:?}")
            }
            None => panic!("the server has ended the stream, with the code {:?}", self.close_code),
        }
    }

    /// The code with which the server has closed a WebSocket, once [`receive`](Self::receive) has found that.
    pub fn close_code(&self) -> Option<u16> {
        self.close_code
    }

    /// What a [stop](super::App::stop) has given the client to come back with, once
    /// [`receive`](Self::receive) has found the end.
    pub fn resume_token(&self) -> Option<&str> {
        let of_events = || self.last_event_id()?.strip_prefix("tine-resume=")?.split(':').next();
        self.close_reason.strip_prefix("resume=").or_else(of_events)
    }

    /// The id of the last event that had one.
    pub fn last_event_id(&self) -> Option<&str> {
        self.last_event_id.as_deref()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stream").field("close_code", &self.close_code).finish_non_exhaustive()
    }
}
