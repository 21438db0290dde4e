//! Descriptors that pass from a master to the one that it executes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use serde::{Deserialize, Serialize};
use tine_shared::sys;

/// Tells a process that it takes over, and holds the number of the snapshot's descriptor.
pub const SNAPSHOT_VARIABLE: &str = "TINE_SNAPSHOT";

/// A descriptor's number in a snapshot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fd(pub RawFd);

impl Fd {
    /// For the new master. Each can be taken once.
    pub fn adopt<T: From<OwnedFd>>(self) -> io::Result<T> {
        sys::adopt_inherited(self.0).map(T::from)
    }
}

/// The descriptors that a snapshot names.
#[derive(Debug, Default)]
pub struct Kept<'a>(pub Vec<BorrowedFd<'a>>);

impl<'a> Kept<'a> {
    pub fn add(&mut self, descriptor: &'a impl AsFd) -> Fd {
        self.0.push(descriptor.as_fd());
        Fd(descriptor.as_fd().as_raw_fd())
    }
}
