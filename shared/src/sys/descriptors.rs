//! Descriptors: making the small kinds, and asking about any by number, without owning it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use socket2::Socket;

/// An empty file in memory.
pub fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}

/// An eventfd that never blocks, to wake whoever polls it.
pub fn bell() -> io::Result<EventFd> {
    Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)
}

/// Waits until a descriptor is readable or writable, as `wanted`. Returns `false` if the time has run out.
pub fn wait_for(descriptor: impl AsFd, wanted: PollFlags, millis: Option<u16>) -> bool {
    poll(&mut [PollFd::new(descriptor.as_fd(), wanted)], PollTimeout::from(millis)) != Ok(0)
}

/// How many descriptors this process may have open, and its user in flight; see unix(7).
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft)
}

/// The open descriptors above 2 whose links in `/proc` are wanted.
fn open_numbers(is_wanted: impl Fn(&Path) -> bool) -> io::Result<Vec<RawFd>> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten().filter(|own| is_wanted(&own.path()));
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|&number| number > 2).collect())
}

/// Keeps every open descriptor above 2 from the programs that this process executes.
pub fn close_inherited_on_exec() -> io::Result<()> {
    close_on_exec(|_| true)
}

/// The same for those whose links in `/proc` are wanted.
pub(super) fn close_on_exec(is_wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
    for raw in open_numbers(is_wanted)? {
        // SAFETY: this changes a flag only, and fails harmlessly on a closed descriptor.
        unsafe { libc::fcntl(raw, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// A copy of each socket above 2 that this process has open. It must have no second thread.
pub fn copy_open_sockets() -> io::Result<Vec<Socket>> {
    super::threads::require_no_other()?;
    let numbers = open_numbers(|link| {
        fs::read_link(link).is_ok_and(|own| own.to_string_lossy().starts_with("socket:"))
    })?;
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
