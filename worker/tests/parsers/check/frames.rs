//! WebSocket frames: tine reads the messages that tungstenite reads, and writes what it can read.

use std::io::{self, ErrorKind, Read, Write};

use tine_worker::Simulation;
use tine_worker::{Http, Message};
use tungstenite::Error;
use tungstenite::protocol::{Role, WebSocket, WebSocketConfig};

use super::rig::{self, HANDSHAKE, LIMIT, MESSAGES};

/// Returns how many messages `input` holds before its end, its close or its first violation.
pub fn check(input: &[u8]) -> usize {
    let (messages, output) = play(|connection| connection.send(input));
    let dribbled = play(|connection| rig::dribble(connection, input));
    assert_eq!((&dribbled.0, &dribbled.1), (&messages, &output), "splitting and moving showed");

    assert_eq!(messages, read_with_tungstenite(input, Role::Server).0, "tine is on the left");
    let (echoes, end) = read_with_tungstenite(&output, Role::Client);
    assert_eq!(echoes, messages);
    assert!(matches!(end, Error::Io(_)), "tine's own frames break a rule: {end}");
    messages.len()
}

fn play(send: impl FnOnce(&mut Simulation<Http>)) -> (Vec<Message>, Vec<u8>) {
    let mut connection = rig::with_streams(None);
    connection.send(HANDSHAKE);
    assert!(connection.received().starts_with(b"HTTP/1.1 101 "));
    send(&mut connection);
    (MESSAGES.take(), connection.received())
}

fn read_with_tungstenite(input: &[u8], role: Role) -> (Vec<Message>, Error) {
    let config = (WebSocketConfig::default().read_buffer_size(LIMIT))
        .max_message_size(Some(LIMIT))
        .max_frame_size(Some(LIMIT));
    let mut socket = WebSocket::from_raw_socket(Peer(input), role, Some(config));
    let mut messages = Vec::new();
    loop {
        match socket.read() {
            Ok(tungstenite::Message::Text(text)) => messages.push(text.as_str().into()),
            Ok(tungstenite::Message::Binary(bytes)) => messages.push(bytes.to_vec().into()),
            Ok(_) => {}
            Err(end) => return (messages, end),
        }
    }
}

/// It sends its bytes, reads everything, and never closes.
struct Peer<'a>(&'a [u8]);

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
