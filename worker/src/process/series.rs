//! A worker's way into the [table of series](SeriesTable): finding one by its key, and its own part of it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tine_shared::series::{KEY_LIMIT, List, SeriesId, SeriesTable};

use crate::lock;

/// Over how many parts the workers spread a counter.
const SHARDS: u64 = 16;

pub(crate) struct Series {
    pub table: &'static SeriesTable,
    /// The number of this worker's first row.
    pub row: u64,
    indexes: Mutex<[Index; 2]>,
}

/// What this worker has read of a list.
#[derive(Default)]
struct Index {
    by_key: HashMap<String, SeriesId>,
    newest: Option<SeriesId>,
}

impl Series {
    pub fn new(table: &'static SeriesTable, row: usize) -> Self {
        Self { table, row: row as u64, indexes: Mutex::default() }
    }

    /// Adds the series if need be, unless its list has `limit` already.
    pub fn find(&self, list: List, key: &str, limit: usize) -> Option<SeriesId> {
        let index = &mut lock(&self.indexes)[list as usize];
        loop {
            let fresh: Vec<_> =
                self.table.list(list).take_while(|&series| Some(series) != index.newest).collect();
            index.newest = fresh.first().copied().or(index.newest);
            index.by_key.extend(fresh.into_iter().map(|series| (self.table.key(series), series)));
            if let Some(&series) = index.by_key.get(key) {
                return Some(series);
            }
            if index.by_key.len() >= limit || key.len() > KEY_LIMIT {
                return None;
            }
            // If a sibling has not come first, it is the room that is missing.
            if self.table.add(list, index.newest, key).is_none()
                && self.table.list(list).next() == index.newest
            {
                return None;
            }
        }
    }

    /// Where the event loop of this number adds to counters.
    pub fn shard<const N: usize>(
        &self,
        series: SeriesId,
        of_loop: usize,
    ) -> Option<&'static [AtomicU64; N]> {
        self.table.part(series, (self.row + of_loop as u64) % SHARDS)
    }

    /// One counter of a series, over all its parts.
    pub fn sum<const N: usize>(&self, series: SeriesId, counter: usize) -> u64 {
        self.table
            .parts::<N>(series)
            .map(|(_, values)| values[counter].load(Relaxed))
            .fold(0, u64::wrapping_add)
    }
}
