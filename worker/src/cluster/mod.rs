//! Workers as one cluster: publishing, singleton jobs, and state that is not thread-safe.

mod publish;
mod serial;
mod singleton;
mod subscription;

use std::collections::BTreeSet;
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
use tine_shared::sys;

use crate::Result;

pub(crate) struct Cluster {
    pub cluster_memory: &'static ClusterMemory,
    /// A master of the first release has none.
    evictions: Option<&'static Evictions>,
    /// Never closed or copied: closing any copy would release this process's fcntl(2) locks.
    file: File,
    publisher: Publisher,
    pub waiters: Waiters,
    /// The singletons' slots that this worker competes for.
    singletons: Mutex<BTreeSet<usize>>,
}

enum Publisher {
    Master(Socket),
    /// A worker without a master writes the log itself.
    Own(Mutex<Writer>),
}

impl Cluster {
    pub fn detached() -> Result<Self> {
        let evictions = sys::shared_file::<Evictions>("tine-detached")?;
        let file = sys::shared_file::<ClusterMemory>("tine-detached")?;
        let cluster =
            Self::new(file, tine_shared::packet::pair()?.0, Some(evictions.try_clone()?))?;
        let writer = Writer::new(
            &cluster.cluster_memory.log,
            sys::map_shared(&evictions)?,
            Default::default(),
        );
        Ok(Self { publisher: Publisher::Own(Mutex::new(writer)), ..cluster })
    }

    /// Whether a reader that was overtaken at `position` may have missed a message of `topic`.
    pub fn has_lost(&self, topic: &[u8], position: Position) -> bool {
        self.evictions.is_none_or(|evictions| evictions.has_lost(topic, position))
    }

    pub fn new(file: File, publisher: Socket, evictions: Option<File>) -> Result<Self> {
        let evictions = evictions.as_ref().map(sys::map_shared).transpose()?;
        let cluster_memory: &ClusterMemory = sys::map_shared(&file)?;
        Ok(Self {
            cluster_memory,
            waiters: Waiters::new(&cluster_memory.log),
            evictions,
            file,
            publisher: Publisher::Master(publisher),
            singletons: Mutex::default(),
        })
    }
}
