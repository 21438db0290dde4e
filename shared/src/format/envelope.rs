//! Any number of descriptors as one: a socket on which they are waiting to be received.
//!
//! A message of the hand-off queue has room for few descriptors, and one connection may need hundreds.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use socket2::Socket;

use crate::packet;

/// How many each packet but the last holds. The kernel allows 253.
const PER_PACKET: usize = 250;

/// Returns `None` for no descriptors. The caller keeps its own.
pub fn seal(descriptors: &[BorrowedFd<'_>]) -> io::Result<Option<OwnedFd>> {
    if descriptors.is_empty() {
        return Ok(None);
    }
    let (sender, receiver) = packet::pair()?;
    for part in descriptors.chunks(PER_PACKET) {
        packet::send(&sender, &[], part)?;
    }
    Ok(Some(receiver.into()))
}

/// Returns the descriptors in their order, up to the first for which this process has no room.
pub fn open(envelope: OwnedFd) -> Vec<OwnedFd> {
    let (envelope, mut all) = (Socket::from(envelope), Vec::new());
    while envelope.set_nonblocking(true).is_ok()
        && let Ok(Some(packet)) = packet::receive(&envelope, 0)
    {
        let is_full = packet.descriptors.len() == PER_PACKET;
        all.extend(packet.descriptors);
        if !is_full {
            break;
        }
    }
    all
}
