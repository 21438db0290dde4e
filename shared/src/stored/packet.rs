//! Messages of any size, with descriptors, over a `SOCK_SEQPACKET` pair.
//!
//! The first byte says where the payload is: behind it, or in a memfd that is the first
//! descriptor.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use socket2::{Domain, Socket, Type};

use crate::sys;

const INLINE: u8 = 0;
const IN_FILE: u8 = 1;
/// The largest payload that travels in the message itself.
const INLINE_LIMIT: usize = 32 * 1024;

/// A message as it arrived.
#[derive(Debug)]
pub struct Packet {
    /// The bytes that were sent.
    pub payload: Vec<u8>,
    /// The descriptors that were sent, less the last ones if this process had no room for them.
    pub descriptors: Vec<OwnedFd>,
}

/// Creates a connected pair of blocking sockets.
pub fn pair() -> io::Result<(Socket, Socket)> {
    Socket::pair(Domain::UNIX, Type::SEQPACKET, None)
}

/// Sends a message whole or not at all, and never blocks. The caller keeps its descriptors.
pub fn send(socket: &Socket, payload: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut file = None;
    let parts: [&[u8]; 2] = if payload.len() <= INLINE_LIMIT {
        [&[INLINE], payload]
    } else {
        file.insert(sys::memory_file("tine-packet")?).write_all(payload)?;
        [&[IN_FILE], &[]]
    };
    let all = file.iter().map(File::as_fd).chain(descriptors.iter().copied());
    let raw: Vec<_> = all.map(|descriptor| descriptor.as_raw_fd()).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    sendmsg::<()>(
        socket.as_raw_fd(),
        &parts.map(IoSlice::new),
        &rights,
        MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT,
        None,
    )?;
    Ok(())
}

/// Receives a message of at most `limit` bytes, or `None` once the other side has shut down.
pub fn receive(socket: &Socket, limit: u64) -> io::Result<Option<Packet>> {
    let mut payload = vec![0; 1 + INLINE_LIMIT];
    let (length, mut descriptors) = sys::receive_with_descriptors(socket.as_fd(), &mut payload)?;
    payload.truncate(length);
    match payload.first() {
        None => return Ok(None),
        Some(&INLINE) => drop(payload.remove(0)),
        Some(&IN_FILE) if !descriptors.is_empty() => {
            payload = read_payload(descriptors.remove(0).into(), limit)?;
        }
        Some(_) => return Err(io::Error::new(ErrorKind::InvalidData, "not a message of tine's")),
    }
    Ok(Some(Packet { payload, descriptors }))
}

fn read_payload(file: File, limit: u64) -> io::Result<Vec<u8>> {
    // Only a file in memory has seals. Reading any other kind could block.
    fcntl(&file, FcntlArg::F_GET_SEALS)?;
    let length = file.metadata()?.len();
    if length > limit {
        let cause = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    let mut payload = vec![0; length as usize];
    file.read_exact_at(&mut payload, 0)?;
    Ok(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_of_any_size_arrive_with_their_descriptors() {
        let (sender, receiver) = pair().unwrap();
        for length in [0, INLINE_LIMIT, INLINE_LIMIT + 1, 5_000_000] {
            let payload: Vec<u8> = (0..length).map(|index| index as u8).collect();
            send(&sender, &payload, &[receiver.as_fd(), receiver.as_fd()]).unwrap();
            let packet = receive(&receiver, u64::MAX).unwrap().unwrap();
            assert!(packet.payload == payload);
            assert_eq!(packet.descriptors.len(), 2);
        }
        drop(sender);
        assert!(receive(&receiver, 0).unwrap().is_none());
    }

    #[test]
    fn a_payload_over_the_limit_is_refused() {
        let (sender, receiver) = pair().unwrap();
        send(&sender, &[0; 100_000], &[]).unwrap();
        assert_eq!(receive(&receiver, 99_999).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
