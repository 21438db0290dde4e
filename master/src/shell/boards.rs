//! The files in memory through which the master and all workers see each other.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tine_shared::bulletin::Bulletin;
use tine_shared::in_flight::InFlight;
use tine_shared::message::Descriptor;
use tine_shared::scoreboard::Scoreboard;
use tine_shared::series::SeriesTable;
use tine_shared::sys;

use crate::inherited::{Fd, Kept};

/// With [`Fd`]s this is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Boards<F = File> {
    pub scoreboard: F,
    pub bulletin: F,
    pub samples: F,
    pub series: F,
    pub in_flight: F,
}

impl Boards {
    pub fn new() -> io::Result<Self> {
        let samples = File::from(memfd_create("tine-samples", MFdFlags::MFD_CLOEXEC)?);
        fcntl(&samples, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let scoreboard = sys::shared_file::<Scoreboard>("tine-scoreboard")?;
        Ok(Self {
            scoreboard,
            bulletin: sys::shared_file::<Bulletin>("tine-bulletin")?,
            samples,
            series: sys::shared_file::<SeriesTable>("tine-series")?,
            in_flight: sys::shared_file::<InFlight>("tine-in-flight")?,
        })
    }

    pub fn for_worker(&self) -> [(Descriptor, BorrowedFd<'_>); 5] {
        [
            (Descriptor::Scoreboard, self.scoreboard.as_fd()),
            (Descriptor::Samples, self.samples.as_fd()),
            (Descriptor::Bulletin, self.bulletin.as_fd()),
            (Descriptor::Series, self.series.as_fd()),
            (Descriptor::InFlight, self.in_flight.as_fd()),
        ]
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> Boards<Fd> {
        Boards {
            scoreboard: kept.add(&self.scoreboard),
            bulletin: kept.add(&self.bulletin),
            samples: kept.add(&self.samples),
            series: kept.add(&self.series),
            in_flight: kept.add(&self.in_flight),
        }
    }
}

impl Boards<Fd> {
    pub fn restore(self) -> io::Result<Boards> {
        Ok(Boards {
            scoreboard: self.scoreboard.adopt()?,
            bulletin: self.bulletin.adopt()?,
            samples: self.samples.adopt()?,
            series: self.series.adopt()?,
            in_flight: self.in_flight.adopt()?,
        })
    }
}
