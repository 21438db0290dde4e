//! Where sessions wait between the host that has stopped and the one that resumes them: the fleet's Redis.
//!
//! One thread of the worker takes them there and back, in batches. No drain waits for it, so that a frozen
//! Redis holds up nothing. Its queue has at most one job for each connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tine_shared::store::TakenSession;
use tine_shared::{Moment, count, note};

use super::Publisher;
use crate::{Worker, lock};

/// The most that is saved of one session, and of all sessions of a host.
const SESSION_LIMIT: usize = 1 << 20;
const HOST_LIMIT: u64 = 64 << 20;
const BATCH_LIMIT: usize = 256;
/// How long a batch waits for what its sessions have published to reach Redis first.
const PUBLISHING_PATIENCE: Duration = Duration::from_secs(1);

/// What a request has said with `tine-resume`.
#[derive(Debug)]
pub(crate) struct ResumeRequest {
    /// The hash of what a request must have in common with the one that a token was given to.
    pub binding: [u8; 32],
    /// `None` if the client only asks to be resumed later.
    pub token: Option<String>,
}

/// The session that was taken, if any, with what was left of its window; or the cause of a failure.
pub(crate) type Answer = Result<Option<(Vec<u8>, Duration)>, String>;

/// The answer to a job, once its waker has been woken. A job that nobody waits for is left out.
#[derive(Debug, Default)]
pub(crate) struct Awaited(Arc<Mutex<Option<Answer>>>);

impl Awaited {
    pub fn take(&self) -> Option<Answer> {
        lock(&self.0).take()
    }
}

struct Job {
    name: String,
    /// `None` to take the session out.
    saved: Option<Vec<u8>>,
    answer: Weak<Mutex<Option<Answer>>>,
    waker: Waker,
}

impl Job {
    fn finish(self, answer: Answer) {
        if let Some(place) = self.answer.upgrade() {
            *lock(&place) = Some(answer);
            self.waker.wake();
        }
    }
}

#[derive(Default)]
pub(crate) struct Shelf {
    jobs: OnceLock<Sender<Job>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    saved: u64,
    unsaved: u64,
    first_cause: Option<String>,
}

impl Shelf {
    /// Counts a session that was to be saved.
    pub fn count(&self, outcome: Result<(), &str>) {
        let mut tally = lock(&self.tally);
        match outcome {
            Ok(()) => tally.saved += 1,
            Err(cause) => {
                tally.unsaved += 1;
                tally.first_cause.get_or_insert_with(|| cause.to_owned());
            }
        }
    }

    /// Logs those counts.
    pub fn report(&self) {
        let Tally { saved, unsaved, first_cause } = std::mem::take(&mut *lock(&self.tally));
        if saved > 0 {
            note!(Info, "saved {} to be resumed", count(saved, "session"));
        }
        if let Some(cause) = first_cause {
            note!(Warn, "closed {} that could not be saved: {cause}", count(unsaved, "session"));
        }
    }
}

impl Worker {
    /// For how long sessions can be resumed, if they can. The test kit's worker needs no fleet for that.
    pub(crate) fn resume_window(self) -> Option<Duration> {
        let is_alone = matches!(self.0.cluster.publisher, Publisher::Own(_));
        self.settings().resume_window.filter(|_| self.settings().fleet.is_some() || is_alone)
    }

    pub(crate) fn shelve_session(
        self,
        name: String,
        saved: Vec<u8>,
        waker: Waker,
    ) -> Result<Awaited, String> {
        let (size, used) = (saved.len(), &self.scoreboard().header.fleet.saved);
        if size > SESSION_LIMIT {
            return Err(format!("one has {size} bytes, and the limit is {SESSION_LIMIT}"));
        }
        if used.adjust(size as i64) + size as u64 > HOST_LIMIT {
            used.adjust(-(size as i64));
            return Err(format!("this host has saved its limit of {HOST_LIMIT} bytes"));
        }
        Ok(self.submit(name, Some(saved), waker))
    }

    pub(crate) fn unshelve_session(self, name: String, waker: Waker) -> Awaited {
        self.submit(name, None, waker)
    }

    fn submit(self, name: String, saved: Option<Vec<u8>>, waker: Waker) -> Awaited {
        let jobs = self.0.cluster.shelf.jobs.get_or_init(|| {
            let (sender, jobs) = unbounded();
            // If it fails, the queue is closed.
            let _ = crate::spawn("sessions", move || run(self, &jobs));
            sender
        });
        let awaited = Awaited::default();
        let job = Job { name, saved, answer: Arc::downgrade(&awaited.0), waker };
        if let Err(refused) = jobs.send(job) {
            refused.0.finish(Err("there is no thread to reach Redis with".into()));
        }
        awaited
    }
}

fn run(worker: Worker, jobs: &Receiver<Job>) {
    let (mut backend, window) = (Backend::of(worker), worker.resume_window().unwrap_or_default());
    while let Ok(first) = jobs.recv() {
        let batch = [first].into_iter().chain(jobs.try_iter()).take(BATCH_LIMIT);
        let (puts, takes): (Vec<_>, Vec<_>) =
            batch.filter(|job| job.answer.strong_count() > 0).partition(|job| job.saved.is_some());
        if !takes.is_empty() {
            let names: Vec<_> = takes.iter().map(|job| &job.name[..]).collect();
            let mut taken = backend.take(&names).map(Vec::into_iter);
            for job in takes {
                let next = taken.as_mut().map(Iterator::next).map_err(|cause| cause.clone());
                job.finish(next.map(|next| next.and_then(|(saved, left)| Some((saved?, left)))));
            }
        }
        if !puts.is_empty() {
            await_published(worker);
            let sessions: Vec<_> = puts
                .iter()
                .filter_map(|job| Some((&job.name[..], job.saved.as_deref()?)))
                .collect();
            let outcome = backend.put(&sessions, window).map(|()| None);
            for job in puts {
                job.finish(outcome.clone());
            }
        }
    }
}

/// Or what a session publishes on its next host could overtake what it has published here.
fn await_published(worker: Worker) {
    let is_sent = worker.scoreboard().header.fleet.watch_published();
    let until = Moment::now() + PUBLISHING_PATIENCE;
    while !is_sent() && Moment::now() < until {
        thread::sleep(Duration::from_micros(500));
    }
}

enum Backend {
    #[cfg(feature = "redis")]
    Redis(tine_fleet::RedisSessions),
    /// The test kit's. Each session has its expiry, by the clock of the store.
    Memory(Worker, HashMap<String, (Vec<u8>, Duration)>),
}

impl Backend {
    fn of(worker: Worker) -> Self {
        #[cfg(feature = "redis")]
        if let Some(fleet) = tine_shared::message::Fleet::of(worker.settings()) {
            return Self::Redis(tine_fleet::RedisSessions::new(fleet));
        }
        Self::Memory(worker, HashMap::new())
    }

    fn put(&mut self, sessions: &[(&str, &[u8])], window: Duration) -> Result<(), String> {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.put(sessions, window).map_err(|why| why.to_string()),
            Self::Memory(worker, all) => {
                let expiry = clock(*worker).saturating_add(window);
                all.extend(
                    sessions.iter().map(|&(name, saved)| (name.into(), (saved.into(), expiry))),
                );
                Ok(())
            }
        }
    }

    fn take(&mut self, names: &[&str]) -> Result<Vec<TakenSession>, String> {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.take(names).map_err(|why| why.to_string()),
            Self::Memory(worker, all) => {
                let take = |&name: &&str| {
                    let (saved, expiry) = all.remove(name).unwrap_or_default();
                    let left = expiry.saturating_sub(clock(*worker));
                    (Some(saved).filter(|_| !left.is_zero()), left)
                };
                Ok(names.iter().map(take).collect())
            }
        }
    }
}

fn clock(worker: Worker) -> Duration {
    Duration::from_nanos(worker.0.cluster.stores.now())
}
