//! Turning one connection into a record, and back.

use tine_shared::note;
use tine_shared::record::Record;
use tine_shared::scoreboard::HandOff;

use super::connection::Connection;
use super::link::{Host, Life};
use super::state::Answer;
use super::{Protocol, State};
use crate::catch_handler;

impl<P: Protocol> Connection<P> {
    pub fn resume(&mut self, mut record: Record, host: &mut Host<P>) {
        self.wire.output = std::mem::take(&mut record.output).into();
        self.give_up_at = record.stall;
        match restore(&record, host) {
            Ok(protocol) => {
                host.meter.count_hand_off(HandOff::Moved);
                (self.protocol, self.input, self.wire.timer) =
                    (Some(protocol), record.input.into(), record.timer);
                self.wire.subscriber = record
                    .subscriptions
                    .map(|saved| host.audience.restore(saved, self.wire.id.slot));
                self.call(host, P::resumed);
            }
            Err(misfit) => {
                host.meter.count_hand_off(HandOff::Unrestorable);
                note!(Warn, "closing a connection whose state does not fit: {misfit}");
                self.wire.output.own.bytes.extend(record.farewell);
                self.wire.life = Life::Closing { linger: true };
            }
        }
    }

    #[inline]
    pub fn try_to_move(&mut self, host: &mut Host<P>) -> Option<Record> {
        self.is_held = false;
        if !host.is_moving || self.wire.stays {
            return None;
        }
        match self.save()? {
            Err(Unmovable) => {
                host.meter.count_hand_off(HandOff::Unmovable);
                self.wire.stays = true;
                self.call(host, P::drain);
                None
            }
            // One that keeps starting new work would never be free to move.
            Ok(_) if self.wire.jobs > 0 => {
                self.is_held = self.wire.has_late_job;
                None
            }
            Ok(_) if self.wire.door.as_ref().is_some_and(|door| door.has_letters()) => None,
            Ok(mut record) => {
                record.peer = self.wire.peer;
                record.input = self.input.as_slice().to_vec();
                record.output = self.wire.output.to_vec();
                record.timer = self.wire.timer;
                record.stall = self.give_up_at;
                record.subscriptions =
                    self.wire.subscriber.as_ref().map(|subscriber| host.audience.save(subscriber));
                Some(record)
            }
        }
    }

    /// A record of the protocol's state alone, or `None` if it cannot give one just now.
    pub fn save(&self) -> Option<Result<Record, Unmovable>> {
        if self.wire.is_pinned {
            return Some(Err(Unmovable));
        }
        let save = self.protocol.as_ref().filter(|_| self.wire.life == Life::Open)?.save();
        match save.answer {
            Answer::Later => None,
            Answer::Never => Some(Err(Unmovable)),
            // One that is about to close anyway is not worth moving.
            Answer::Now(_) if self.wire.close_at.is_some() => Some(Err(Unmovable)),
            Answer::Now(State(state)) => {
                let mut record = Record::default();
                (record.protocol, record.route) = (P::NAME.to_owned(), save.route);
                (record.state, record.farewell) = (state, save.farewell);
                Some(Ok(record))
            }
        }
    }
}

pub(super) struct Unmovable;

/// Rebuilds a protocol. The error names the route and the cause.
pub(super) fn restore<P: Protocol>(record: &Record, host: &Host<P>) -> Result<P, String> {
    let outcome = if record.protocol == P::NAME {
        catch_handler(|| P::restore(&State(record.state.clone()), host.context)).flatten()
    } else {
        Err(format!("this release speaks {}", P::NAME).into())
    };
    outcome.map_err(|error| match record.route.as_str() {
        "" => format!("protocol {}: {error}", record.protocol),
        route => format!("route {route}: {error}"),
    })
}
