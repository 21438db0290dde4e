//! Telling an application's code that its worker has begun to drain, or that its lease is running out.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use tine_shared::Moment;

use crate::lock;

/// A flag that is set once, and can be waited for.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    /// Whether it has a deadline. Whoever looks reads the clock, so it holds even just after a freeze.
    expires: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    deadline: Option<Moment>,
    /// Those that are set along with it.
    followers: Vec<&'static Latch>,
}

impl Latch {
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst) || self.has_expired()
    }

    pub fn has_expired(&self) -> bool {
        self.expires && lock(&self.state).has_expired()
    }

    pub fn set(&self) {
        let mut state = lock(&self.state);
        self.is_set.store(true, SeqCst);
        self.changed.notify_all();
        state.followers.drain(..).for_each(Self::set);
    }

    /// A latch that is set along with this one, or else at `deadline`.
    #[cfg(feature = "redis")]
    pub fn follower(&self, deadline: Moment) -> &'static Self {
        let mut state = lock(&self.state);
        let own = Mutex::new(State { deadline: Some(deadline), followers: Vec::new() });
        let follower = Box::leak(Box::new(Self {
            is_set: self.is_set.load(SeqCst).into(),
            expires: true,
            state: own,
            changed: Condvar::new(),
        }));
        state.followers.retain(|earlier| !earlier.is_set());
        state.followers.push(follower);
        follower
    }

    /// Moves the deadline, unless it has passed.
    #[cfg(feature = "redis")]
    pub fn set_deadline(&self, deadline: Moment) {
        let mut state = lock(&self.state);
        if !state.has_expired() {
            state.deadline = Some(deadline);
            self.changed.notify_all();
        }
    }
}

impl State {
    fn has_expired(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Moment::now())
    }
}

/// Tells when a worker has begun to drain or to retire, so that long work can come to an end.
///
/// That of `before_release` tells when the server stops, or its reload is rolled back. That of a singleton in
/// a fleet also tells when its lease could not be renewed.
#[derive(Clone, Copy)]
pub struct StopToken(pub(crate) &'static Latch);

impl StopToken {
    /// Whether the drain has begun.
    pub fn is_set(self) -> bool {
        self.0.is_set()
    }

    /// Sleeps for `timeout`, or until the drain begins. Returns whether it has.
    pub fn wait(self, timeout: Duration) -> bool {
        let (latch, end) = (self.0, Moment::now() + timeout);
        while !latch.is_set() && Moment::now() < end {
            let state = lock(&latch.state);
            let pause = state.deadline.map_or(end, |deadline| deadline.min(end)) - Moment::now();
            if !latch.is_set.load(SeqCst) {
                drop(latch.changed.wait_timeout(state, pause));
            }
        }
        latch.is_set()
    }
}

impl fmt::Debug for StopToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("StopToken").field(&self.is_set()).finish()
    }
}
