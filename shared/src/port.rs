//! Closing a listener without resetting a client.
//!
//! `close` resets every connection in the backlog, and accepting until the backlog is empty races
//! with new ones. So a listener is first sealed, and emptied once the handshakes under way are over.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::Socket;

use crate::sys;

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
    sys::bind_to_interface(listener.as_fd(), i32::MAX)?;
    Ok(Duration::from_millis(if address.ip().is_loopback() { 20 } else { 200 }))
}
