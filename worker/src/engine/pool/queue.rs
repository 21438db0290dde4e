//! The jobs that wait for a thread, and the order in which they get one.
//!
//! That is the order of their arrival, for as long as waiting pays. Once requests are given up, the
//! oldest are the least likely to be of use to anybody: served in order, each would begin just before
//! its client leaves. So then every other thread takes the newest, and none is starved.

use std::collections::VecDeque;

use tine_shared::Moment;

/// The most turns that the newest jobs can have saved up.
const CREDIT_LIMIT: u32 = 64;

pub(super) struct Entry<J> {
    /// Rises from each entry to the next.
    pub number: u64,
    pub since: Moment,
    /// Whether it may begin before earlier ones.
    pub may_overtake: bool,
    pub job: J,
}

pub(super) struct Queue<J> {
    entries: VecDeque<Entry<J>>,
    /// How often the newest may yet go first: once for each job that was withdrawn.
    credit: u32,
    was_last_newest: bool,
}

impl<J> Default for Queue<J> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), credit: 0, was_last_newest: false }
    }
}

impl<J> Queue<J> {
    pub fn extend(&mut self, entries: impl Iterator<Item = Entry<J>>) {
        self.entries.extend(entries);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Since when the oldest job waits.
    pub fn since(&self) -> Option<Moment> {
        self.entries.front().map(|entry| entry.since)
    }

    pub fn pop(&mut self) -> Option<J> {
        let newest = self
            .entries
            .pop_back_if(|entry| self.credit > 0 && !self.was_last_newest && entry.may_overtake);
        self.was_last_newest = newest.is_some();
        self.credit -= u32::from(newest.is_some());
        let entry = newest.or_else(|| self.entries.pop_front());
        self.forget_credit_if_empty();
        entry.map(|entry| entry.job)
    }

    pub fn withdraw(&mut self, number: u64) -> Option<J> {
        let entry = self.entries.remove(self.position(number)?)?;
        self.credit = (self.credit + 1).min(CREDIT_LIMIT);
        self.forget_credit_if_empty();
        Some(entry.job)
    }

    pub fn take_all(&mut self) -> Vec<J> {
        self.entries.drain(..).map(|entry| entry.job).collect()
    }

    pub fn position(&self, number: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&number, |entry| entry.number).ok()
    }

    fn forget_credit_if_empty(&mut self) {
        if self.entries.is_empty() {
            self.credit = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order_after(withdrawn: &[u64], may_overtake: bool) -> Vec<u64> {
        let (mut queue, since) = (Queue::default(), Moment::default());
        queue.extend((1..=8).map(|number| Entry { number, since, may_overtake, job: number }));
        for &number in withdrawn {
            assert_eq!([queue.withdraw(number), queue.withdraw(number)], [Some(number), None]);
        }
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn the_newest_go_first_only_while_others_give_up_and_never_twice_in_a_row() {
        assert_eq!(order_after(&[], true), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(order_after(&[1, 4], true), [8, 2, 7, 3, 5, 6]);
        assert_eq!(order_after(&[1, 4], false), [2, 3, 5, 6, 7, 8]);
    }
}
