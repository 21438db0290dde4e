//! The threads on which handlers may block, as the event loop sees them.
//!
//! The queue is bounded by the connections: each has a limit on its jobs, and the jobs that one
//! leaves behind count toward `max-connections`.

mod queue;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use queue::{Entry, Queue};
use threads::Threads;
use tine_shared::{Moment, Throttle, count, note};

use crate::Worker;

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// A job that has waited for this long is a sign of overload, and not of a burst.
const LONG_WAIT: Duration = Duration::from_millis(250);

/// Which threads a job runs on. Each lane has `threads` of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// For work whose pace is the server's.
    General,
    /// The same threads, for work that must not begin before earlier work.
    InOrder,
    /// For work that waits for a client, so that slow ones cannot take the others' threads.
    Uploads,
}

/// Names a job, for as long as it has not begun.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The place of its threads among the lanes.
    lane: usize,
    number: u64,
}

pub(super) struct Pool {
    lanes: [Arc<Threads>; 2],
    /// For each lane, the jobs of this turn of the loop. They are submitted together.
    new: [Vec<Entry<Job>>; 2],
    issued: u64,
    check_interval: Duration,
    /// Set while jobs may be waiting.
    check_at: Option<Moment>,
    warnings: Throttle,
}

impl Pool {
    pub fn new(worker: Worker) -> Self {
        Self {
            lanes: [Threads::new(worker), Threads::new(worker)],
            new: Default::default(),
            issued: 0,
            check_interval: LONG_WAIT.min(worker.settings().queue_timeout / 3),
            check_at: None,
            warnings: Throttle::default(),
        }
    }

    pub fn add(&mut self, lane: Lane, job: Job, now: Moment) -> Ticket {
        let (may_overtake, lane) = (lane != Lane::InOrder, usize::from(lane == Lane::Uploads));
        self.issued += 1;
        self.new[lane].push(Entry { number: self.issued, since: now, may_overtake, job });
        self.check_at.get_or_insert(now + self.check_interval);
        Ticket { lane, number: self.issued }
    }

    #[inline]
    pub fn submit(&mut self) {
        for (threads, new) in self.lanes.iter().zip(&mut self.new) {
            if !new.is_empty() {
                threads.submit(new.drain(..));
            }
        }
    }

    /// For a simulation, which runs them in place.
    pub fn take_new(&mut self) -> Vec<Job> {
        self.new.iter_mut().flat_map(|new| new.drain(..)).map(|entry| entry.job).collect()
    }

    /// Whether the job has not begun, and no thread is free for it.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.lanes[ticket.lane].is_waiting(ticket.number)
    }

    /// Drops a job, unless it has begun. Returns whether it did.
    pub fn withdraw(&mut self, ticket: Ticket) -> bool {
        let new = &mut self.new[ticket.lane];
        match new.binary_search_by_key(&ticket.number, |entry| entry.number) {
            Ok(place) => Some(new.remove(place).job),
            Err(_) => self.lanes[ticket.lane].take(|queue| queue.withdraw(ticket.number)),
        }
        .is_some()
    }

    /// Drops the jobs that have not begun.
    pub fn abandon(&self) {
        self.lanes.iter().for_each(|threads| drop(threads.take(Queue::take_all)));
    }

    /// When [`submit`](Self::submit) or [`check`](Self::check) is next needed.
    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        if self.new.iter().all(Vec::is_empty) { self.check_at } else { Some(now) }
    }

    /// Warns of a queue that stands, and tries again for threads that the system has refused.
    #[inline]
    pub fn check(&mut self, now: Moment) {
        if self.check_at.take_if(|check_at| *check_at <= now).is_none() {
            return;
        }
        for threads in &self.lanes {
            let Some((waiting, since)) = threads.backlog() else { continue };
            self.check_at = Some(now + self.check_interval);
            threads.submit(std::iter::empty());
            if now - since >= self.check_interval && self.warnings.allows(now) {
                note!(
                    Warn,
                    "overloaded: the pool is full, with {} in its queue (see --threads and --queue-timeout)",
                    count(waiting, "request")
                );
            }
        }
    }
}
