//! Gathering connections into batches, and sampling their states.
//!
//! A connection is let go only once the queue has taken it. Until then it is whole, so when the
//! queue is full or closed it is simply served on. So at any time one process can use its TLS keys.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tine_shared::queue::Moving;
use tine_shared::record::{self, Record};
use tine_shared::scoreboard::HandOff;
use tine_shared::{Moment, note};

use super::connection::saving::restore;
use super::reactor::{Entry, TURN_TIME};
use super::state::ConnectionId;
use crate::engine::{Protocol, Reactor};
use crate::{HandOffError, Intake, Phase, catch_handler};

/// A batch is sent as soon as its records hold this much.
const BATCH_BYTES: usize = 512 << 10;
/// The sample of one route ends at whichever it reaches first: these many states, or bytes.
const SAMPLE_LIMIT: (usize, usize) = (256, 4 << 20);

/// Where one connection is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) enum Departure {
    /// It is asked whether it can move when it is next served.
    #[default]
    Unplanned,
    /// It is in line to be asked.
    Waiting,
    /// It must not be touched until its batch has been sent, or that has failed.
    InBatch,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Departures {
    /// Connections that have yet to be asked whether they can move.
    waiting: VecDeque<usize>,
    batch: Vec<(usize, Record)>,
    /// Whether the worker was parking before any of the batch was saved. That can begin at any moment.
    is_for_parking: bool,
    retry_at: Option<Moment>,
    /// Those that have found the queue full, and have been counted for it.
    delayed: HashSet<ConnectionId>,
}

impl<P: Protocol> Reactor<P> {
    /// Unless it `asks_all`, a connection is asked only when it is next served.
    pub(in crate::engine) fn begin_departures(&mut self, asks_all: bool) {
        self.engine.is_moving = true;
        self.departures.is_for_parking = self.engine.worker.is_parking();
        self.engine.receivers_features = self.engine.worker.scoreboard().common_features();
        for slot in if asks_all { self.slots() } else { Vec::new() } {
            self.await_departure(slot);
        }
        self.show_departures();
    }

    /// The master confirms no reload while a worker shows that it has connections to send.
    fn show_departures(&self) {
        self.engine.worker.0.row.departing.set(self.departure_deadline().is_some().into());
    }

    pub(in crate::engine) fn cancel_departures(&mut self, was_retiring: bool) {
        self.engine.is_moving = false;
        self.departures = Departures::default();
        self.engine.worker.0.row.departing.set(0);
        for (_, entry) in &mut self.entries {
            entry.departure = Departure::Unplanned;
            if was_retiring && !entry.connection.state.mobility.is_accounted_for() {
                self.engine.meter.count_hand_off(HandOff::Stayed);
            }
        }
    }

    pub(in crate::engine) fn await_departure(&mut self, slot: usize) {
        if self.entries[slot].departure == Departure::Unplanned {
            self.entries[slot].departure = Departure::Waiting;
            self.departures.waiting.push_back(slot);
        }
    }

    pub(in crate::engine) fn departure_deadline(&self) -> Option<Moment> {
        let has_work = !self.departures.waiting.is_empty() || !self.departures.batch.is_empty();
        let soon = (self.engine.is_moving && has_work).then_some(self.engine.now);
        self.departures.retry_at.or(soon).or(self.engine.giving.as_ref().map(|giving| giving.until))
    }

    pub(in crate::engine) fn continue_departures(&mut self, intake: &Intake) {
        if self.engine.phase != Phase::Retire && self.engine.giving.is_none() {
            return;
        }
        self.engine.receivers_features = self.engine.worker.scoreboard().common_features();
        if self.engine.hooks.is_http {
            // What is parked has no old instance behind it by then.
            self.engine.spare_descriptors =
                if self.engine.worker.is_parking() { u64::MAX } else { intake.spare_descriptors() };
        }
        if self.departures.retry_at.take_if(|retry_at| *retry_at <= Moment::now()).is_some() {
            self.engine.is_moving = true;
        }
        let until = Moment::now() + TURN_TIME;
        while self.engine.is_moving
            && self.engine.now < until
            && !self.has_given_enough(false)
            && let Some(slot) = self.departures.waiting.pop_front()
        {
            self.act(slot, intake, |entry, _| entry.departure = Departure::Unplanned);
        }
        self.send_batch(intake);
        if self.has_given_enough(self.departures.waiting.is_empty()) {
            self.end_giving(intake);
        }
        self.departures.is_for_parking = self.engine.worker.is_parking();
        self.show_departures();
    }

    pub(in crate::engine) fn add_to_batch(&mut self, slot: usize, record: Record, intake: &Intake) {
        // Their bundle takes a place in the message too.
        let goes_alone = !self.attachments(slot).is_empty();
        if goes_alone {
            self.send_batch(intake);
        }
        self.entries[slot].departure = Departure::InBatch;
        self.departures.batch.push((slot, record));
        let bytes: usize =
            self.departures.batch.iter().map(|(_, record)| record::size(record)).sum();
        if goes_alone || self.departures.batch.len() == Intake::BATCH || bytes >= BATCH_BYTES {
            self.send_batch(intake);
        }
    }

    fn attachments(&self, slot: usize) -> Vec<BorrowedFd<'_>> {
        self.entries[slot]
            .connection
            .protocol
            .as_ref()
            .map(self.engine.hooks.attachments)
            .unwrap_or_default()
    }

    pub(in crate::engine) fn send_batch(&mut self, intake: &Intake) {
        if self.departures.batch.is_empty() {
            return;
        }
        let mailbox = Arc::clone(&self.engine.mailbox);
        let gate = mailbox.close_gate();
        let (mut slots, mut records) = (Vec::new(), Vec::new());
        for (slot, record) in std::mem::take(&mut self.departures.batch) {
            let entry = &mut self.entries[slot];
            entry.departure = Departure::Unplanned;
            if entry.connection.state.has_letters() {
                self.look_again(slot);
            } else {
                slots.push(slot);
                records.push(record);
            }
        }
        match if slots.is_empty() { Ok(()) } else { self.post(&slots, records, intake) } {
            Ok(()) => {
                if let Some(giving) = &mut self.engine.giving {
                    giving.given += slots.len() as u64;
                }
                let mut gone: Vec<_> = slots.into_iter().map(|slot| self.remove(slot)).collect();
                gone.iter_mut().for_each(|entry| entry.connection.state.close_remotes());
                // Dropping a state runs the application's code, which may use a `Remote` or panic.
                drop(gate);
                let _ = catch_unwind(AssertUnwindSafe(|| drop(gone)));
            }
            Err(error) => self.stay(slots, error),
        }
    }

    /// The copies of TLS keys exist only within this call, in which nothing is written to a client.
    fn post(
        &self,
        slots: &[usize],
        records: Vec<Record>,
        intake: &Intake,
    ) -> Result<(), HandOffError> {
        let pack = |(&slot, record)| {
            let entry: &Entry<P> = &self.entries[slot];
            Moving::new(record, entry.stream.save()?, &self.attachments(slot))
        };
        let batch: io::Result<Vec<_>> = slots.iter().zip(records).map(pack).collect();
        let sockets: Vec<_> =
            slots.iter().map(|&slot| self.entries[slot].stream.socket.as_fd()).collect();
        intake.send(batch.or(Err(HandOffError::Full))?, &sockets, self.departures.is_for_parking)
    }

    fn stay(&mut self, slots: Vec<usize>, error: HandOffError) {
        if error == HandOffError::Closed && self.departures.is_for_parking {
            self.engine.is_parking_full = true;
            for slot in slots {
                self.look_again(slot);
            }
            return;
        }
        self.engine.is_moving = false;
        // When the queue is closed, the command to drain is on its way.
        let is_full = error == HandOffError::Full && self.engine.giving.is_none();
        self.departures.retry_at = is_full.then(|| Moment::now() + Intake::RETRY);
        if is_full && self.departures.delayed.is_empty() {
            note!(
                Info,
                "the hand-off queue is full: serving the other connections until it has room"
            );
        }
        for slot in slots {
            if is_full && self.departures.delayed.insert(self.entries[slot].connection.state.id) {
                self.engine.meter.count_hand_off(HandOff::Delayed);
            }
            self.look_again(slot);
        }
    }

    /// Saves some live states of each route.
    pub(in crate::engine) fn sample(&self) -> Vec<Record> {
        let mut taken = HashMap::<String, (usize, usize)>::new();
        let records = self
            .entries
            .iter()
            .filter(|(_, entry)| !entry.connection.is_http_2(&self.engine))
            .filter_map(|(_, entry)| catch_handler(|| entry.connection.save()).ok()?.ok());
        records
            .filter(|record| {
                let (count, bytes) = taken.entry(record.route.clone()).or_default();
                let has_room = *count < SAMPLE_LIMIT.0 && *bytes < SAMPLE_LIMIT.1;
                *count += 1;
                *bytes += record.state.len();
                has_room
            })
            .collect()
    }

    /// Restores states and drops them again.
    pub(in crate::engine) fn try_all(&self, records: &[Record]) -> Result<(), String> {
        records.iter().try_for_each(|record| restore(record, &self.engine).map(drop))
    }
}
