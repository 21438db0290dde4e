//! The files in memory through which the master and all workers see each other.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tine_shared::{Region, sys};

use crate::inherited::{Fd, Kept};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SharedFiles<F = File> {
    pub region: F,
    pub samples: F,
}

impl SharedFiles {
    pub fn new() -> io::Result<Self> {
        let samples = File::from(memfd_create("tine-samples", MFdFlags::MFD_CLOEXEC)?);
        fcntl(&samples, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { region: sys::shared_file::<Region>("tine-region")?, samples })
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SharedFiles<Fd> {
        SharedFiles { region: kept.add(&self.region), samples: kept.add(&self.samples) }
    }
}

impl SharedFiles<Fd> {
    pub fn restore(self) -> io::Result<SharedFiles> {
        Ok(SharedFiles { region: self.region.adopt()?, samples: self.samples.adopt()? })
    }
}
