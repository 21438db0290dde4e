//! Deciding when connections should move from one event loop to another, to even things out.
//!
//! Each move is from a loop with more to one with at least two fewer, so moves come to an end. A canary is also
//! given its share of the requests, since a proxy may send all of those over a few connections.

use std::collections::BTreeMap;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Selection;

use super::transfer::LoopId;
use super::{Action, Goal, Supervisor, WorkerId};

/// For so long after the workers have changed, things are looked at often, and evened out closely.
const KEEN_TIME: Duration = Duration::from_secs(5);
const KEEN_INTERVAL: Duration = Duration::from_millis(50);
/// At other times a lead must be this large. Workers allow each other half of that when they accept.
const CLEAR_LEAD: u64 = 8;
/// By what part of its share a loop or a canary may be off.
const TOLERANCE: f64 = 0.2;
/// How long a loop that could give nothing is left alone, at first and at most.
const REST: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(60));
/// A canary's share is told from no fewer requests, and is not corrected for fewer than the second number.
const LEAST_REQUESTS: u64 = 10;
const REQUEST_SLACK: f64 = 6.0;

/// What an event loop holds, and what its row has ever answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub connections: u64,
    pub requests: u64,
    /// Whether it wants no new client, for lack of threads or of room.
    pub is_full: bool,
}

pub type Loads = BTreeMap<LoopId, Load>;

#[derive(Debug, Default)]
pub(super) struct Spreading {
    /// The workers that served at the last look, with their pids.
    members: Vec<(WorkerId, Option<i32>)>,
    keen_until: Moment,
    pub look_at: Option<Moment>,
    /// The loads at the last look, when the members last changed, and at the last move.
    earlier: Loads,
    at_change: Loads,
    at_move: Loads,
    /// Until when, and for how long the last time.
    resting: BTreeMap<LoopId, (Moment, Duration)>,
}

impl Spreading {
    pub fn rest(&mut self, id: LoopId, now: Moment) {
        let time = self.resting.get(&id).map_or(REST.0, |(_, last)| (2 * *last).min(REST.1));
        self.resting.insert(id, (now + time, time));
    }

    pub fn on_transfer_ended(&mut self, senders: &[LoopId], given: u64, now: Moment) {
        self.at_move.clear();
        if given > 0 {
            self.look_at = Some(now);
            self.resting.retain(|id, _| !senders.contains(id));
        } else {
            senders.iter().for_each(|&sender| self.rest(sender, now));
        }
    }

    fn awake<'a>(
        &'a self,
        loads: &'a Loads,
        now: Moment,
    ) -> impl Iterator<Item = (LoopId, Load)> + Clone {
        let is_awake =
            move |id: &LoopId| self.resting.get(id).is_none_or(|(until, _)| *until <= now);
        loads.iter().filter(move |(id, _)| is_awake(id)).map(|(&id, &load)| (id, load))
    }

    /// The sender, the receiver, how many should move, and how many the sender keeps at least.
    fn even_connections(&self, loads: &Loads, now: Moment) -> Option<(LoopId, LoopId, u64, u64)> {
        // Connections that come and go show in only one of two looks.
        let both = |id: LoopId, load: Load| {
            [load.connections, self.earlier.get(&id).map_or(0, |load| load.connections)]
        };
        let awake = self.awake(loads, now).filter(|(id, _)| self.earlier.contains_key(id));
        let (most, sender) = awake
            .clone()
            .filter_map(|(id, load)| Some((both(id, load).into_iter().min()?, id)))
            .max()?;
        let (fewest, receiver) = awake
            .filter(|(_, load)| !load.is_full)
            .filter_map(|(id, load)| Some((both(id, load).into_iter().max()?, id)))
            .min()?;
        let mean =
            loads.values().map(|load| load.connections as f64).sum::<f64>() / loads.len() as f64;
        let is_off =
            most as f64 > mean * (1.0 + TOLERANCE) || (fewest as f64) < mean * (1.0 - TOLERANCE);
        let least_lead = if now < self.keen_until { 2 } else { CLEAR_LEAD };
        let count = (most as f64 - mean).min(mean - fewest as f64).max(1.0) as u64;
        (is_off && most.saturating_sub(fewest) >= least_lead).then_some((
            sender,
            receiver,
            count,
            mean as u64,
        ))
    }

    /// The sender and the receiver of a busy connection, if the canary's `share` of the requests is off, and is
    /// not on its way back.
    fn even_requests(
        &self,
        loads: &Loads,
        is_canary: impl Fn(LoopId) -> bool,
        share: f64,
        now: Moment,
    ) -> Option<(LoopId, LoopId)> {
        let since = |before: &Loads, id: LoopId, load: Load| {
            load.requests.saturating_sub(before.get(&id).map_or(u64::MAX, |load| load.requests))
        };
        let surplus_since = |before: &Loads| {
            let each = loads.iter().map(|(&id, &load)| (id, since(before, id, load) as f64));
            let (own, total) = (
                each.clone().filter(|(id, _)| is_canary(*id)),
                each.map(|(_, count)| count).sum::<f64>(),
            );
            (own.map(|(_, count)| count).sum::<f64>() - share * total, total)
        };
        let ((surplus, total), (lately, recent)) =
            (surplus_since(&self.at_change), surplus_since(&self.at_move));
        let is_off = surplus.abs() > REQUEST_SLACK.max(TOLERANCE / 2.0 * share * total)
            && recent >= LEAST_REQUESTS as f64
            && lately * surplus.signum() > TOLERANCE * share * recent;
        let side = |of_canary: bool| {
            let own = self.awake(loads, now).filter(|(id, _)| is_canary(*id) == of_canary);
            own.map(|(id, load)| (since(&self.at_move, id, load), id)).collect::<Vec<_>>()
        };
        let (sender, receiver) =
            (side(surplus > 0.0).into_iter().max()?, side(surplus <= 0.0).into_iter().min()?);
        is_off.then_some((sender.1, receiver.1))
    }
}

impl Supervisor {
    fn may_spread(&self) -> bool {
        self.goal == Goal::Serve
            && self.transfer.is_none()
            && self.parking.is_none()
            && self.rollback.is_none()
            && (self.reload.is_none() || self.has_canary())
            && self.is_settled()
    }

    /// Between changes, the loads are read along with the heartbeats.
    pub(super) fn schedule_load_check(&mut self, has_read_heartbeats: bool) {
        if !self.may_spread() {
            return;
        }
        let serving = self.workers.iter().filter(|(_, worker)| worker.is_serving());
        let members: Vec<_> = serving.map(|(&id, worker)| (id, worker.name.pid)).collect();
        let spreading = &mut self.spreading;
        if members != spreading.members {
            let keen_until =
                if spreading.members.is_empty() { Moment::default() } else { self.now + KEEN_TIME };
            *spreading =
                Spreading { members, keen_until, look_at: Some(self.now), ..Spreading::default() };
        }
        if has_read_heartbeats || spreading.look_at.is_some_and(|due| due <= self.now) {
            let is_keen = self.now < spreading.keen_until || self.reload.is_some();
            spreading.look_at = is_keen.then_some(self.now + KEEN_INTERVAL);
            self.actions.push(Action::ReadLoads);
        }
    }

    pub(super) fn on_loads(&mut self, mut loads: Loads) {
        if !self.may_spread() {
            return;
        }
        let canary = self.candidate().filter(|&canary| self.can_share_with(canary));
        let generation_of = |id: LoopId| {
            self.workers
                .get(&id.worker)
                .filter(|worker| worker.is_serving())
                .map(|worker| worker.name.generation)
        };
        loads.retain(|&id, _| {
            generation_of(id).is_some_and(|own| own == self.current || Some(own) == canary)
        });
        let (spreading, is_canary) = (&self.spreading, |id| generation_of(id) == canary);
        let by_connections =
            spreading.even_connections(&loads, self.now).map(|(sender, receiver, count, keep)| {
                // Only the trial and the probes show that states fit other code, and only in one direction.
                let with_sessions = is_canary(sender) == is_canary(receiver)
                    || (is_canary(receiver)
                        && canary.is_some_and(|canary| {
                            !self.generations[&canary].plan.allow_state_loss
                        }));
                (sender, receiver, Selection::Surplus { count, keep, with_sessions })
            });
        let by_requests = || {
            let surge = self.generations[&canary?].surge() as f64;
            let (sender, receiver) = spreading.even_requests(
                &loads,
                is_canary,
                surge / (surge + self.wanted() as f64),
                self.now,
            )?;
            Some((sender, receiver, Selection::Busy))
        };
        if let Some((sender, receiver, selection)) = by_connections.or_else(by_requests) {
            self.begin_transfer(vec![sender], receiver, selection);
        }
        let Spreading { earlier, at_change, at_move, .. } = &mut self.spreading;
        for unset in [at_change, at_move].into_iter().filter(|loads| loads.is_empty()) {
            unset.clone_from(&loads);
        }
        *earlier = loads;
    }

    /// Whether a client that the current generation has let in is welcome in `other` too.
    pub(super) fn can_share_with(&self, other: u64) -> bool {
        self.generations[&other].plan.client_authorities == self.plan().client_authorities
    }
}
