//! The files in memory through which the master and all workers see each other.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tine_shared::store::StoreFiles;
use tine_shared::{Region, sys};

use crate::carried::Carried;
use crate::inherited::{Fd, Kept};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SharedFiles<F = File> {
    pub region: F,
    pub samples: F,
    /// The store's data file and its lock file.
    pub store: [F; 2],
}

impl SharedFiles {
    pub fn new() -> io::Result<Self> {
        let samples = File::from(memfd_create("tine-samples", MFdFlags::MFD_CLOEXEC)?);
        fcntl(&samples, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let StoreFiles { data, lock } = StoreFiles::new()?;
        let region = sys::shared_file::<Region>("tine-region")?;
        Ok(Self { region, samples, store: [data, lock] })
    }

    /// Takes those that a restart has brought. The store's lock file holds nothing that lasts.
    pub fn take_up(&mut self, carried: &Carried) -> io::Result<()> {
        if let Some(store) = carried.manifest.store {
            self.store[0] = carried.copy(store)?;
        }
        if let Some(samples) = carried.process().and_then(|process| process.samples) {
            self.samples = carried.copy(samples)?;
        }
        Ok(())
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SharedFiles<Fd> {
        let store = self.store.each_ref().map(|file| kept.add(file));
        SharedFiles { region: kept.add(&self.region), samples: kept.add(&self.samples), store }
    }
}

impl SharedFiles<Fd> {
    pub fn restore(self) -> io::Result<SharedFiles> {
        let store = [self.store[0].adopt()?, self.store[1].adopt()?];
        Ok(SharedFiles { region: self.region.adopt()?, samples: self.samples.adopt()?, store })
    }
}
