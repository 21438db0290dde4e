//! Reading a topic outside any connection.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use futures_core::Stream;
use slab::Slab;
use tine_shared::Moment;
use tine_shared::broadcast::{Log, Reading};
use tine_shared::subscriptions::{MessageId, Position};

use crate::{TaskScope, Worker, lock, wait_for};

/// A message of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// What it was published on.
    pub topic: String,
    /// What was published.
    pub payload: Vec<u8>,
    /// What a client can name to go on after it.
    pub id: Option<MessageId>,
}

impl Published {
    pub(crate) fn new(topic: &str, payload: &[u8], id: Option<MessageId>) -> Self {
        Self { topic: topic.to_owned(), payload: payload.to_vec(), id }
    }
}

/// A subscriber has read so slowly that it fell off the end of the broadcast log. It skipped so many
/// messages of all topics together, and goes on with the oldest that is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("missed {0} messages")]
pub struct Missed(pub u64);

/// The messages of one topic, from all workers. It is an `Iterator`, which blocks, and a `Stream`.
///
/// Unlike a session's subscription it does not move. One that a task has made ends once its worker has
/// begun to drain or to retire. Any other lasts while that worker still has requests, since they may be
/// waiting for a message, and ends shortly before the deadline.
#[derive(Debug)]
pub struct Subscription {
    worker: Worker,
    topic: Vec<u8>,
    since: Moment,
    position: Position,
    /// Its place among its topic's wakers.
    key: usize,
    scope: TaskScope,
    /// Where the log ended when its time was first seen to be up.
    end: Option<Position>,
}

impl Worker {
    /// Subscribes to what any worker publishes on `topic` from now on: for a task, a long poll or a gRPC stream.
    pub fn subscribe(self, topic: &str) -> Subscription {
        let (waiters, topic) = (&self.0.cluster.waiters, topic.as_bytes().to_vec());
        let (mut state, position) = (lock(&waiters.state), waiters.log.end());
        if state.topics.is_empty() {
            state.scanned = position;
        }
        let key = state.topics.entry(topic.clone()).or_default().insert(None);
        let (since, scope) = (Moment::now(), TaskScope::current());
        Subscription { worker: self, topic, since, position, key, scope, end: None }
    }
}

impl Subscription {
    /// Waits for the next message. If the future is dropped, none is lost.
    pub async fn recv(&mut self) -> Option<Result<Published, Missed>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    fn is_time_up(&self) -> bool {
        self.worker.stop_token().is_set()
            && (self.scope != TaskScope::Outside
                || self.worker.sum(|row| row.active_requests.get()) == 0
                || self.worker.0.lifecycle.must_streams_end.load(SeqCst))
    }

    fn read(&mut self) -> Poll<Option<Result<Published, Missed>>> {
        let (cluster, mut buffer) = (&self.worker.0.cluster, Vec::new());
        let log = &cluster.region.log;
        if self.is_time_up() {
            self.end.get_or_insert_with(|| log.end());
        }
        while self.end.is_none_or(|end| self.position < end) {
            let before = self.position;
            match log.read(&mut self.position, &mut buffer, |topic, time| {
                topic == self.topic && self.since <= time
            }) {
                Reading::Message(topic, payload) => {
                    return Poll::Ready(Some(Ok(Published::new(
                        topic,
                        payload,
                        cluster.region.numbering.id_at(before),
                    ))));
                }
                Reading::Missed(count)
                    if cluster.region.evictions.has_lost(&self.topic, before) =>
                {
                    return Poll::Ready(Some(Err(Missed(count))));
                }
                Reading::Missed(_) | Reading::Skipped if before < self.position => {}
                Reading::Missed(_) | Reading::Skipped | Reading::End => break,
            }
        }
        if self.end.is_some() { Poll::Ready(None) } else { Poll::Pending }
    }
}

impl Stream for Subscription {
    type Item = Result<Published, Missed>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // First, so that no message comes unnoticed between the two.
        if let Some(wakers) = lock(&self.worker.0.cluster.waiters.state).topics.get_mut(&self.topic)
        {
            wakers[self.key] = Some(context.waker().clone());
        }
        self.read()
    }
}

impl Iterator for Subscription {
    type Item = Result<Published, Missed>;

    /// Blocks, so it is for a task or a handler on the pool, and not for the event loop.
    fn next(&mut self) -> Option<Self::Item> {
        wait_for(|context| Pin::new(&mut *self).poll_next(context))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let topics = &mut lock(&self.worker.0.cluster.waiters.state).topics;
        if let Some(wakers) = topics.get_mut(&self.topic) {
            wakers.remove(self.key);
            if wakers.is_empty() {
                topics.remove(&self.topic);
            }
        }
    }
}

/// All subscriptions of a worker.
pub(crate) struct Waiters {
    log: &'static Log,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    scanned: Position,
    topics: HashMap<Vec<u8>, Slab<Option<Waker>>>,
}

impl Waiters {
    pub fn new(log: &'static Log) -> Self {
        Self { log, state: Mutex::default() }
    }

    /// Wakes those whose topics have new messages.
    pub fn wake_for_news(&self) {
        let (mut state, mut buffer, mut woken) = (lock(&self.state), Vec::new(), Vec::new());
        let (State { scanned, topics }, end) = (&mut *state, self.log.end());
        while !topics.is_empty() && *scanned < end {
            let before = *scanned;
            let note = |topic: &[u8], _| {
                woken.extend(topics.get_mut(topic).into_iter().flat_map(take_wakers));
                false
            };
            if self.log.read(scanned, &mut buffer, note) != Reading::Skipped || *scanned <= before {
                *scanned = end;
                woken.extend(topics.values_mut().flat_map(take_wakers));
            }
        }
        drop(state);
        for waker in woken {
            waker.wake();
        }
    }

    pub fn wake_all(&self) {
        let woken: Vec<_> = lock(&self.state).topics.values_mut().flat_map(take_wakers).collect();
        for waker in woken {
            waker.wake();
        }
    }
}

fn take_wakers(wakers: &mut Slab<Option<Waker>>) -> impl Iterator<Item = Waker> {
    wakers.iter_mut().filter_map(|(_, waker)| waker.take())
}
