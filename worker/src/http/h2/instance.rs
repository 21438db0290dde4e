//! The requests of one connection in one worker, and which of them may run.

use std::ops::{AddAssign, SubAssign};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use tine_shared::Moment;
use tine_shared::settings::Settings;

use super::exchange::{Exchange, Pace};
use super::frame::{Frame, HEADERS, Reader};
use super::internal::{HOLD, ON, SIZE_LIMIT};
use super::outlet::Outlet;
use crate::http::Http;
use crate::http::request::budget::Budget;
use crate::{Caller, Link, lock};

/// While so much of its responses waits for the client, no handler begins, and at the second none goes on.
const BEGIN_LIMIT: usize = 32 << 20;
const POLL_LIMIT: usize = 128 << 20;
/// That holds only if so many streams have a part in it, so that a paused download holds up nothing.
const CROWD: usize = 8;
/// Nothing holds back a handler that has gone to the runtime. So only so many, or two for each thread, go there
/// before it is known what they make.
const QUEUED_LIMIT: usize = 8;

pub(super) struct Instance {
    /// In the order of their ids.
    exchanges: Vec<Exchange>,
    reader: Reader,
    pub(super) shared: Shared,
    /// The last that has sent something. The next round begins behind it, so that none is starved.
    last_served: u32,
}

/// What its exchanges have in common.
pub(super) struct Shared {
    pub caller: Caller,
    /// Their part of `max-buffered`, once one has had a body.
    pub budget: Option<Arc<Budget>>,
    /// Whether the front lets the client send nothing just now.
    pub is_client_held_back: bool,
    owner: Arc<Mutex<Waker>>,
}

/// Marks one exchange as woken, and wakes whichever connection has the instance.
pub(super) struct Signal {
    is_woken: AtomicBool,
    owner: Arc<Mutex<Waker>>,
}

impl Signal {
    pub fn new(shared: &Shared) -> Arc<Self> {
        Arc::new(Self { is_woken: true.into(), owner: Arc::clone(&shared.owner) })
    }

    pub fn is_set(&self) -> bool {
        self.is_woken.load(SeqCst)
    }

    /// For an exchange that is looked at in this round anyway.
    pub fn set(&self, is_woken: bool) {
        self.is_woken.store(is_woken, SeqCst);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, SeqCst) {
            lock(&self.owner).wake_by_ref();
        }
    }
}

/// What the exchanges hold, all together.
#[derive(Default)]
struct Load {
    bytes: usize,
    holders: usize,
    /// Those that have begun, whether or not their clients still wait.
    begun: usize,
    queued: usize,
}

impl Load {
    /// `change` adds or subtracts.
    fn count(&mut self, exchange: &Exchange, change: impl Fn(&mut usize, usize)) {
        change(&mut self.bytes, exchange.held());
        change(&mut self.holders, (exchange.held() > 0).into());
        change(&mut self.begun, exchange.has_begun().into());
        change(&mut self.queued, exchange.is_queued().into());
    }

    fn pace(&self, settings: &Settings) -> Pace {
        let most_queued = QUEUED_LIMIT.max(2 * settings.loops.unwrap_or(1));
        match (self.holders, self.bytes) {
            (CROWD.., POLL_LIMIT..) => Pace::SendOnly,
            (CROWD.., BEGIN_LIMIT..) => Pace::BeginNone,
            _ if self.begun >= settings.max_streams || self.queued >= most_queued => {
                Pace::BeginNone
            }
            _ => Pace::Free,
        }
    }
}

impl Instance {
    /// Whenever it has something to do, it wakes `owner`.
    pub fn new(owner: Waker, link: &Link<'_, Http>) -> Self {
        let owner = Arc::new(Mutex::new(owner));
        let shared =
            Shared { caller: link.caller(), budget: None, is_client_held_back: false, owner };
        Self { exchanges: Vec::new(), reader: Reader::default(), shared, last_served: 0 }
    }

    pub fn set_owner(&mut self, owner: Waker) {
        *lock(&self.shared.owner) = owner;
    }

    pub fn is_empty(&self) -> bool {
        self.exchanges.is_empty()
    }

    /// Whether a new instance could take its place.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && !self.shared.is_client_held_back
    }

    /// Takes the front's [frames](super::internal), and does what it can. Returns when it is next needed.
    pub fn run(
        &mut self,
        mut input: &[u8],
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) -> Option<Moment> {
        while let Ok(Some(frame)) = self.reader.next(&mut input, SIZE_LIMIT) {
            self.take(&frame, outlet, link);
        }
        let (mut load, settings, mut due) = (Load::default(), link.settings(), None::<Moment>);
        self.exchanges.iter().for_each(|exchange| load.count(exchange, usize::add_assign));
        let turn = self.exchanges.partition_point(|exchange| exchange.id <= self.last_served);
        let (served, waiting) = self.exchanges.split_at_mut(turn);
        let mut slowest = Pace::Free;
        for exchange in waiting.iter_mut().chain(served) {
            let (pace, sent) = (load.pace(settings), exchange.sent());
            slowest = slowest.max(pace);
            load.count(exchange, usize::sub_assign);
            exchange.advance(pace, &self.shared, outlet, link);
            load.count(exchange, usize::add_assign);
            due = due.into_iter().chain(exchange.deadline(link)).min();
            if exchange.sent() > sent {
                self.last_served = exchange.id;
            }
        }
        self.exchanges.retain(|exchange| !exchange.is_over());
        // Those that were passed over would wait for nothing.
        if load.pace(settings) < slowest {
            lock(&self.shared.owner).wake_by_ref();
        }
        due
    }

    fn take(&mut self, frame: &Frame<'_>, outlet: &mut Outlet<'_>, link: &mut Link<'_, Http>) {
        let place = self.exchanges.binary_search_by_key(&frame.stream, |exchange| exchange.id);
        match (frame.kind, place) {
            (HOLD, _) => self.shared.is_client_held_back = frame.has(ON),
            (HEADERS, Err(place)) => {
                if let Some(exchange) = Exchange::open(frame, &mut self.shared, outlet, link) {
                    self.exchanges.insert(place, exchange);
                }
            }
            (_, Ok(place)) => self.exchanges[place].take(frame, outlet, link),
            (_, Err(_)) => {}
        }
    }

    pub fn can_restart_all(&self) -> bool {
        self.exchanges.iter().all(Exchange::can_restart)
    }

    /// Ends the exchanges that another instance can serve anew. Returns their streams, and the frames for that.
    pub fn take_restarts(&mut self, link: &mut Link<'_, Http>) -> Vec<(u32, Vec<u8>)> {
        let taken = self.exchanges.extract_if(.., |exchange| exchange.can_restart());
        taken.map(|exchange| (exchange.id, exchange.into_restart(link))).collect()
    }

    /// The way to the front has closed.
    pub fn abandon(&mut self, link: &mut Link<'_, Http>) {
        self.exchanges.drain(..).for_each(|exchange| exchange.abandon(link));
    }
}
