//! Asking about descriptors by number, without owning them.

use std::os::fd::RawFd;

use nix::libc;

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
