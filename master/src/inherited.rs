//! Descriptors that pass from a master to the one that it executes.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use tine_shared::{sys, with_value};

/// Tells a process that it takes over, and holds the number of the snapshot's descriptor.
pub const SNAPSHOT_VARIABLE: &str = "TINE_SNAPSHOT";

thread_local!(static IS_TRIAL: Cell<bool> = const { Cell::new(false) });

/// Writes or reads a snapshot that is only to be tried. No descriptor passes: each is read as `/dev/null`.
pub fn for_trial<T>(work: impl FnOnce() -> T) -> T {
    with_value(&IS_TRIAL, true, work)
}

/// A descriptor that outlives an upgrade. A snapshot has its number.
///
/// Serializing it leaves it open across the next exec, and deserializing it takes it over, once.
#[derive(Debug)]
pub struct Kept<T>(pub T);

impl<T: AsFd> Serialize for Kept<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !IS_TRIAL.get() {
            fcntl(self, FcntlArg::F_SETFD(FdFlag::empty())).map_err(ser::Error::custom)?;
        }
        serializer.serialize_i32(self.as_fd().as_raw_fd())
    }
}

impl<'de, T: From<OwnedFd>> Deserialize<'de> for Kept<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = RawFd::deserialize(deserializer)?;
        let descriptor = match IS_TRIAL.get() {
            true => File::open("/dev/null").map(OwnedFd::from),
            false => sys::adopt_inherited(number),
        };
        descriptor.map(|descriptor| Self(descriptor.into())).map_err(de::Error::custom)
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for Kept<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: Read> Read for Kept<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// Takes the descriptor whose number the last master has left in `variable`, if that is set.
pub fn take_named(variable: &str) -> io::Result<Option<OwnedFd>> {
    let Ok(number) = std::env::var(variable) else { return Ok(None) };
    sys::set_variables([(variable, None)])?;
    sys::adopt_inherited(number.parse().map_err(io::Error::other)?).map(Some)
}

/// A connected pair of sockets for packets. Reading the second does not block.
pub fn packet_pair() -> io::Result<(Kept<socket2::Socket>, Kept<socket2::Socket>)> {
    let (sender, receiver) = tine_shared::packet::pair()?;
    receiver.set_nonblocking(true)?;
    Ok((Kept(sender), Kept(receiver)))
}
