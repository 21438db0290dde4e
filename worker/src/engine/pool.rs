//! The threads on which handlers may block, started as they are needed.
//!
//! Waking a thread costs more than a quick handler does. So a batch of jobs wakes one thread, and
//! a thread that takes a job and sees more behind it wakes the next, in case its own job blocks.

use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use tine_shared::note;

use crate::lock;

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// Its queue is bounded by the connections' limit on jobs.
pub(super) struct Pool {
    queue: Sender<Job>,
    crew: Arc<Crew>,
}

struct Crew {
    jobs: Receiver<Job>,
    limit: usize,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Roster {
    threads: usize,
    /// The bells of the idle threads. The last has the warmest cache.
    idle: Vec<Sender<()>>,
    /// Whether a thread is on its way to the queue.
    is_summoned: bool,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        let (queue, jobs) = unbounded();
        Self { queue, crew: Arc::new(Crew { jobs, limit, roster: Mutex::default() }) }
    }

    pub fn submit(&self, jobs: &mut Vec<Job>) {
        if !jobs.is_empty() {
            jobs.drain(..).for_each(|job| drop(self.queue.send(job)));
            self.crew.summon();
        }
    }

    /// Drops the jobs that have not begun.
    pub fn abandon(&self) {
        self.crew.jobs.try_iter().for_each(drop);
    }
}

impl Crew {
    fn summon(self: &Arc<Self>) {
        let mut roster = lock(&self.roster);
        if roster.is_summoned {
            return;
        }
        if let Some(bell) = roster.idle.pop() {
            roster.is_summoned = true;
            drop(roster);
            let _ = bell.send(());
        } else if roster.threads < self.limit {
            let crew = Arc::clone(self);
            match thread::Builder::new().name("pool".into()).spawn(move || crew.work()) {
                Ok(_) => (roster.threads, roster.is_summoned) = (roster.threads + 1, true),
                Err(error) => {
                    note!(Warn, "cannot grow the pool beyond {} threads: {error}", roster.threads)
                }
            }
        }
    }

    fn work(self: Arc<Self>) {
        let (bell, rung) = bounded(1);
        loop {
            lock(&self.roster).is_summoned = false;
            loop {
                for job in self.jobs.try_iter() {
                    if !self.jobs.is_empty() {
                        self.summon();
                    }
                    job();
                }
                // Under the lock, a job is either seen here or its submitter sees this bell.
                let mut roster = lock(&self.roster);
                if self.jobs.is_empty() {
                    roster.idle.push(bell.clone());
                    break;
                }
            }
            let _ = rung.recv();
        }
    }
}
