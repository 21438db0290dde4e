//! What a connection reads from and writes to: a socket, with or without TLS.

mod proxy_header;

use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;

use nix::libc::{MSG_MORE, MSG_NOSIGNAL};
use socket2::Socket;
use tine_shared::queue::TlsState;
use tine_shared::record::Record;

use crate::{ClientCertificate, tls};

/// A non-blocking stream of bytes.
pub(super) trait Transport {
    /// Reads a PROXY header, and gives its client, if it names one.
    fn read_proxy_header(&mut self) -> io::Result<Option<SocketAddr>> {
        Ok(None)
    }

    /// Goes on with the TLS handshake. Once that is done, it gives the client's certificate, and whether ALPN
    /// has chosen HTTP/2. An error has a cause within it if the client has really tried.
    fn shake_hands(&mut self) -> io::Result<(Option<ClientCertificate>, bool)> {
        Ok((None, false))
    }

    /// Returns 0 at the end of the stream. The error `InvalidData` means that the client has broken
    /// TLS: all that can still be sent is what the transport [has unsent](Self::has_unsent).
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether there may be more to receive, even though the last call did not fill its buffer.
    fn has_input(&self) -> bool {
        false
    }

    /// Whether the stream has ended without TLS's close_notify.
    fn is_cut_short(&self) -> bool {
        false
    }

    /// Taking less than `bytes` means that there is no more room for now. The next call must
    /// begin with the rest. `is_last` says that nothing will follow.
    fn send(&mut self, bytes: &[u8], is_last: bool) -> io::Result<usize>;

    /// The same for several parts, on a connection without TLS.
    fn send_plain(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Whether it has bytes of its own to [send](Self::send).
    fn has_unsent(&self) -> bool {
        false
    }

    /// Adds to those what tells a TLS client that the end of the stream is meant.
    fn say_goodbye(&mut self) {}

    fn end_output(&mut self);

    /// Output that was taken, but has not left this host because the client reads slowly.
    fn backlog(&self) -> u32;
}

#[derive(Debug)]
pub(super) struct Stream {
    pub socket: Socket,
    tls: Option<Box<tls::Session>>,
}

/// A connection that has come with a record.
#[derive(Default)]
pub(super) struct Arrival {
    pub record: Record,
    /// Why it is to be closed, whatever its state.
    pub refusal: Option<String>,
    pub certificate: Option<ClientCertificate>,
    /// Whether it has moved only to even things out.
    pub is_spread: bool,
    /// For how long it has been parked, if it has.
    pub pause: Option<std::time::Duration>,
}

impl Stream {
    pub fn plain(socket: Socket) -> Self {
        Self { socket, tls: None }
    }

    /// A client is about to begin a TLS handshake.
    pub fn accept_tls(socket: Socket, alpn: &[&str]) -> Option<Self> {
        Some(Self { socket, tls: Some(Box::new(tls::Session::accept(alpn)?)) })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Once the queue has taken this, nothing more may be sent from here.
    pub fn save(&self) -> io::Result<Option<Box<TlsState>>> {
        self.tls.as_ref().map(|tls| tls.save().map(Box::new)).transpose()
    }

    /// Takes over a connection that has moved.
    pub fn restore(
        socket: Socket,
        mut record: Record,
        tls: Option<Box<TlsState>>,
    ) -> (Self, Arrival) {
        let (mut stream, mut verdict) = (Self::plain(socket), Ok(None));
        match tls.map(|state| tls::Session::restore(*state)).transpose() {
            Ok(tls) => stream.tls = tls.map(Box::new),
            Err(error) => {
                // Its client must get no plain text.
                record = Record::default();
                verdict = Err(format!("cannot take its TLS over: {error}"));
            }
        }
        // A session on a stream of HTTP/2 has its client's certificate, and no TLS of its own.
        if stream.is_tls() || !record.certificates.is_empty() {
            let chain = record.certificates.drain(..).map(|der| der.into_vec()).collect();
            verdict = tls::verify_client(chain).map_err(|refused| refused.to_string());
        }
        let refusal = verdict.as_ref().err().cloned();
        let certificate = verdict.unwrap_or_default();
        (stream, Arrival { record, refusal, certificate, ..Arrival::default() })
    }

    /// Says goodbye, if there is room for that at once.
    pub fn close(&mut self) {
        self.say_goodbye();
        if self.has_unsent() {
            let _ = self.send(&[], true);
        }
    }
}

/// The last segment is held back until `shutdown`, so that it carries the FIN: one packet less.
#[inline]
fn write(socket: &Socket, bytes: &[u8], is_last: bool) -> io::Result<usize> {
    let written =
        socket.send_with_flags(bytes, MSG_NOSIGNAL | if is_last { MSG_MORE } else { 0 })?;
    if is_last && written == bytes.len() {
        let _ = socket.shutdown(Shutdown::Write);
    }
    Ok(written)
}

impl Transport for Stream {
    fn read_proxy_header(&mut self) -> io::Result<Option<SocketAddr>> {
        proxy_header::read(&self.socket)
    }

    fn shake_hands(&mut self) -> io::Result<(Option<ClientCertificate>, bool)> {
        let Self { socket, tls: Some(tls) } = self else { return Ok((None, false)) };
        tls.shake_hands(&*socket, |bytes, is_last| write(socket, bytes, is_last))?;
        Ok(tls.agreed())
    }

    #[inline]
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.receive(&self.socket, buffer),
            None => self.socket.read(buffer),
        }
    }

    #[inline]
    fn has_input(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_input())
    }

    fn is_cut_short(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_cut_short())
    }

    #[inline]
    fn send(&mut self, bytes: &[u8], is_last: bool) -> io::Result<usize> {
        let write = |bytes: &[u8], is_last| write(&self.socket, bytes, is_last);
        match &mut self.tls {
            Some(tls) => tls.send(write, bytes, is_last),
            None => write(bytes, is_last),
        }
    }

    fn send_plain(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.send_vectored_with_flags(parts, MSG_NOSIGNAL)
    }

    #[inline]
    fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_unsent())
    }

    fn say_goodbye(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.close();
        }
    }

    fn end_output(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn backlog(&self) -> u32 {
        tine_shared::sys::unsent_bytes(self.socket.as_fd())
    }
}
