//! What a connection reads from and writes to.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;

use nix::libc::{MSG_MORE, MSG_NOSIGNAL};
use socket2::Socket;

/// A non-blocking stream of bytes.
pub(super) trait Transport {
    /// Goes on with the TLS handshake, and succeeds once that is done.
    fn shake_hands(&mut self) -> io::Result<()>;
    /// Returns 0 at the end of the stream. Filling less than `buffer` means that nothing more is
    /// there for now.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
    /// Taking less than `bytes` means that there is no more room for now. The next call must
    /// begin with the rest.
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize>;
    /// Like [`send`](Self::send), for bytes that nothing will follow.
    fn send_last(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes)
    }
    fn end_output(&mut self);
    /// Output that was taken, but has not left this host because the client reads slowly.
    fn backlog(&self) -> u32;
}

/// A socket, with or without TLS.
#[derive(Debug)]
pub(super) struct Stream {
    pub socket: Socket,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<crate::tls::Session>>,
}

/// Returns from the function with `$call`, if the stream has TLS.
macro_rules! if_tls {
    ($stream:ident, $tls:ident => $call:expr) => {
        #[cfg(feature = "tls")]
        if let Some($tls) = &mut $stream.tls {
            return $call;
        }
    };
}

impl Stream {
    pub fn plain(socket: Socket) -> Self {
        Self {
            socket,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    #[cfg(feature = "tls")]
    pub fn accept(socket: Socket, is_tls: bool, alpn: &[&str]) -> Option<Self> {
        let tls = if is_tls { Some(Box::new(crate::tls::Session::accept(alpn)?)) } else { None };
        Some(Self { socket, tls })
    }

    #[cfg(not(feature = "tls"))]
    pub fn accept(socket: Socket, is_tls: bool, _alpn: &[&str]) -> Option<Self> {
        (!is_tls).then(|| Self::plain(socket))
    }

    pub fn is_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return true;
        }
        false
    }

    /// Tells a TLS client that the end of the stream is meant.
    pub fn say_goodbye(&mut self) {
        if_tls!(self, tls => tls.close(&self.socket));
    }
}

impl Transport for Stream {
    fn shake_hands(&mut self) -> io::Result<()> {
        if_tls!(self, tls => tls.shake_hands(&self.socket));
        Ok(())
    }

    #[inline]
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if_tls!(self, tls => tls.receive(&self.socket, buffer));
        self.socket.read(buffer)
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if_tls!(self, tls => tls.send(&self.socket, bytes));
        self.socket.send_with_flags(bytes, MSG_NOSIGNAL)
    }

    /// Holds the last segment back until `shutdown`, so that it carries the FIN: one packet less.
    fn send_last(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if_tls!(self, tls => tls.send(&self.socket, bytes));
        let written = self.socket.send_with_flags(bytes, MSG_NOSIGNAL | MSG_MORE)?;
        if written == bytes.len() {
            self.end_output();
        }
        Ok(written)
    }

    fn backlog(&self) -> u32 {
        tine_shared::sys::unsent_bytes(self.socket.as_fd())
    }

    fn end_output(&mut self) {
        self.say_goodbye();
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}
