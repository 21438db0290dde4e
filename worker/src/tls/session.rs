//! One TLS connection, with the reads and writes of a plain socket.

use std::io::{self, ErrorKind, Read, Write};

use rustls::ServerConnection;
use socket2::Socket;

#[derive(Debug)]
pub(crate) struct Session {
    tls: ServerConnection,
    /// Bytes that are encrypted, but not yet all on the socket. They are reported as sent only
    /// once they are, so that the engine neither closes nor exits before then.
    taken: usize,
    /// Once set, input is of no more use, and is not worth decrypting.
    is_closed: bool,
}

impl Session {
    pub fn accept(alpn: &[&str]) -> Option<Self> {
        let tls = ServerConnection::new(super::config(alpn)?).ok()?;
        Some(Self { tls, taken: 0, is_closed: false })
    }

    fn flush(&mut self, mut socket: &Socket) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut socket)?;
        }
        Ok(())
    }

    /// Reads from the socket once, and returns how much that was.
    fn fill(&mut self, mut socket: &Socket) -> io::Result<usize> {
        let length = self.tls.read_tls(&mut socket)?;
        let outcome = self.tls.process_new_packets();
        // An alert or a ticket. If there is no room, it goes with the next write.
        let _ = self.flush(socket);
        outcome.map(|_| length).map_err(io::Error::other)
    }

    pub fn shake_hands(&mut self, socket: &Socket) -> io::Result<()> {
        while self.tls.is_handshaking() {
            self.flush(socket)?;
            if self.fill(socket)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, mut socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_closed {
            return socket.read(buffer);
        }
        let mut filled = 0;
        while filled < buffer.len() {
            match self.tls.reader().read(&mut buffer[filled..]) {
                Ok(length @ 1..) => filled += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => match self.fill(socket) {
                    Ok(_) => {}
                    Err(error) if filled == 0 || error.kind() != ErrorKind::WouldBlock => {
                        return Err(error);
                    }
                    Err(_) => break,
                },
                // Many clients end without a close_notify. The protocol's framing shows truncation.
                Ok(0) | Err(_) => break,
            }
        }
        Ok(filled)
    }

    pub fn send(&mut self, socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        loop {
            match self.flush(socket) {
                // The rest may come in smaller parts than it first did.
                Ok(()) => {
                    let done = self.taken.min(bytes.len() - sent);
                    self.taken -= done;
                    sent += done;
                }
                Err(error) if sent == 0 => return Err(error),
                Err(_) => return Ok(sent),
            }
            if sent == bytes.len() {
                return Ok(sent);
            }
            self.taken = self.tls.writer().write(&bytes[sent..])?;
            if self.taken == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
    }

    pub fn close(&mut self, socket: &Socket) {
        self.is_closed = true;
        self.tls.send_close_notify();
        let _ = self.flush(socket);
    }
}
