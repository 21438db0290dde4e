//! The store of one host, in LMDB. A restart carries its file, so this is a stored format.
//!
//! | key | value |
//! |---|---|
//! | `e`, an entry's key | Its expiry, and its value |
//! | `x`, an expiry, an entry's key | Nothing |
//! | `u` | The bytes that are used, and the number of entries |
//!
//! Numbers have 8 bytes, and are big-endian. An expiry is in nanoseconds of the monotonic clock, or all ones for none.

use std::ops::Bound;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, Error, MdbError, RoTxn, RwTxn};
use tine_shared::store::{
    Backend, ENTRY_OVERHEAD, Failure, PAGE_LIMIT, Page, SWEEP_LIMIT, Write, WriteKind, Written,
};
use tine_shared::{Moment, sys};

use crate::Worker;

const NEVER: u64 = u64::MAX;
/// The map has room for pages that are partly empty, and for the old pages that readers still see.
const MAP_FACTOR: u64 = 4;
const MAP_SLACK: u64 = 16 << 20;
/// A reader that was killed keeps old pages from being used again, until it is noticed: after so many writes.
const READER_CHECK: u32 = 64;
const RETRY: Duration = Duration::from_millis(10);

pub(super) struct Lmdb {
    worker: Worker,
    env: Env,
    table: Database<'static, Bytes, Bytes>,
    writes: AtomicU32,
}

fn entry_key(key: &[u8]) -> Vec<u8> {
    [b"e", key].concat()
}

fn expiry_key(expiry: u64, key: &[u8]) -> Vec<u8> {
    [b"x", &expiry.to_be_bytes()[..], key].concat()
}

/// A number, and what follows it.
fn split(bytes: &[u8]) -> (u64, &[u8]) {
    bytes.split_first_chunk().map_or((0, &[]), |(number, rest)| (u64::from_be_bytes(*number), rest))
}

fn cost(key: &[u8], value: &[u8]) -> u64 {
    (key.len() + value.len() + ENTRY_OVERHEAD) as u64
}

fn unavailable(error: Error) -> Failure {
    Failure::Unavailable(match error {
        Error::Mdb(MdbError::MapFull) => {
            "it has no free page, so a worker may be stuck in a read".to_owned()
        }
        other => format!("LMDB: {other}"),
    })
}

impl Lmdb {
    /// The caller has the write lock.
    pub fn open(worker: Worker) -> Result<Self, Failure> {
        let (files, cells) = (&worker.0.cluster.stores.files, &worker.scoreboard().header.store);
        let open = || {
            if cells.map_size.get() == 0 {
                // A restart may have lowered the size.
                let wanted = (worker.settings().store_size as u64).saturating_mul(MAP_FACTOR);
                let needed = wanted.max(files.data.metadata()?.len()).min(1 << 45) + MAP_SLACK;
                cells.map_size.set(needed.next_multiple_of(1 << 20));
            }
            let env = sys::open_lmdb(files, cells.map_size.get() as usize)?;
            env.clear_stale_readers()?;
            let opened = env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
                opener.open_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
            });
            let table = opened?.unwrap_commit().ok_or(Error::Mdb(MdbError::NotFound))?;
            let lmdb = Self { worker, env, table, writes: AtomicU32::new(0) };
            lmdb.show(lmdb.usage(&*lmdb.env.read_txn()?)?);
            Ok(lmdb)
        };
        open().map_err(unavailable)
    }

    fn now(&self) -> u64 {
        self.worker.0.cluster.stores.now()
    }

    fn usage(&self, transaction: &RoTxn<'_>) -> heed::Result<Usage> {
        let (bytes, rest) = split(self.table.get(transaction, b"u")?.unwrap_or_default());
        Ok(Usage { bytes, entries: split(rest).0 })
    }

    fn show(&self, usage: Usage) {
        let cells = &self.worker.scoreboard().header.store;
        cells.used.set(usage.bytes);
        cells.entries.set(usage.entries);
    }

    fn read<T>(&self, read: impl FnOnce(&RoTxn<'_>) -> heed::Result<T>) -> Result<T, Failure> {
        self.env.read_txn().and_then(|transaction| read(&transaction)).map_err(unavailable)
    }

    /// The key of the entry that has expired first, if any has.
    fn first_expired(&self, transaction: &RoTxn<'_>, now: u64) -> heed::Result<Option<Vec<u8>>> {
        let first =
            self.table.get_greater_than(transaction, b"x")?.map(|(key, _)| split(&key[1..]));
        Ok(first.filter(|&(expiry, _)| expiry <= now).map(|(_, key)| key.to_vec()))
    }

    fn change<T>(
        &self,
        deadline: Moment,
        change: impl Fn(&mut Change<'_>) -> heed::Result<T>,
    ) -> Result<T, Failure> {
        let cluster = &self.worker.0.cluster;
        let attempt = || {
            if self.writes.fetch_add(1, Relaxed).is_multiple_of(READER_CHECK) {
                self.env.clear_stale_readers()?;
            }
            let transaction = self.env.write_txn()?;
            let before = self.usage(&transaction)?;
            let mut changing = Change { lmdb: self, transaction, usage: before, now: self.now() };
            let outcome = change(&mut changing)?;
            let Change { mut transaction, usage, .. } = changing;
            if usage != before {
                let numbers = [usage.bytes, usage.entries].map(u64::to_be_bytes);
                self.table.put(&mut transaction, b"u", numbers.as_flattened())?;
            }
            transaction.commit()?;
            self.show(usage);
            Ok(outcome)
        };
        loop {
            let held = cluster.stores.write_lock.take(cluster, deadline)?;
            match attempt() {
                Err(Error::Mdb(MdbError::MapFull)) if Moment::now() < deadline => {
                    self.writes.store(0, Relaxed);
                    drop(held);
                    thread::sleep(RETRY);
                }
                outcome => return outcome.map_err(unavailable),
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Usage {
    bytes: u64,
    entries: u64,
}

/// A write transaction.
struct Change<'a> {
    lmdb: &'a Lmdb,
    transaction: RwTxn<'a>,
    usage: Usage,
    now: u64,
}

impl Change<'_> {
    fn write(&mut self, Write { key, value, time_to_live, kind }: &Write) -> heed::Result<Written> {
        let stored = self.lmdb.table.get(&self.transaction, &entry_key(key))?.map(split);
        let old = stored.filter(|&(expiry, _)| expiry > self.now);
        let lifetime = |time: Duration| time.as_nanos().try_into().unwrap_or(NEVER);
        let fresh = time_to_live.map_or(NEVER, |time| self.now.saturating_add(lifetime(time)));
        let expiry = match kind {
            WriteKind::Replace => fresh,
            WriteKind::Swap(seen) if seen.as_deref() != old.map(|(_, value)| value) => {
                return Ok(Written::Conflict);
            }
            WriteKind::Swap(_) => old.map_or(fresh, |(expiry, _)| expiry),
        };
        let (had_entry, freed) = (old.is_some(), old.map_or(0, |(_, value)| cost(key, value)));
        let growth = value.as_ref().map_or(0, |value| cost(key, value)).saturating_sub(freed);
        while growth > 0
            && self.usage.bytes + growth > self.lmdb.worker.settings().store_size as u64
        {
            if !self.remove_first_expired()? {
                return Ok(Written::Full);
            }
        }
        self.put(key, value.as_deref().map(|value| (expiry, value)))?;
        Ok(Written::Done { had_entry })
    }

    /// Gives a key this expiry and value, or none, and keeps the index and the usage in step.
    fn put(&mut self, key: &[u8], new: Option<(u64, &[u8])>) -> heed::Result<()> {
        let (table, transaction, place) = (self.lmdb.table, &mut self.transaction, entry_key(key));
        let old = table.get(transaction, &place)?.map(split);
        let [before, after] =
            [old, new].map(|entry| entry.map_or(0, |(_, value)| cost(key, value)));
        self.usage.bytes = (self.usage.bytes + after).saturating_sub(before);
        self.usage.entries =
            (self.usage.entries + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        let [was_due, is_due] = [old, new].map(|entry| entry.map_or(NEVER, |(expiry, _)| expiry));
        if was_due != is_due && was_due != NEVER {
            table.delete(transaction, &expiry_key(was_due, key))?;
        }
        if was_due != is_due && is_due != NEVER {
            table.put(transaction, &expiry_key(is_due, key), &[])?;
        }
        match new {
            Some((expiry, value)) => {
                table.put(transaction, &place, &[&expiry.to_be_bytes(), value].concat())
            }
            None => table.delete(transaction, &place).map(drop),
        }
    }

    fn remove_first_expired(&mut self) -> heed::Result<bool> {
        let first = self.lmdb.first_expired(&self.transaction, self.now)?;
        first.map_or(Ok(false), |key| self.put(&key, None).map(|()| true))
    }
}

impl Backend for Lmdb {
    fn get(&self, key: &[u8], _: Moment) -> Result<Option<Vec<u8>>, Failure> {
        self.read(|transaction| {
            let stored = self.table.get(transaction, &entry_key(key))?.map(split);
            let live = stored.filter(|&(expiry, _)| expiry == NEVER || expiry > self.now());
            Ok(live.map(|(_, value)| value.to_vec()))
        })
    }

    fn write(&self, write: &Write, deadline: Moment) -> Result<Written, Failure> {
        self.change(deadline, |change| change.write(write))
    }

    fn list(&self, prefix: &[u8], from: &[u8], _: Moment) -> Result<Page, Failure> {
        let (prefix, from, now) = (entry_key(prefix), entry_key(from), self.now());
        self.read(|transaction| {
            let (mut page, mut bytes) = (Page::default(), 0);
            let range =
                self.table.range(transaction, &(Bound::Included(&*from), Bound::Unbounded))?;
            for (seen, entry) in (1..).zip(range) {
                let (key, stored) = entry?;
                if !key.starts_with(&prefix) {
                    break;
                }
                let (expiry, value) = split(stored);
                if expiry > now {
                    bytes += value.len();
                    page.entries.push((key[1..].to_vec(), value.to_vec()));
                }
                if seen >= PAGE_LIMIT.0 || bytes >= PAGE_LIMIT.1 {
                    page.last = Some(key[1..].to_vec());
                    break;
                }
            }
            Ok(page)
        })
    }

    fn sweep(&self, deadline: Moment) -> Result<bool, Failure> {
        if self.read(|transaction| self.first_expired(transaction, self.now()))?.is_none() {
            return Ok(false);
        }
        self.change(deadline, |change| {
            for _ in 0..SWEEP_LIMIT {
                if !change.remove_first_expired()? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    fn reads_at_once(&self) -> bool {
        true
    }
}
