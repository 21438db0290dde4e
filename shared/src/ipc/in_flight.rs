//! The requests that are being handled, where they can be read even if their worker is stuck or dead.
//!
//! A worker claims pages of slots as it needs them, and the master frees those when it has gone.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::Moment;
use crate::series::{SeriesId, SeriesTable};

const PAGES: usize = 8192;
const SLOTS_PER_PAGE: usize = 32;
/// The bits of a slot's activity that say which it is. The rest are its time.
const KIND: u64 = 7;
/// The most routes that one line names.
const NAMED_LIMIT: usize = 8;

/// What stands for the route of a request that has none.
pub const OTHER_ROUTE: &str = "other";

/// The slots of all workers.
#[derive(Debug)]
#[repr(C)]
pub struct InFlight {
    pages: [[Slot; SLOTS_PER_PAGE]; PAGES],
    /// How many pages have ever been claimed.
    used: AtomicU64,
    /// For each page, its worker's row plus 1, or 0.
    owners: [AtomicU64; PAGES],
}

/// The place of one request.
#[derive(Debug)]
#[repr(C)]
pub struct Slot {
    /// When its head arrived, or 0 if the slot is free.
    since: AtomicU64,
    method: AtomicU64,
    route: AtomicU64,
    activity: AtomicU64,
}

/// The first 8 bytes of a method's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShortMethod(u64);

#[allow(missing_docs)]
impl ShortMethod {
    pub const GET: Self = Self(u64::from_le_bytes(*b"GET\0\0\0\0\0"));
    pub const HEAD: Self = Self(u64::from_le_bytes(*b"HEAD\0\0\0\0"));
    pub const CONNECT: Self = Self(u64::from_le_bytes(*b"CONNECT\0"));
    /// Cuts a name short.
    #[inline]
    pub fn new(name: &str) -> Self {
        Self(name.bytes().take(8).rev().fold(0, |word, byte| word << 8 | u64::from(byte)))
    }
}

impl fmt::Display for ShortMethod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(String::from_utf8_lossy(&self.0.to_le_bytes()).trim_end_matches('\0'))
    }
}

/// What a request is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It waits: for its body, for a thread, or in an `await`.
    Waiting,
    /// Its handler has been running on the event loop since then.
    OnLoop(Moment),
    /// Its handler has been running on a thread of the pool since then.
    OnThread(Moment),
    /// Its response has begun.
    Responding,
    /// The same, and that may never end: an event stream, or a call of gRPC.
    Streaming,
}

impl Activity {
    /// Its name in `ctl requests`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::OnLoop(_) => "on_loop",
            Self::OnThread(_) => "on_thread",
            Self::Responding | Self::Streaming => "responding",
        }
    }
}

/// A request, as it was read from its slot.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Listed {
    pub row: usize,
    pub since: Moment,
    pub method: ShortMethod,
    route: Option<SeriesId>,
    pub activity: Activity,
}

impl Listed {
    /// Its route's pattern.
    pub fn route(&self, routes: &SeriesTable) -> String {
        self.route.map_or_else(|| OTHER_ROUTE.to_owned(), |route| routes.key(route))
    }
}

impl Slot {
    /// Lists a request.
    #[inline]
    pub fn fill(
        &self,
        since: Moment,
        method: ShortMethod,
        route: Option<SeriesId>,
        activity: Activity,
    ) {
        self.method.store(method.0, Relaxed);
        self.set_route(route);
        self.set_activity(activity);
        self.since.store(since.0, Release);
    }

    /// Names the route, by its series.
    #[inline]
    pub fn set_route(&self, route: Option<SeriesId>) {
        self.route.store(route.map_or(0, SeriesId::to_word), Relaxed);
    }

    /// Says what the request does now.
    #[inline]
    pub fn set_activity(&self, activity: Activity) {
        let word = match activity {
            Activity::Waiting => 0,
            Activity::OnLoop(since) => since.0 & !KIND | 1,
            Activity::OnThread(since) => since.0 & !KIND | 2,
            Activity::Responding => 3,
            Activity::Streaming => 4,
        };
        self.activity.store(word, Relaxed);
    }

    /// Whether the activity is [`Activity::OnThread`].
    #[inline]
    pub fn is_on_thread(&self) -> bool {
        self.activity.load(Relaxed) & KIND == 2
    }

    /// Tells its present request from those before and after.
    pub fn holder(&self) -> u64 {
        self.since.load(Relaxed)
    }

    /// The request is over.
    #[inline]
    pub fn clear(&self) {
        self.since.store(0, Relaxed);
    }

    fn read(&self, row: usize) -> Option<Listed> {
        let since = Some(self.since.load(Acquire)).filter(|&since| since != 0)?;
        let word = self.activity.load(Acquire);
        let activity = match word & KIND {
            0 => Activity::Waiting,
            1 => Activity::OnLoop(Moment(word & !KIND)),
            2 => Activity::OnThread(Moment(word & !KIND)),
            3 => Activity::Responding,
            _ => Activity::Streaming,
        };
        let (method, route) = (self.method.load(Acquire), self.route.load(Acquire));
        // Otherwise the slot has gone to another request meanwhile.
        (self.since.load(Relaxed) == since).then(|| Listed {
            row,
            since: Moment(since),
            method: ShortMethod(method),
            route: SeriesId::from_word(route),
            activity,
        })
    }
}

impl InFlight {
    /// Gives the worker of `row` more slots, if there are any left.
    pub fn claim(&self, row: usize) -> Option<&[Slot]> {
        let take = |owner: &AtomicU64| {
            owner.load(Relaxed) == 0
                && owner.compare_exchange(0, row as u64 + 1, AcqRel, Relaxed).is_ok()
        };
        let page = self.owners.iter().position(take)?;
        self.used.fetch_max(page as u64 + 1, Relaxed);
        Some(&self.pages[page])
    }

    /// The requests of the rows that are wanted, oldest first.
    pub fn list(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Listed> {
        let pages = self.claimed().filter(|&(_, row)| is_wanted(row));
        let mut requests: Vec<_> = pages
            .flat_map(|(page, row)| self.pages[page].iter().filter_map(move |slot| slot.read(row)))
            .collect();
        requests.sort_by_key(|request| request.since);
        requests
    }

    /// Frees the slots of a worker that has gone.
    pub fn vacate(&self, row: usize) {
        for (page, _) in self.claimed().filter(|&(_, own)| own == row) {
            self.pages[page].iter().for_each(Slot::clear);
            self.owners[page].store(0, Release);
        }
    }

    /// Each page that has an owner, with that one's row.
    fn claimed(&self) -> impl Iterator<Item = (usize, usize)> {
        let owners = self.owners.iter().take(self.used.load(Relaxed) as usize).enumerate();
        owners
            .filter_map(|(page, owner)| Some((page, owner.load(Acquire).checked_sub(1)? as usize)))
    }
}

/// Names requests for the log, by their routes: one that holds the event loop first, then the oldest.
pub fn describe(requests: &[Listed], routes: &SeriesTable, now: Moment) -> String {
    let mut groups = BTreeMap::new();
    for request in requests {
        let is_on_loop = matches!(request.activity, Activity::OnLoop(_));
        let name = format!("{} {}", request.method, request.route(routes));
        groups.entry((is_on_loop, name)).or_insert((request.since, 0)).1 += 1;
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|&((is_on_loop, _), (since, _))| (!is_on_loop, since));
    let word = |((is_on_loop, name), (since, count)): &((bool, String), (Moment, usize))| {
        let seconds = (now - *since).as_secs_f64();
        match (is_on_loop, count) {
            (true, _) => format!("{name} ({seconds:.1}s, blocking the event loop)"),
            (false, 1) => format!("{name} ({seconds:.1}s)"),
            (false, _) => format!("{name} ({count} of them, up to {seconds:.1}s)"),
        }
    };
    let more = (groups.len() > NAMED_LIMIT).then(|| "and others".to_owned());
    groups.iter().take(NAMED_LIMIT).map(word).chain(more).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vacated_page_is_clean() {
        let table = &crate::sys::private().in_flight;
        let slot = &table.claim(5).unwrap()[3];
        slot.fill(
            Moment(7),
            ShortMethod::new("PROPPATCH"),
            SeriesId::from_word(8),
            Activity::OnThread(Moment(13)),
        );
        let words = [&slot.since, &slot.method, &slot.route, &slot.activity, &table.owners[0]];
        assert_eq!(
            words.map(|word| word.load(Relaxed)),
            [7, u64::from_le_bytes(*b"PROPPATC"), 8, 10, 6]
        );
        assert_eq!([4, 5].map(|wanted| table.list(|row| row == wanted).len()), [0, 1]);
        table.vacate(5);
        assert!(std::ptr::eq(&table.claim(4).unwrap()[3], slot) && table.list(|_| true).is_empty());
    }
}
