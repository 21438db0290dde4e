//! What the store's two back ends have in common: bytes under keys, and how those are counted.
//!
//! A key is the length of a store's name in one byte, that name, and the application's key. A value is CBOR.

use std::time::Duration;

use crate::Moment;
use crate::sys::memory_file;

/// What an entry counts for, beside its key and its value.
pub const ENTRY_OVERHEAD: usize = 64;
/// A page ends with this many keys, or once its values have this many bytes.
pub const PAGE_LIMIT: (usize, usize) = (256, 4 << 20);
/// The most expired entries that one sweep removes.
pub const SWEEP_LIMIT: usize = 1000;
/// How long a call waits for the writer's lock, or for each step with Redis.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// A saved session, if it was there, and how much of its window was left.
pub type TakenSession = (Option<Vec<u8>>, Duration);

/// A change of one entry.
#[derive(Debug)]
pub struct Write {
    /// With the store's name.
    pub key: Vec<u8>,
    /// `None` removes the entry.
    pub value: Option<Vec<u8>>,
    /// From when it is written.
    pub time_to_live: Option<Duration>,
    /// Whether it depends on what is there.
    pub kind: WriteKind,
}

/// See [`Write`].
#[derive(Debug)]
pub enum WriteKind {
    /// It takes the place of whatever is there, and of that one's expiry.
    Replace,
    /// It takes place only if this is still the value. An entry that exists keeps its expiry.
    Swap(Option<Vec<u8>>),
}

/// What has come of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    /// It has been made.
    Done {
        /// Whether there was an entry before.
        had_entry: bool,
    },
    /// Another write came first.
    Conflict,
    /// It would take the store beyond its size.
    Full,
}

/// Some entries, in the order of their keys.
#[derive(Debug, Default)]
pub struct Page {
    /// Keys and values. None has expired.
    pub entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// The last key that was looked at, if more may follow.
    pub last: Option<Vec<u8>>,
}

/// Why a back end has given no answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum Failure {
    /// Nothing has changed.
    Unavailable(String),
    /// The write may have been made, or may yet be.
    OutcomeUnknown(String),
}

/// Where entries are kept. Each call may block, and fails if it cannot begin by its `deadline`.
pub trait Backend: Send + Sync {
    /// The value of a key, unless that has expired.
    fn get(&self, key: &[u8], deadline: Moment) -> Result<Option<Vec<u8>>, Failure>;
    /// Changes an entry wholly, or not at all.
    fn write(&self, write: &Write, deadline: Moment) -> Result<Written, Failure>;
    /// The entries whose keys have this prefix, from the key `from` on.
    fn list(&self, prefix: &[u8], from: &[u8], deadline: Moment) -> Result<Page, Failure>;
    /// Removes some entries that have expired. Returns whether more may have.
    fn sweep(&self, deadline: Moment) -> Result<bool, Failure>;
    /// Whether a read is quick enough for an event loop, whatever other processes do.
    fn reads_at_once(&self) -> bool;
}

/// The two files in memory of a store on one host. The master holds them, and never reads them.
#[derive(Debug)]
pub struct StoreFiles {
    /// LMDB's `data.mdb`.
    pub data: std::fs::File,
    /// Its `lock.mdb`. A process that closes any copy of this loses its locks on it.
    pub lock: std::fs::File,
}

impl StoreFiles {
    /// Empty ones, which take no memory.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { data: memory_file("tine-store")?, lock: memory_file("tine-store-lock")? })
    }
}
