//! Turning one connection into a record, and back.

use tine_shared::note;
use tine_shared::record::Record;
use tine_shared::scoreboard::HandOff;

use super::connection::Connection;
use super::link::{Host, Life, Mobility};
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
                self.protocol = Some(protocol);
                self.input = record.input.into();
                self.wire.timer = record.timer;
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
        if self.wire.mobility == Mobility::Held {
            self.wire.mobility = Mobility::Restless;
        }
        if !host.is_moving || self.wire.mobility == Mobility::Stays {
            return None;
        }
        match self.save() {
            Err(Obstacle::Busy) => None,
            Err(Obstacle::Stream) => {
                self.count_as_unmovable(Mobility::Streaming, host);
                None
            }
            Err(Obstacle::Permanent) => {
                self.count_as_unmovable(Mobility::Stays, host);
                self.call(host, P::drain);
                None
            }
            Ok(_) if self.wire.jobs > 0 => {
                if self.wire.mobility == Mobility::Restless {
                    self.wire.mobility = Mobility::Held;
                }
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

    fn count_as_unmovable(&mut self, mobility: Mobility, host: &Host<P>) {
        if !self.wire.mobility.is_counted_as_unmovable() {
            host.meter.count_hand_off(HandOff::Unmovable);
        }
        self.wire.mobility = mobility;
    }

    /// A record of the protocol's state alone.
    pub fn save(&self) -> Result<Record, Obstacle> {
        if matches!(self.wire.mobility, Mobility::Pinned | Mobility::Stays) {
            return Err(Obstacle::Permanent);
        }
        let protocol = self.protocol.as_ref().filter(|_| self.wire.life == Life::Open);
        let save = protocol.ok_or(Obstacle::Busy)?.save();
        match save.answer {
            Answer::Later => Err(Obstacle::Busy),
            Answer::AfterStream => Err(Obstacle::Stream),
            Answer::Never => Err(Obstacle::Permanent),
            // One that is about to close anyway is not worth moving.
            Answer::Now(_) if self.wire.close_at.is_some() => Err(Obstacle::Permanent),
            Answer::Now(State(state)) => {
                let mut record = Record::default();
                record.protocol = P::NAME.to_owned();
                record.route = save.route;
                record.state = state;
                record.farewell = save.farewell;
                Ok(record)
            }
        }
    }
}

/// Why a connection gives no record.
pub(super) enum Obstacle {
    Busy,
    Stream,
    Permanent,
}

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
