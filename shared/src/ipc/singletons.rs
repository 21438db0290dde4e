//! The singletons' slots, and their schedules.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::Moment;

/// The most names that singletons can have in the life of one master.
pub const SINGLETON_LIMIT: usize = 1024;

/// A singleton's lock is an fcntl(2) lock on the byte of the region's file that has its slot's number.
#[derive(Debug)]
#[repr(C)]
pub struct Singletons([Singleton; SINGLETON_LIMIT]);

/// What outlives the holders of one name.
#[derive(Debug)]
#[repr(C)]
pub struct Singleton {
    name_hash: AtomicU64,
    last_due: AtomicU64,
}

/// FNV-1a, which unlike the standard library's hash is the same in every build.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

impl Singletons {
    /// Finds or claims the slot of a name. `None` if all are taken.
    pub fn claim(&self, name: &str) -> Option<(usize, &Singleton)> {
        // 0 marks a free slot.
        self.claim_hash(stable_hash(name.as_bytes()) | 1)
    }

    /// Each name's hash, and when its last run was due.
    pub fn schedules(&self) -> Vec<(u64, Moment)> {
        self.0
            .iter()
            .filter_map(|slot| Some((slot.name_hash.load(SeqCst), slot.last_due()?)))
            .collect()
    }

    /// The same as [`claim`](Self::claim), by a hash from [`schedules`](Self::schedules).
    pub fn claim_hash(&self, hash: u64) -> Option<(usize, &Singleton)> {
        let is_ours = |slot: &Singleton| {
            slot.name_hash
                .compare_exchange(0, hash, SeqCst, SeqCst)
                .err()
                .is_none_or(|other| other == hash)
        };
        self.0.iter().enumerate().find(|(_, slot)| is_ours(slot))
    }
}

impl Singleton {
    /// When its last run was due, if it has a schedule yet.
    pub fn last_due(&self) -> Option<Moment> {
        Some(self.last_due.load(SeqCst)).filter(|&nanos| nanos != 0).map(Moment)
    }

    /// For the holder of the lock.
    pub fn set_last_due(&self, due: Moment) {
        self.last_due.store(due.0, SeqCst);
    }
}
