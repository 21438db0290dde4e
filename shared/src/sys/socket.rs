//! Socket calls: receiving descriptors, a peer's groups, and what is still queued.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;

/// A message's length, and its descriptors. The kernel drops the last ones when the process has no room.
type Received = (usize, Vec<OwnedFd>);

/// Receives one message with its descriptors; see unix(7).
///
/// nix hides the descriptors of a truncated message, which would leak those that did arrive.
pub fn receive_with_descriptors(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<Received> {
    receive(socket, buffer, 0)
}

/// A copy of the descriptor in a socket's first message, which stays where it is.
pub fn peek_descriptor(socket: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    Ok(receive(socket, &mut [0], libc::MSG_PEEK | libc::MSG_DONTWAIT)?.1.pop())
}

/// The supplementary groups that a unix socket's peer had when it connected; see `SO_PEERGROUPS` in unix(7).
pub fn peer_groups(socket: BorrowedFd<'_>) -> io::Result<Vec<libc::gid_t>> {
    // NGROUPS_MAX.
    let mut groups: Vec<libc::gid_t> = vec![0; 65_536];
    let mut length = size_of_val(&groups[..]) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, which the vector has.
    Errno::result(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &mut length,
        )
    })?;
    groups.truncate(length as usize / size_of::<libc::gid_t>());
    Ok(groups)
}

fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8], flags: libc::c_int) -> io::Result<Received> {
    // Room for SCM_MAX_FD (253) descriptors and a header, aligned as `cmsghdr` needs.
    let mut control = [0_u64; 130];
    let mut slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: `msghdr` is plain data, for which zeroes are valid.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_iov = &raw mut slice;
    header.msg_iovlen = 1;
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = size_of_val(&control) as _;

    let length = loop {
        // SAFETY: the header points at live buffers of the lengths that it states.
        let length = unsafe {
            libc::recvmsg(socket.as_raw_fd(), &mut header, flags | libc::MSG_CMSG_CLOEXEC)
        };
        match Errno::result(length) {
            // An application's signal handler need not have `SA_RESTART`.
            Err(Errno::EINTR) => {}
            outcome => break outcome? as usize,
        }
    };

    let mut descriptors = Vec::new();
    // SAFETY: the kernel filled `control` with well-formed entries, walked as cmsg(3) shows.
    // Each descriptor in them is new in this process, so it has no other owner.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&header);
        while let Some(entry) = next.as_ref() {
            if (entry.cmsg_level, entry.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let first = libc::CMSG_DATA(next).cast::<RawFd>();
                let end = next.byte_add(entry.cmsg_len as _).cast::<RawFd>();
                let all = std::slice::from_raw_parts(first, end.offset_from_unsigned(first));
                descriptors.extend(all.iter().map(|&raw| OwnedFd::from_raw_fd(raw)));
            }
            next = libc::CMSG_NXTHDR(&header, next);
        }
    }
    Ok((length, descriptors))
}

/// How much of a TCP socket's output the kernel has yet to send, or 0 for any other socket.
///
/// A socket that is closed with some left resets the connection if its peer sends anything.
pub fn unsent_bytes(socket: BorrowedFd<'_>) -> u32 {
    output_count(socket, libc::SIOCOUTQNSD as _)
}

/// The kernel memory of the messages that a unix socket has sent and its peer has yet to read.
pub fn queued_memory(socket: BorrowedFd<'_>) -> u32 {
    output_count(socket, libc::TIOCOUTQ)
}

fn output_count(socket: BorrowedFd<'_>, request: libc::Ioctl) -> u32 {
    let mut count: libc::c_int = 0;
    // SAFETY: both requests write one `int`, or fail and write nothing.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut count) };
    count.try_into().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::thread::JoinHandleExt;
    use std::thread;
    use std::time::Duration;

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

    use super::*;

    #[test]
    fn a_signal_does_not_end_the_wait_for_a_message() {
        extern "C" fn nothing(_: libc::c_int) {}
        let action =
            SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(Signal::SIGURG, &action) }.unwrap();
        let (sender, receiver) = crate::packet::pair().unwrap();
        let waiting =
            thread::spawn(move || receive_with_descriptors(receiver.as_fd(), &mut [0; 8]));
        for _ in 0..50 {
            // SAFETY: the thread has been neither joined nor detached.
            unsafe { libc::pthread_kill(waiting.as_pthread_t(), libc::SIGURG) };
            thread::sleep(Duration::from_millis(1));
        }
        sender.send(b"late").unwrap();
        assert_eq!(waiting.join().unwrap().unwrap().0, 4);
    }
}
