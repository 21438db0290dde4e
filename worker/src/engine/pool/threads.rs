//! One set of threads with its queue. They start as they are needed, and end when they are not.
//!
//! Waking a thread costs more than a quick handler does. So a batch of jobs wakes one thread, and
//! a thread that takes a job and sees more behind it wakes the next, in case its own job blocks.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use tine_shared::{Moment, Throttle, note};

use super::Job;
use super::queue::{Entry, Queue};
use crate::{Worker, lock};

/// Each thread counts against a limit on tasks, under which the next reload has to fork.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Threads {
    worker: Worker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: Queue<Job>,
    threads: usize,
    /// The bells of the idle threads. The last has the warmest cache.
    idle: Vec<Sender<()>>,
    /// Whether a thread is on its way to the queue.
    is_summoned: bool,
    /// Whether the system refused the last thread that was asked for.
    was_refused: bool,
    refusals: Throttle,
    /// What the worker was last told: the queue's length, and whether all threads are busy.
    published: (usize, bool),
}

impl Threads {
    pub fn new(worker: Worker) -> Arc<Self> {
        Arc::new(Self { worker, state: Mutex::default() })
    }

    /// Also tries again for a thread that was refused.
    pub fn submit(self: &Arc<Self>, entries: impl Iterator<Item = Entry<Job>>) {
        let mut state = lock(&self.state);
        state.queue.extend(entries);
        self.summon_and_unlock(state);
    }

    /// Whether the job has not begun, and no thread is free for it.
    pub fn is_waiting(&self, number: u64) -> bool {
        let state = lock(&self.state);
        self.is_full(&state) && state.queue.position(number).is_some()
    }

    /// How many jobs wait, and since when.
    pub fn backlog(&self) -> Option<(usize, Moment)> {
        let state = lock(&self.state);
        Some((state.queue.len(), state.queue.since()?))
    }

    /// Takes jobs out of the queue. They are to be dropped without the lock.
    pub fn take<T>(&self, take: impl FnOnce(&mut Queue<Job>) -> T) -> T {
        let mut state = lock(&self.state);
        let taken = take(&mut state.queue);
        self.publish(&mut state);
        taken
    }

    /// Each event loop has its share of the worker's `threads`.
    fn limit(&self) -> usize {
        self.worker.settings().threads.div_ceil(self.worker.loops().len())
    }

    fn is_full(&self, state: &State) -> bool {
        let can_grow = state.threads < self.limit() && !state.was_refused;
        state.idle.is_empty() && !state.is_summoned && !can_grow
    }

    fn publish(&self, state: &mut State) {
        let (length, is_full) = (state.queue.len(), self.is_full(state));
        let (earlier_length, was_full) = std::mem::replace(&mut state.published, (length, is_full));
        if length != earlier_length {
            self.worker.0.row.queued.adjust(length as i64 - earlier_length as i64);
        }
        if is_full != was_full {
            self.worker.0.full_pools.adjust(if is_full { 1 } else { -1 });
        }
        if was_full && !is_full {
            // So that the intake tells the siblings.
            self.worker.0.orders.ring();
        }
    }

    fn summon_and_unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let mut bell = None;
        if state.queue.len() > 0 && !state.is_summoned {
            bell = state.idle.pop();
            state.is_summoned = bell.is_some() || self.grow(&mut state);
        }
        self.publish(&mut state);
        drop(state);
        if let Some(bell) = bell {
            let _ = bell.send(());
        }
    }

    fn grow(self: &Arc<Self>, state: &mut State) -> bool {
        if state.threads >= self.limit() {
            return false;
        }
        let threads = Arc::clone(self);
        let spawned = crate::spawn("pool", move || threads.work());
        state.was_refused = spawned.is_err();
        match spawned {
            Ok(_) => state.threads += 1,
            Err(error) if state.refusals.allows(Moment::now()) => note!(
                Warn,
                "cannot grow the pool beyond {} threads: {error} (raise the limit on tasks, or lower --threads)",
                state.threads
            ),
            Err(_) => {}
        }
        !state.was_refused
    }

    fn work(self: Arc<Self>) {
        let (bell, rung) = bounded(1);
        loop {
            let mut state = lock(&self.state);
            state.is_summoned = false;
            while let Some(job) = state.queue.pop() {
                self.summon_and_unlock(state);
                job();
                state = lock(&self.state);
            }
            state.idle.push(bell.clone());
            self.publish(&mut state);
            drop(state);
            if !self.await_summons(&bell, &rung) {
                return;
            }
        }
    }

    /// Returns `false` if the thread is to end.
    fn await_summons(&self, bell: &Sender<()>, rung: &Receiver<()>) -> bool {
        if rung.recv_timeout(IDLE_LIMIT).is_ok() {
            return true;
        }
        let mut state = lock(&self.state);
        let Some(place) = state.idle.iter().position(|idle| idle.same_channel(bell)) else {
            // It was summoned just now.
            drop(state);
            return rung.recv().is_ok();
        };
        state.idle.remove(place);
        state.threads -= 1;
        state.was_refused = false;
        false
    }
}
