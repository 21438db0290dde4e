//! Stands in for `tine-fleet` in a build without the feature `redis`. No member can exist.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use tine_shared::broadcast::Writer;
use tine_shared::message::Fleet;
use tine_shared::restart::Membership;
use tine_shared::scoreboard::FleetCells;

/// Refuses any fleet.
pub fn check(_: &Fleet) -> Result<(), String> {
    Err("this binary has no Redis client (build it with tine's feature `redis`)".to_owned())
}

#[derive(Debug)]
pub enum Member {}

impl Member {
    pub fn join(_: Fleet, _: Membership, _: bool, _: &FleetCells) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn copy_out(&self) -> Membership {
        match *self {}
    }

    pub fn release(&mut self) {}

    pub fn set_password(&self, _: Fleet) {}

    pub fn has_room(&self) -> bool {
        match *self {}
    }

    pub fn publish(&mut self, _: &[u8]) {}

    pub fn advance(&mut self, _: &mut Writer) -> bool {
        match *self {}
    }

    pub fn failure(&self) -> Option<&str> {
        match *self {}
    }

    pub fn queued(&self) -> usize {
        match *self {}
    }
}

impl AsFd for Member {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
