//! What a connection reads from and writes to.

use std::io::{self, Read};
use std::net::Shutdown;

use socket2::Socket;

/// A non-blocking stream of bytes.
pub(super) trait Transport {
    /// Returns 0 at the end of the stream. Filling less than `buffer` means that nothing more is
    /// there for now.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize>;
    fn end_output(&mut self);
}

impl Transport for Socket {
    #[inline]
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read(buffer)
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send_with_flags(bytes, nix::libc::MSG_NOSIGNAL)
    }

    fn end_output(&mut self) {
        let _ = self.shutdown(Shutdown::Write);
    }
}
