//! Giving some connections to another event loop, while this one serves on. The master says when.
//!
//! Nothing is hurried for this, or ended: a connection that cannot move just now is passed over.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::{Report, Selection, Transfer};
use tine_shared::record::Record;
use tine_shared::singletons::stable_hash;

use super::connection::Connection;
use super::state::{ConnectionState, EngineState, Mobility};
use super::{Protocol, Reactor};
use crate::{Intake, Phase, tls};

/// A younger connection may be gone before its move has paid off.
const LASTING: Duration = Duration::from_millis(500);
/// How many sessions of a route are risked on a new release, by all workers together.
const PROBES_PER_ROUTE: u64 = 3;

/// A transfer that is under way.
#[derive(Debug)]
pub(super) struct Giving {
    selection: Selection,
    pub until: Moment,
    /// How many more may be chosen.
    left: u64,
    pub given: u64,
}

fn has_lasted(state: &ConnectionState, now: Moment) -> bool {
    state.mobility != Mobility::Pinned && now - state.opened >= LASTING
}

impl<P: Protocol> Reactor<P> {
    pub(super) fn begin_giving(
        &mut self,
        Transfer { selection, until, .. }: Transfer,
        intake: &Intake,
    ) {
        self.end_giving(intake);
        let now = Moment::now();
        if self.engine.phase != Phase::Serving || until <= now {
            return self.engine.worker.report(&Report::Given { until, count: 0 });
        }
        let retires_first = self.engine.worker.index() + 1 >= self.engine.worker.wanted_workers();
        let left = match selection {
            Selection::Surplus { count, keep, .. } => {
                let lasting = self
                    .entries
                    .iter()
                    .filter(|(_, entry)| has_lasted(&entry.connection.state, now));
                count.min((lasting.count() as u64).saturating_sub(keep))
            }
            Selection::Busy => 1,
            // In a full server their receiver has room only for those of the worker that retires first.
            Selection::Probes if !retires_first && intake.is_at_limit() => 0,
            Selection::Probes => u64::MAX,
        };
        self.engine.giving = Some(Giving { selection, until, left, given: 0 });
        // A busy one comes by itself.
        self.begin_departures(left > 0 && selection != Selection::Busy);
        self.continue_departures(intake);
    }

    /// Whether the transfer has what it wants, or has asked all that it is going to.
    pub(super) fn has_given_enough(&self, has_asked_all: bool) -> bool {
        self.engine.giving.as_ref().is_some_and(|giving| {
            giving.left == 0
                || giving.until <= Moment::now()
                || !self.engine.is_moving
                || (has_asked_all && giving.selection == Selection::Probes)
        })
    }

    pub(super) fn end_giving(&mut self, intake: &Intake) {
        self.send_batch(intake);
        if let Some(Giving { until, given, .. }) = self.engine.giving.take() {
            self.cancel_departures(false);
            self.engine.worker.report(&Report::Given { until, count: given });
        }
    }
}

impl<P: Protocol> Connection<P> {
    /// Its record, if the transfer is for such a connection, and it would come to no harm.
    #[cold]
    pub(super) fn offer_to_give(&mut self, engine: &mut EngineState<P>) -> Option<Record> {
        let selection = engine.giving.as_ref().filter(|giving| giving.left > 0)?.selection;
        let is_http_2 = self.is_http_2(engine);
        let is_chosen = match selection {
            Selection::Surplus { .. } => has_lasted(&self.state, engine.now),
            Selection::Busy => engine.hooks.is_http,
            Selection::Probes => !is_http_2,
        };
        // Other threads may hold its handles. They expect those to end at a reload, and at no other time.
        let is_tied = self.state.has_letters()
            || (self.state.remotes.is_some() && selection != Selection::Probes);
        if !is_chosen || is_tied || !self.suits_receivers(engine) || !self.has_valid_certificate() {
            return None;
        }
        if is_http_2 {
            self.call(engine, engine.hooks.prepare_to_move);
        }
        let record = self.save().ok().filter(|_| self.state.jobs == 0)?;
        let is_wanted = match (selection, engine.is_session(&record)) {
            (Selection::Surplus { with_sessions, .. }, true) => with_sessions,
            (Selection::Surplus { .. } | Selection::Busy, false) => true,
            (Selection::Busy, true) | (Selection::Probes, false) => false,
            (Selection::Probes, true) => {
                let probes = &engine.worker.scoreboard().probes;
                probes[stable_hash(record.route.as_bytes()) as usize % probes.len()].adjust(1)
                    < PROBES_PER_ROUTE
            }
        };
        engine.giving.as_mut().filter(|_| is_wanted)?.left -= 1;
        Some(self.complete(record, engine))
    }

    /// The receiver asks that anew, and it may have expired since the handshake.
    fn has_valid_certificate(&self) -> bool {
        self.state
            .certificate
            .as_ref()
            .is_none_or(|own| tls::verify_client(own.chain().to_vec()).is_ok())
    }
}
