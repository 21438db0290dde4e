//! A WebSocket client, on tungstenite's implementation of the protocol.

use std::net::{SocketAddr, TcpStream};

use tungstenite::Message;
use tungstenite::protocol::WebSocketConfig;

use crate::PATIENCE;

/// One WebSocket to a server.
#[derive(Debug)]
pub struct WebSocket(pub tungstenite::WebSocket<TcpStream>);

impl WebSocket {
    /// Connects, and completes the handshake.
    pub fn open(address: SocketAddr, path: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let config = WebSocketConfig::default().read_buffer_size(1024).write_buffer_size(0);
        Self(
            tungstenite::client::client_with_config(
                format!("ws://test{path}"),
                stream,
                Some(config),
            )
            .unwrap()
            .0,
        )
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
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return text.as_str().to_owned(),
                Message::Ping(_) => {}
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
