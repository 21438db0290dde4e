//! Any number of descriptors as one: a socket on which they are waiting to be received.
//!
//! A message of the hand-off queue has room for few descriptors, and one connection may need hundreds.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use socket2::Socket;

use super::packet;

/// How many each packet but the last holds. The kernel allows 253.
const PER_PACKET: usize = 250;

/// Returns `None` for no descriptors. The caller keeps its own.
pub fn pack(descriptors: &[BorrowedFd<'_>]) -> io::Result<Option<OwnedFd>> {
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
pub fn unpack(bundle: OwnedFd) -> Vec<OwnedFd> {
    let (bundle, mut all) = (Socket::from(bundle), Vec::new());
    while bundle.set_nonblocking(true).is_ok()
        && let Ok(Some(packet)) = packet::receive(&bundle, 0)
    {
        let is_full = packet.descriptors.len() == PER_PACKET;
        all.extend(packet.descriptors);
        if !is_full {
            break;
        }
    }
    all
}
