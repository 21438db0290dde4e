//! Asking about descriptors by number, without owning them.

use std::os::fd::{BorrowedFd, RawFd};
use std::{fs, io};

use nix::libc;
use socket2::Socket;

/// A copy of each socket that this process has open. It must have no second thread.
pub fn copy_open_sockets() -> io::Result<Vec<Socket>> {
    super::threads::require_no_other()?;
    let socket_number = |entry: fs::DirEntry| {
        let is_socket = fs::read_link(entry.path()).ok()?.to_str()?.starts_with("socket:");
        entry.file_name().to_str().filter(|_| is_socket)?.parse::<RawFd>().ok()
    };
    let numbers: Vec<_> =
        fs::read_dir("/proc/self/fd")?.flatten().filter_map(socket_number).collect();
    // SAFETY: each is open, and there is no other thread that could close it meanwhile.
    let copy = |raw| unsafe { BorrowedFd::borrow_raw(raw) }.try_clone_to_owned().map(Socket::from);
    numbers.into_iter().map(copy).collect()
}

/// Whether the `N` numbers just below `limit` are all free for new descriptors.
pub fn are_last_unused<const N: usize>(limit: RawFd) -> bool {
    let mut entries: [_; N] = std::array::from_fn(|index| libc::pollfd {
        fd: limit - 1 - index as RawFd,
        events: 0,
        revents: 0,
    });
    // SAFETY: the array has `N` entries. poll(2) marks a number that is not open with `POLLNVAL`,
    // skips a negative one, and changes no descriptor.
    unsafe { libc::poll(entries.as_mut_ptr(), N as libc::nfds_t, 0) };
    entries.iter().all(|entry| entry.revents == libc::POLLNVAL)
}
