//! `max-buffered`: the request bodies that one worker holds in memory, all together.
//!
//! A body is charged for what has arrived of it, so announcing one costs the others nothing. One that
//! had to wait is given room for all of its rest, in the order of age. Otherwise the waiting bodies
//! would share each gap, and none would get to its end.
//!
//! The bodies of one HTTP/2 connection first pass a budget of half the size, so that they leave room for others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tine_shared::settings::BufferLimit;
use tine_shared::{Moment, Throttle, note};

use crate::{Worker, lock};

/// A smaller body never waits, so that ordinary requests go on.
const SMALL: usize = 64 << 10;
/// The room that a body of unknown length waits for.
const STEP: usize = 1 << 20;

/// Tells a body that it may ask again.
pub type Wake = Box<dyn FnOnce() + Send>;

/// The charges, without a lock.
#[derive(Default)]
struct Ledger {
    held: usize,
    issued: u64,
    /// What each large body is charged, by its age among them. The oldest never waits, so that one
    /// always gets to its end. It counts until its handler is done, or the next would follow at once.
    large: BTreeMap<u64, usize>,
    /// The charge that each waiting body has asked for.
    waiting: BTreeMap<u64, (usize, Wake)>,
    warnings: Throttle,
}

impl Ledger {
    /// Raises a large body's charge to `size`, if it may be.
    fn charge(&mut self, id: u64, size: usize, limit: usize) -> bool {
        let is_oldest = self.large.keys().next() == Some(&id);
        let is_next = self.waiting.keys().next().is_none_or(|&first| first >= id);
        let charged = self.large.entry(id).or_default();
        let more = size.saturating_sub(*charged);
        let is_allowed = more == 0 || is_oldest || (is_next && self.held + more <= limit);
        if is_allowed {
            *charged += more;
            self.held += more;
        }
        is_allowed
    }

    /// Gives the room that there is to the bodies that wait.
    fn grant(&mut self, limit: usize) -> Vec<Wake> {
        let mut granted = Vec::new();
        while let Some((&id, &(size, _))) = self.waiting.first_key_value()
            && self.charge(id, size, limit)
        {
            granted.extend(self.waiting.remove(&id).map(|(_, wake)| wake));
        }
        granted
    }
}

pub(crate) struct Budget {
    worker: Worker,
    limit: BufferLimit,
    /// It has one part in so many of that.
    parts: usize,
    ledger: Mutex<Ledger>,
}

impl Budget {
    pub fn new(worker: Worker) -> Arc<Self> {
        let limit = BufferLimit::new(worker.settings());
        Arc::new(Self { worker, limit, parts: 1, ledger: Mutex::default() })
    }

    /// A budget for one connection.
    pub fn half(&self) -> Arc<Self> {
        Arc::new(Self { parts: 2, ledger: Mutex::default(), ..*self })
    }

    /// Opens the account of a body that is `length` bytes long, if that is known. `share` is its connection's.
    pub fn open(self: &Arc<Self>, length: Option<usize>, share: Option<&Arc<Self>>) -> Account {
        let charge = |budget| Charge { budget: Arc::clone(budget), length, kind: Kind::Small(0) };
        Account { of_connection: share.map(charge), of_worker: charge(self) }
    }

    pub fn limit(&self) -> usize {
        self.limit.among(self.worker.wanted_workers()) / self.parts
    }
}
enum Kind {
    /// With its charge.
    Small(usize),
    /// With its key in the ledger.
    Large(u64),
}

/// One body's part of the budget, for as long as this lives.
pub(crate) struct Account {
    of_connection: Option<Charge>,
    of_worker: Charge,
}

impl Account {
    /// Whether a body of `size` bytes may take up to `more`. If not, `wake` is called when it may.
    pub fn may_grow(&mut self, size: usize, more: usize, mut wake: impl FnMut() -> Wake) -> bool {
        let mut charges = self.of_connection.iter_mut().chain([&mut self.of_worker]);
        charges.all(|charge| charge.may_grow(size, more, &mut wake))
    }
}

struct Charge {
    budget: Arc<Budget>,
    length: Option<usize>,
    kind: Kind,
}

impl Charge {
    fn may_grow(&mut self, size: usize, more: usize, wake: impl FnOnce() -> Wake) -> bool {
        let (mut ledger, wanted) =
            (lock(&self.budget.ledger), (size + more).min(self.length.unwrap_or(usize::MAX)));
        let id = match self.kind {
            Kind::Small(charged) if self.length.unwrap_or(size) < SMALL => {
                ledger.held += wanted.saturating_sub(charged);
                self.kind = Kind::Small(wanted.max(charged));
                return true;
            }
            Kind::Small(charged) => {
                ledger.issued += 1;
                let id = ledger.issued;
                ledger.large.insert(id, charged);
                self.kind = Kind::Large(id);
                id
            }
            Kind::Large(id) => id,
        };
        let limit = self.budget.limit();
        if ledger.charge(id, wanted, limit) {
            ledger.waiting.remove(&id);
            return true;
        }
        ledger.waiting.insert(id, (self.length.unwrap_or(wanted + STEP), wake()));
        if ledger.warnings.allows(Moment::now()) {
            note!(
                Warn,
                "request bodies fill their {limit} bytes, so further ones wait (see --max-buffered)"
            );
        }
        false
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut ledger = lock(&self.budget.ledger);
        ledger.held -= match self.kind {
            Kind::Small(charged) => charged,
            Kind::Large(id) => {
                ledger.waiting.remove(&id);
                ledger.large.remove(&id).unwrap_or(0)
            }
        };
        if !ledger.waiting.is_empty() {
            let granted = ledger.grant(self.budget.limit());
            drop(ledger);
            for wake in granted {
                wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tine_shared::settings::Settings;

    use super::*;

    const MB: usize = 1 << 20;

    fn budget() -> Arc<Budget> {
        let mut settings = Settings::default();
        settings.max_body = 8 * MB;
        settings.max_buffered = Some(10 * MB);
        Budget::new(crate::detached_worker(settings).unwrap())
    }

    fn never() -> Wake {
        Box::new(|| ())
    }

    #[test]
    fn beyond_the_limit_only_the_oldest_and_the_small_go_on() {
        let budget = budget();
        let [mut oldest, mut second, mut third] =
            [8 * MB; 3].map(|size| budget.open(Some(size), None));
        assert!(oldest.may_grow(0, MB, never) && second.may_grow(0, 8 * MB, never));
        assert!(!third.may_grow(0, 2 * MB, never));
        assert!(oldest.may_grow(MB, 7 * MB, never));
        assert!(budget.open(Some(SMALL - 1), None).may_grow(0, SMALL, never));
        let mut chunked = budget.open(None, None);
        assert!(chunked.may_grow(SMALL - 1, 1, never) && !chunked.may_grow(SMALL, 1, never));
        drop((oldest, second, third, chunked));
        assert_eq!(lock(&budget.ledger).held, 0);
    }

    #[test]
    fn room_goes_to_whole_bodies_in_the_order_of_their_age() {
        let (budget, (woken, wakes)) = (budget(), mpsc::channel());
        let mut accounts: Vec<_> = (0..6).map(|_| budget.open(Some(5 * MB), None)).collect();
        for (number, account) in accounts.iter_mut().enumerate() {
            let wake = || {
                let woken = woken.clone();
                Box::new(move || woken.send(number).unwrap()) as Wake
            };
            assert_eq!(account.may_grow(0, if number < 2 { 5 * MB } else { 1 }, wake), number < 2);
        }
        // One that gives up while it waits.
        accounts.remove(3);
        for next in [2, 4, 5] {
            accounts.remove(0);
            assert_eq!(wakes.try_iter().collect::<Vec<_>>(), [next]);
            assert!(accounts[1].may_grow(0, 5 * MB, never));
        }
    }
}
