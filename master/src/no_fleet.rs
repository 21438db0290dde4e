//! Stands in for `tine-fleet` in a build without the feature `redis`. No value of these types can exist.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use serde::{Deserialize, Deserializer, Serialize, de};
use tine_shared::broadcast::Writer;
use tine_shared::message::Fleet;
use tine_shared::restart::Membership;
use tine_shared::scoreboard::FleetCells;

const NO_REDIS: &str =
    "this binary cannot be part of a fleet (build it with tine's feature `redis`)";

#[derive(Debug, Serialize)]
pub enum SavedMember {}

/// So the trial before an upgrade fails.
impl<'de> Deserialize<'de> for SavedMember {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(NO_REDIS))
    }
}

impl SavedMember {
    /// Its settings have no fleet, so it is never asked.
    pub fn resume(_: &Membership) -> Self {
        unreachable!("{NO_REDIS}")
    }

    pub fn restore_queue(&mut self, _: &[u8]) -> io::Result<()> {
        match *self {}
    }
}

#[derive(Debug)]
pub enum Member {}

impl Member {
    pub fn join(_: Fleet, _: Option<SavedMember>, _: &FleetCells) -> io::Result<Self> {
        Err(io::Error::other(NO_REDIS))
    }

    pub fn save(&self) -> SavedMember {
        match *self {}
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

    pub fn save_queue(&self) -> io::Result<Option<Vec<u8>>> {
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
