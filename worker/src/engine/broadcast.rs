//! Delivering the broadcast log to the connections that subscribe.
//!
//! The worker scans each new message once, for its topic alone, and wakes that topic's
//! subscribers. Each then reads from its own position, as fast as its client does. So a slow one
//! holds no memory, and a position is all that has to move with it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tine_shared::broadcast::Reading;
use tine_shared::numbering::Continuation;
use tine_shared::subscriptions::{MessageId, Position, Subscriptions};
use tine_shared::{Moment, Region};

use super::connection::Connection;
use super::state::{EngineState, Life};
use super::{Link, Protocol, Reactor};
use crate::{Intake, Worker};

/// Entries that one subscriber reads in one round.
const READ_BUDGET: usize = 256;

#[derive(Debug)]
pub(super) struct Subscriber {
    subscriptions: Subscriptions,
    /// If not, nothing before the worker's own position is for it, wherever its position is.
    is_behind: bool,
}

/// All subscribers of one worker.
pub(super) struct Subscribers {
    region: &'static Region,
    scanned: Position,
    slots: HashMap<Vec<u8>, BTreeSet<u32>>,
    /// Those that wait for this host to get as far as the message after which they resume.
    resuming: BTreeSet<u32>,
    /// Where the message is that is being delivered.
    delivering: Option<Position>,
    buffer: Vec<u8>,
}

impl Subscribers {
    pub fn new(worker: Worker) -> Self {
        Self {
            region: worker.region(),
            scanned: worker.region().log.end(),
            slots: HashMap::new(),
            resuming: BTreeSet::new(),
            delivering: None,
            buffer: Vec::new(),
        }
    }

    fn add(&mut self, topic: &str, slot: u32) {
        self.slots.entry(topic.into()).or_default().insert(slot);
    }

    fn remove(&mut self, topic: &str, slot: u32) {
        if self
            .slots
            .get_mut(topic.as_bytes())
            .is_some_and(|slots| slots.remove(&slot) && slots.is_empty())
        {
            self.slots.remove(topic.as_bytes());
        }
    }

    pub fn forget(&mut self, subscriber: &Subscriber, slot: u32) {
        self.resuming.remove(&slot);
        subscriber.subscriptions.topics.iter().for_each(|(topic, _)| self.remove(topic, slot));
    }

    pub fn save(&self, subscriber: &Subscriber) -> Subscriptions {
        Subscriptions {
            position: subscriber.position(self.scanned),
            ..subscriber.subscriptions.clone()
        }
    }

    pub fn restore(&mut self, subscriptions: Subscriptions, slot: u32) -> Box<Subscriber> {
        subscriptions.topics.iter().for_each(|(topic, _)| self.add(topic, slot));
        Box::new(Subscriber { subscriptions, is_behind: true })
    }

    /// Scans to the end. Returns the slots that have something to read, each with where that begins.
    pub fn scan(&mut self) -> BTreeMap<u32, Position> {
        let (end, mut scanned, mut buffer) =
            (self.region.log.end(), self.scanned, std::mem::take(&mut self.buffer));
        let mut firsts = BTreeMap::new();
        while scanned < end && firsts.len() < self.slots.len() {
            let (before, mut found) = (scanned, None);
            let note_topic = |topic: &[u8], _| {
                found = self.slots.get_key_value(topic).map(|(topic, _)| topic);
                false
            };
            match self.region.log.read(&mut scanned, &mut buffer, note_topic) {
                Reading::Missed(_) | Reading::End => {
                    for topic in self
                        .slots
                        .keys()
                        .filter(|topic| self.region.evictions.has_lost(topic, before))
                    {
                        firsts.entry(topic).or_insert(before);
                    }
                }
                Reading::Message(..) | Reading::Skipped => {
                    if let Some(topic) = found {
                        firsts.entry(topic).or_insert(before);
                    }
                }
            }
            if scanned <= before {
                // Only a log that a worker has scribbled on does not lead forward.
                break;
            }
        }
        let mut slots: BTreeMap<_, _> =
            std::mem::take(&mut self.resuming).into_iter().map(|slot| (slot, end)).collect();
        for (topic, first) in firsts {
            for &slot in &self.slots[topic] {
                slots.entry(slot).and_modify(|known| *known = first.min(*known)).or_insert(first);
            }
        }
        self.scanned = scanned.max(end);
        self.buffer = buffer;
        slots
    }
}

impl Subscriber {
    fn position(&self, scanned: Position) -> Position {
        let own = self.subscriptions.position;
        if self.is_behind { own } else { own.max(scanned) }
    }
}

impl<P: Protocol> Link<'_, P> {
    /// Has [`Protocol::published`] called for each message that any worker publishes on `topic`
    /// from now on. The subscription moves with the connection.
    pub fn subscribe(&mut self, topic: &str) {
        let (subscribers, slot) = (&mut self.engine.subscribers, self.state.id.slot);
        let fresh = || {
            Box::new(Subscriber {
                subscriptions: Subscriptions {
                    topics: Vec::new(),
                    position: subscribers.region.log.end(),
                    resume: None,
                },
                is_behind: false,
            })
        };
        let topics = &mut self.state.subscriber.get_or_insert_with(fresh).subscriptions.topics;
        if self.state.life == Life::Open && topics.iter().all(|(known, _)| known != topic) {
            topics.push((topic.to_owned(), self.engine.now));
            subscribers.add(topic, slot);
        }
    }

    /// Has the subscriptions made so far go on after the message `id`, in place of from now on. If that is
    /// too long ago, or no id, [`Protocol::missed`] is called first. An empty one changes nothing.
    pub(crate) fn resume_after(&mut self, id: &str) {
        if let Some(subscriber) = self.state.subscriber.as_mut().filter(|_| !id.is_empty()) {
            subscriber.subscriptions.resume =
                Some((tine_shared::subscriptions::parse_id(id), self.engine.now));
            subscriber.is_behind = true;
        }
    }

    /// Within [`Protocol::published`], that message's id.
    pub(crate) fn message_id(&self) -> Option<MessageId> {
        let subscribers = &self.engine.subscribers;
        subscribers.region.numbering.id_at(subscribers.delivering?)
    }

    /// The id after which a client would have to resume, to get just what has not been delivered here.
    pub(crate) fn broadcast_place(&self) -> Option<MessageId> {
        let (subscribers, subscriber) = (&self.engine.subscribers, self.state.subscriber.as_ref()?);
        // A scan runs ahead of telling its subscribers, but none of them has a callback in between.
        let position = subscriber.position(subscribers.scanned);
        let next = subscribers
            .region
            .numbering
            .id_at(position)
            .filter(|_| subscriber.subscriptions.resume.is_none())?;
        Some(MessageId { number: next.number.saturating_sub(1), ..next })
    }

    /// The topics, and the id to [resume after](Self::resume_after) on another host.
    pub(crate) fn portable_subscriptions(&self) -> (Vec<String>, MessageId) {
        let Some(subscriber) = &self.state.subscriber else { return Default::default() };
        let Subscriptions { topics, resume, .. } = &subscriber.subscriptions;
        let place = resume.map(|(id, _)| id).or_else(|| self.broadcast_place());
        (topics.iter().map(|(topic, _)| topic.clone()).collect(), place.unwrap_or_default())
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, topic: &str) {
        if let Some(subscriber) = &mut self.state.subscriber {
            subscriber.subscriptions.topics.retain(|(known, _)| known != topic);
            self.engine.subscribers.remove(topic, self.state.id.slot);
        }
    }
}

impl<P: Protocol> Connection<P> {
    /// Delivers what the client has room for. Returns whether it got any further.
    #[inline]
    pub fn take_broadcasts(&mut self, engine: &mut EngineState<P>) -> bool {
        self.state.subscriber.as_ref().is_some_and(|subscriber| subscriber.is_behind)
            && self.wants_input()
            && self.catch_up(engine)
    }

    /// There is a message for it at `first`.
    pub fn fall_behind(&mut self, first: Position) {
        if let Some(subscriber) = &mut self.state.subscriber {
            subscriber.subscriptions.position = subscriber.position(first);
            subscriber.is_behind = true;
        }
    }

    /// Moves to where the subscriber has asked to resume, once that is known.
    fn find_place(&mut self, engine: &mut EngineState<P>) {
        let Some(Subscriber { subscriptions, is_behind }) = self.state.subscriber.as_deref_mut()
        else {
            return;
        };
        let Some((id, asked_at)) = subscriptions.resume else { return };
        let Region { numbering, log, .. } = engine.subscribers.region;
        let (missed, position) = match numbering.find_continuation(log, id, asked_at) {
            Continuation::At(position) => (None, position),
            Continuation::After(count, position) => (Some(count), position),
            Continuation::NotYet => {
                *is_behind = false;
                engine.subscribers.resuming.insert(self.state.id.slot);
                return;
            }
        };
        subscriptions.resume = None;
        subscriptions.position = position;
        for (_, since) in subscriptions.topics.iter_mut().filter(|(_, since)| *since <= asked_at) {
            *since = Moment::default();
        }
        if let Some(count) = missed {
            self.call(engine, |protocol, link| protocol.missed(count, link));
        }
    }

    fn catch_up(&mut self, engine: &mut EngineState<P>) -> bool {
        let Region { log, evictions, .. } = engine.subscribers.region;
        let mut buffer = std::mem::take(&mut engine.subscribers.buffer);
        for _ in 0..READ_BUDGET {
            let has_room = self.wants_input();
            let Some(subscriber) = self
                .state
                .subscriber
                .as_mut()
                .filter(|subscriber| subscriber.is_behind && has_room)
            else {
                break;
            };
            let Subscriptions { topics, position, resume: None } = &mut subscriber.subscriptions
            else {
                self.find_place(engine);
                continue;
            };
            let before = *position;
            let is_wanted = |topic: &[u8], time| {
                topics.iter().any(|(known, since)| known.as_bytes() == topic && *since <= time)
            };
            match log.read(position, &mut buffer, is_wanted) {
                Reading::Message(topic, payload) => {
                    engine.subscribers.delivering = Some(before);
                    self.call(engine, |protocol, link| protocol.published(topic, payload, link));
                    engine.subscribers.delivering = None;
                }
                Reading::Missed(count)
                    if topics
                        .iter()
                        .any(|(topic, _)| evictions.has_lost(topic.as_bytes(), before)) =>
                {
                    self.call(engine, |protocol, link| protocol.missed(count, link))
                }
                Reading::Missed(_) | Reading::Skipped => {}
                Reading::End => subscriber.is_behind = false,
            }
        }
        engine.subscribers.buffer = buffer;
        true
    }
}

impl<P: Protocol> Reactor<P> {
    /// Delivers what has been published.
    pub(super) fn broadcast(&mut self, intake: &Intake) {
        // A record that waits in the batch has its position from before this scan.
        self.send_batch(intake);
        for (slot, first) in self.engine.subscribers.scan() {
            if let Some(entry) = self.entries.get_mut(slot as usize) {
                entry.connection.fall_behind(first);
                self.look_again(slot as usize);
            }
        }
    }
}
