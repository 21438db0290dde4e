//! Workers as one cluster: publishing, singleton jobs, and state that is not thread-safe.

#[cfg(feature = "redis")]
mod leased;
mod publish;
mod schedule;
mod serial;
pub(crate) mod shelf;
mod singleton;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
pub use publish::PublishError;
pub use serial::{Serial, SerialError};
use socket2::Socket;
use subscription::Waiters;
pub use subscription::{Missed, Published, Subscription};
use tine_shared::broadcast::Writer;
use tine_shared::store::StoreFiles;
use tine_shared::{Region, sys};

use crate::store::Stores;
use crate::{Result, StopToken};

pub(crate) struct Cluster {
    pub region: &'static Region,
    /// The region's. Never closed or copied: closing any copy would release this process's fcntl(2) locks.
    file: File,
    publisher: Publisher,
    pub waiters: Waiters,
    /// The singletons' slots that this worker competes for.
    singletons: Mutex<BTreeSet<usize>>,
    /// The hashes of the names of all that it has been given, even before they start.
    pub singleton_names: Mutex<BTreeSet<u64>>,
    /// The fencing number and the token of each singleton that this worker has held on a lease.
    leases: Mutex<BTreeMap<String, (u64, StopToken)>>,
    pub stores: Stores,
    pub shelf: shelf::Shelf,
}

enum Publisher {
    Master(Socket),
    /// A worker without a master writes the log itself.
    Own(Mutex<Writer>),
}

impl Cluster {
    /// `file` is the region's. Without a master there is no `publisher`.
    pub fn new(file: File, publisher: Option<Socket>, store: StoreFiles) -> Result<Self> {
        let region: &Region = sys::map_shared(&file)?;
        let own = || {
            let mut writer = Writer::new(region, Default::default());
            writer.number_by_itself();
            Publisher::Own(Mutex::new(writer))
        };
        Ok(Self {
            region,
            waiters: Waiters::new(&region.log),
            leases: Mutex::default(),
            file,
            publisher: publisher.map_or_else(own, Publisher::Master),
            singletons: Mutex::default(),
            singleton_names: Mutex::default(),
            stores: Stores::new(store),
            shelf: shelf::Shelf::default(),
        })
    }

    /// Takes one of the server's locks for this process. Returns `false` if another process has it.
    pub fn try_lock(&self, slot: usize) -> nix::Result<bool> {
        match self.set_lock(slot, libc::F_WRLCK) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub fn unlock(&self, slot: usize) -> nix::Result<()> {
        self.set_lock(slot, libc::F_UNLCK)
    }

    fn set_lock(&self, slot: usize, kind: libc::c_int) -> nix::Result<()> {
        let range = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: slot as _,
            l_len: 1,
            l_pid: 0,
        };
        fcntl(&self.file, FcntlArg::F_SETLK(&range)).map(drop)
    }
}
