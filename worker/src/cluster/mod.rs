//! Workers as one cluster: publishing, singleton jobs, and state that is not thread-safe.

#[cfg(feature = "redis")]
mod leased;
mod publish;
mod schedule;
mod serial;
mod singleton;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Mutex;

pub use publish::PublishError;
pub use serial::{Serial, SerialError};
use socket2::Socket;
use subscription::Waiters;
pub use subscription::{Missed, Published, Subscription};
use tine_shared::broadcast::{Position, Writer};
use tine_shared::cluster_memory::ClusterMemory;
use tine_shared::evictions::Evictions;
use tine_shared::numbering::{MessageId, Numbering, Sequel};
use tine_shared::{Moment, sys};

use crate::{Result, StopToken};

pub(crate) struct Cluster {
    pub cluster_memory: &'static ClusterMemory,
    /// A master of the first release has neither of these two.
    evictions: Option<&'static Evictions>,
    numbering: Option<&'static Numbering>,
    /// Never closed or copied: closing any copy would release this process's fcntl(2) locks.
    file: File,
    publisher: Publisher,
    pub waiters: Waiters,
    /// The singletons' slots that this worker competes for.
    singletons: Mutex<BTreeSet<usize>>,
    /// The hashes of the names of all that it has been given, even before they start.
    pub singleton_names: Mutex<BTreeSet<u64>>,
    /// The fencing number and the token of each singleton that this worker has held on a lease.
    leases: Mutex<BTreeMap<String, (u64, StopToken)>>,
}

enum Publisher {
    Master(Socket),
    /// A worker without a master writes the log itself.
    Own(Mutex<Writer>),
}

impl Cluster {
    pub fn detached() -> Result<Self> {
        let evictions = sys::map_shared(&sys::shared_file::<Evictions>("tine-detached")?)?;
        let numbering = sys::map_shared(&sys::shared_file::<Numbering>("tine-detached")?)?;
        let file = sys::shared_file::<ClusterMemory>("tine-detached")?;
        let cluster =
            Self::new(file, tine_shared::packet::pair()?.0, Some(evictions), Some(numbering))?;
        let mut writer =
            Writer::new(&cluster.cluster_memory.log, evictions, numbering, Default::default());
        writer.number_by_itself();
        Ok(Self { publisher: Publisher::Own(Mutex::new(writer)), ..cluster })
    }

    /// The id of the message that has just been read at `position`.
    pub fn id_at(&self, position: Position) -> Option<MessageId> {
        self.numbering?.id_at(position)
    }

    /// See [`Numbering::find_sequel`].
    pub fn find_sequel(&self, id: MessageId, asked_at: Moment) -> Sequel {
        let log = &self.cluster_memory.log;
        self.numbering.map_or_else(
            || Sequel::After(1, log.end()),
            |numbering| numbering.find_sequel(log, id, asked_at),
        )
    }

    /// Whether a reader that was overtaken at `position` may have missed a message of `topic`.
    pub fn has_lost(&self, topic: &[u8], position: Position) -> bool {
        self.evictions.is_none_or(|evictions| evictions.has_lost(topic, position))
    }

    pub fn new(
        file: File,
        publisher: Socket,
        evictions: Option<&'static Evictions>,
        numbering: Option<&'static Numbering>,
    ) -> Result<Self> {
        let cluster_memory: &ClusterMemory = sys::map_shared(&file)?;
        Ok(Self {
            cluster_memory,
            waiters: Waiters::new(&cluster_memory.log),
            evictions,
            numbering,
            leases: Mutex::default(),
            file,
            publisher: Publisher::Master(publisher),
            singletons: Mutex::default(),
            singleton_names: Mutex::default(),
        })
    }
}
