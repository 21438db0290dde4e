//! Turning one connection into a record, and back.

use tine_shared::note;
use tine_shared::record::{self, Record};
use tine_shared::scoreboard::{Feature, HandOff};

use crate::engine::connection::Connection;
use crate::engine::connection::handshake::NO_CERTIFICATE;
use crate::engine::state::{EngineState, Life, Mobility, PeerKind};
use crate::engine::transport::Arrival;
use crate::engine::{ClientCertificate, Protocol, State};
use crate::hand_off::{Obstacle, renames};
use crate::{Listener, catch_handler};

impl<P: Protocol> Connection<P> {
    pub fn resume(&mut self, arrival: Arrival, engine: &mut EngineState<P>) {
        let Arrival { mut record, refusal, certificate, is_spread, pause } = arrival;
        self.state.certificate = certificate;
        self.state.listener = record.listener.as_deref().and_then(Listener::named);
        if record.is_anonymous {
            self.state.peer_kind = PeerKind::Anonymous;
        }
        let refusal = refusal.or_else(|| self.is_shut_out(engine).then(|| NO_CERTIFICATE.into()));
        self.state.opened = record.opened.unwrap_or(self.state.opened);
        self.state.output = std::mem::take(&mut record.output).into();
        self.give_up_at = record.stall;
        let misfit = |misfit| format!("whose state does not fit: {misfit}");
        let row = engine.meter.row;
        row.arrived_sessions.add(engine.is_session(&record).into());
        // What the operator has allowed speaks against no release.
        let is_error = !engine.worker.settings().allow_state_loss;
        let restored = match refusal {
            None => restore(&record, engine).map_err(misfit).inspect_err(|_| {
                row.session_errors.add(is_error.into());
                row.failed_arrivals.add(is_error.into());
            }),
            Some(refusal) => Err(format!("that has moved: {refusal}")),
        };
        match restored {
            Ok(mut protocol) => {
                if let Some(pause) = pause {
                    (engine.hooks.excuse_pause)(&mut protocol, pause);
                }
                match is_spread {
                    true => row.spread.add(1),
                    false => engine.meter.count_hand_off(HandOff::Moved),
                }
                self.protocol = Some(protocol);
                self.input = record.input.into();
                self.state.timer = record.timer;
                self.state.subscriber = record
                    .subscriptions
                    .map(|saved| engine.subscribers.restore(saved, self.state.id.slot));
                self.call(engine, P::resumed);
            }
            Err(cause) => {
                engine.meter.count_hand_off(HandOff::Unrestorable);
                note!(Warn, "closing a connection {cause}");
                self.state.output.own.bytes.extend(record.farewell);
                self.state.life = Life::Closing { linger: true };
            }
        }
    }

    #[inline]
    pub fn try_to_move(&mut self, engine: &mut EngineState<P>) -> Option<Record> {
        if self.state.mobility == Mobility::Held {
            self.state.mobility = Mobility::Restless;
        }
        if !engine.is_moving || self.state.mobility == Mobility::Stays {
            return None;
        }
        if engine.giving.is_some() {
            return self.offer_to_give(engine);
        }
        let is_wanted = self.suits_receivers(engine) && !engine.is_parking_full;
        if is_wanted {
            self.call(engine, engine.hooks.prepare_to_move);
        }
        match if is_wanted { self.save() } else { Err(Obstacle::Permanent) } {
            Err(Obstacle::Busy) => None,
            Err(Obstacle::Permanent) => {
                if !std::mem::replace(&mut self.state.mobility, Mobility::Stays).is_accounted_for()
                {
                    engine.meter.count_hand_off(HandOff::Unmovable);
                }
                self.call(engine, P::drain);
                None
            }
            Ok(_) if self.state.jobs > 0 => {
                if self.state.mobility == Mobility::Restless {
                    self.state.mobility = Mobility::Held;
                }
                None
            }
            Ok(_) if self.state.has_letters() => None,
            Ok(record) => Some(self.complete(record, engine)),
        }
    }

    pub fn is_http_2(&self, engine: &EngineState<P>) -> bool {
        self.protocol.as_ref().is_some_and(engine.hooks.needs_http_2)
    }

    /// Whether every worker that could get it can take it over.
    pub fn suits_receivers(&self, engine: &EngineState<P>) -> bool {
        (!self.state.is_tls || engine.can_hand_off(Feature::Tls))
            && (!self.is_http_2(engine) || engine.can_hand_off(Feature::Http2))
    }

    /// Adds the engine's part to what [`save`](Self::save) has given.
    pub fn complete(&self, mut record: Record, engine: &EngineState<P>) -> Record {
        record.peer = self.state.peer;
        record.is_anonymous = self.state.peer_kind == PeerKind::Anonymous;
        record.listener = self.state.listener.map(|listener| listener.name().to_owned());
        record.input = self.input.as_slice().to_vec();
        record.output = self.state.output.to_vec();
        record.opened = Some(self.state.opened);
        let chain = self.state.certificate.iter().flat_map(ClientCertificate::chain);
        record.certificates = chain.cloned().map(Into::into).collect();
        record.timer = self.state.timer;
        record.stall = self.give_up_at;
        record.subscriptions =
            self.state.subscriber.as_ref().map(|subscriber| engine.subscribers.save(subscriber));
        record
    }

    /// A record of the protocol's state alone.
    pub fn save(&self) -> Result<Record, Obstacle> {
        if matches!(self.state.mobility, Mobility::Pinned | Mobility::Stays) {
            return Err(Obstacle::Permanent);
        }
        let protocol = self.protocol.as_ref().filter(|_| self.state.life == Life::Open);
        let save = protocol.ok_or(Obstacle::Busy)?.save();
        let State(state) = save.answer?;
        // One that is about to close anyway is not worth moving.
        if self.state.close_at.is_some() {
            return Err(Obstacle::Permanent);
        }
        let mut record = record::of_state(P::NAME, save.route, state);
        record.farewell = save.farewell;
        Ok(record)
    }
}

fn restore_whole<P: Protocol>(state: &State, engine: &EngineState<P>) -> crate::Result<P> {
    let protocol = P::restore(state, engine.context)?;
    if !engine.hooks.is_http
        && !engine.worker.settings().allow_state_loss
        && let Ok(restored) = protocol.save().answer
    {
        let fits = |other: &State| P::restore(other, engine.context).is_ok();
        renames::require_none(state, &restored, &[], &fits)?;
    }
    Ok(protocol)
}

/// Rebuilds a protocol. The error names the route and the cause.
pub(in crate::engine) fn restore<P: Protocol>(
    record: &Record,
    engine: &EngineState<P>,
) -> Result<P, String> {
    let outcome = if record.protocol == P::NAME {
        catch_handler(|| restore_whole(&State(record.state.clone()), engine)).flatten()
    } else {
        Err(format!("this release speaks {}", P::NAME).into())
    };
    outcome.map_err(|error| match record.route.as_str() {
        "" => format!("protocol {}: {error}", record.protocol),
        route => format!("route {route}: {error}"),
    })
}
