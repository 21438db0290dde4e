//! Metrics with labels, which all workers count in together: the application's own, and those by route.
//!
//! It is lists of records in one array of words. A record is written first, and then linked in with one
//! compare-and-swap, so a worker that is killed leaves no lock and nothing half made. None is ever freed.
//!
//! A series is `[next, its first part, length of its key, key…]`, and a part `[next, owner, values…]`.
//! Workers count in different parts, so that they seldom share a cache line.

use std::iter::successors;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const WORDS: usize = 2 << 20;
const WORDS_PER_LINE: usize = 8;
/// No list is followed further, whatever a worker has scribbled.
const LIST_LIMIT: usize = 1 << 14;
/// The longest key, in bytes.
pub const KEY_LIMIT: usize = 1024;

/// The lists.
#[derive(Debug)]
#[repr(C)]
pub struct SeriesTable {
    words: [AtomicU64; WORDS],
    /// The first series of each [`List`]. Offset 0 means none.
    heads: [AtomicU64; 2],
    used: AtomicU64,
}

/// A list of series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// The application's own.
    Application,
    /// tine's, by route.
    Routes,
}

/// One series, by its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesId(usize);

impl SeriesId {
    /// As a word of shared memory. It is never 0.
    pub(super) fn to_word(self) -> u64 {
        self.0 as u64
    }

    /// Each offset leaves room for a record's fixed words.
    pub(super) fn from_word(offset: u64) -> Option<Self> {
        (1..=(WORDS - WORDS_PER_LINE) as u64).contains(&offset).then_some(Self(offset as usize))
    }
}

impl SeriesTable {
    /// The series of a list, newest first.
    pub fn list(&self, list: List) -> impl Iterator<Item = SeriesId> {
        self.follow(self.heads[list as usize].load(Acquire)).map(SeriesId)
    }

    /// What a series was added with.
    pub fn key(&self, SeriesId(offset): SeriesId) -> String {
        let length = (self.words[offset + 2].load(Relaxed) as usize).min(KEY_LIMIT);
        let words =
            self.words[offset + 3..].iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        String::from_utf8_lossy(&words.take(length).collect::<Vec<_>>()).into_owned()
    }

    /// Adds a series, unless there is no room, or `newest` is not the list's newest any more.
    pub fn add(&self, list: List, newest: Option<SeriesId>, key: &str) -> Option<SeriesId> {
        let offset = self.allocate(3 + key.len().div_ceil(8))?;
        self.words[offset + 2].store(key.len() as u64, Relaxed);
        for (word, piece) in self.words[offset + 3..].iter().zip(key.as_bytes().chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..piece.len()].copy_from_slice(piece);
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.link(&self.heads[list as usize], newest.map_or(0, |newest| newest.0 as u64), offset)
            .then_some(SeriesId(offset))
    }

    /// The owner and the `N` values of each part of a series.
    pub fn parts<const N: usize>(
        &self,
        series: SeriesId,
    ) -> impl Iterator<Item = (u64, &[AtomicU64; N])> {
        let parts = self.follow(self.words[series.0 + 1].load(Acquire));
        parts.filter_map(|offset| {
            Some((self.words[offset + 1].load(Relaxed), self.words[offset + 2..].first_chunk()?))
        })
    }

    /// The values of `owner`'s part, which begin as zeros. Returns `None` if there is no room.
    pub fn part<const N: usize>(&self, series: SeriesId, owner: u64) -> Option<&[AtomicU64; N]> {
        let head = &self.words[series.0 + 1];
        loop {
            let first = head.load(Acquire);
            if let Some((_, values)) = self.parts(series).find(|(own, _)| *own == owner) {
                return Some(values);
            }
            let offset = self.allocate(2 + N)?;
            self.words[offset + 1].store(owner, Relaxed);
            self.link(head, first, offset);
        }
    }

    fn follow(&self, first: u64) -> impl Iterator<Item = usize> {
        let checked = |offset| SeriesId::from_word(offset).map(|series| series.0);
        successors(checked(first), move |&offset| checked(self.words[offset].load(Acquire)))
            .take(LIST_LIMIT)
    }

    fn allocate(&self, words: usize) -> Option<usize> {
        let size = words.next_multiple_of(WORDS_PER_LINE) as u64;
        let fits = |used: u64| {
            used.checked_add(size).filter(|&end| end <= (WORDS - WORDS_PER_LINE) as u64)
        };
        Some(WORDS_PER_LINE + self.used.fetch_update(Relaxed, Relaxed, fits).ok()? as usize)
    }

    fn link(&self, head: &AtomicU64, first: u64, offset: usize) -> bool {
        self.words[offset].store(first, Relaxed);
        head.compare_exchange(first, offset as u64, AcqRel, Acquire).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_that_add_at_once_only_the_first_succeeds() {
        let table = &crate::sys::private().series;
        let series = table.add(List::Routes, None, "nine more").unwrap();
        assert_eq!(table.add(List::Routes, None, "too late"), None);
        table.part::<1>(series, 5).unwrap()[0].store(7, Relaxed);
        let parts: Vec<_> =
            table.parts(series).map(|(owner, [value])| (owner, value.load(Relaxed))).collect();
        assert_eq!((parts, table.key(series)), (vec![(5, 7)], "nine more".into()));
    }
}
