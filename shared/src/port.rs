//! Closing a listener without resetting a client.
//!
//! `close` resets every connection in the backlog, and accepting until the backlog is empty races
//! with new ones. So a listener is first sealed, and emptied once the handshakes under way are over.

use std::io;
use std::net::Shutdown;
use std::num::NonZeroU32;
use std::time::Duration;

use nix::errno::Errno::{self, *};
use socket2::Socket;

/// Makes a listener refuse new clients at once while it keeps its backlog, in every process that
/// holds it. Returns how long handshakes under way may still add to the backlog.
pub fn seal(listener: &Socket) -> io::Result<Duration> {
    let Some(address) = listener.local_addr()?.as_socket() else {
        listener.shutdown(Shutdown::Read)?;
        return Ok(Duration::ZERO);
    };
    // Bound to an interface that does not exist, the listener matches no SYN, so the kernel
    // refuses it. A handshake under way has a socket of its own, and completes. Unlike a socket
    // filter, this needs no privilege (since Linux 5.7).
    // On Linux this call is `SO_BINDTOIFINDEX`, for either version of IP.
    listener.bind_device_by_index_v4(NonZeroU32::new(i32::MAX.cast_unsigned()))?;
    Ok(Duration::from_millis(if address.ip().is_loopback() { 20 } else { 200 }))
}

/// Whether an error of accept(2) concerns one client alone, so that the next can be accepted at once.
pub fn is_one_clients(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error().map_or(UnknownErrno, Errno::from_raw),
        ECONNABORTED
            | EINTR
            | ENETDOWN
            | EPROTO
            | ENOPROTOOPT
            | EHOSTDOWN
            | ENONET
            | EHOSTUNREACH
            | EOPNOTSUPP
            | ENETUNREACH
            | ETIMEDOUT
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_leaves_the_client_in_the_backlog_is_not_retried_at_once() {
        for errno in [ECONNABORTED, EHOSTUNREACH, EOPNOTSUPP, ETIMEDOUT] {
            assert!(is_one_clients(&errno.into()), "{errno}");
        }
        // A security module's `EPERM` comes before a client is taken, and so comes again.
        for errno in [EAGAIN, EINVAL, EMFILE, ENFILE, ENOBUFS, ENOMEM, EPERM] {
            assert!(!is_one_clients(&errno.into()), "{errno}");
        }
    }
}
