//! Workers as one cluster: publishing, singleton jobs, and state that is not thread-safe.

mod publish;
mod serial;
mod singleton;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Mutex;

pub use publish::PublishError;
pub use serial::{Serial, SerialError};
use socket2::Socket;
use tine_shared::cluster_memory::ClusterMemory;
use tine_shared::evictions::Evictions;
use tine_shared::sys;

use crate::Result;

pub(crate) struct Cluster {
    pub cluster_memory: &'static ClusterMemory,
    /// A master of the first release has none.
    pub evictions: Option<&'static Evictions>,
    /// Never closed or copied: closing any copy would release this process's fcntl(2) locks.
    file: File,
    publisher: Socket,
    /// The singletons' slots that this worker competes for.
    singletons: Mutex<BTreeSet<usize>>,
}

impl Cluster {
    pub fn new(file: File, publisher: Socket, evictions: Option<File>) -> Result<Self> {
        let evictions = evictions.as_ref().map(sys::map_shared).transpose()?;
        Ok(Self {
            cluster_memory: sys::map_shared(&file)?,
            evictions,
            file,
            publisher,
            singletons: Mutex::default(),
        })
    }
}
