//! The files in memory through which the master and all workers see each other.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};
use tine_shared::store::StoreFiles;
use tine_shared::{Region, sys};

use crate::carried::Carried;
use crate::inherited::Kept;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SharedFiles {
    pub region: Kept<File>,
    pub samples: Kept<File>,
    /// The store's data file and its lock file.
    pub store: [Kept<File>; 2],
}

impl SharedFiles {
    pub fn new() -> io::Result<Self> {
        let samples = Kept(sys::memory_file("tine-samples")?);
        fcntl(&samples, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let StoreFiles { data, lock } = StoreFiles::new()?;
        let region = Kept(sys::shared_file::<Region>("tine-region")?);
        Ok(Self { region, samples, store: [data, lock].map(Kept) })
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
}
