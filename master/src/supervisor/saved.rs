//! The supervisor's part of the snapshot from which a new master takes over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::error_watch::ErrorWatch;
use super::generation::{Generation, Template};
use super::worker::Worker;
use super::{Goal, ServerState, Supervisor, WorkerId};
use crate::identity::Placement;

/// A supervisor [at rest](Supervisor::is_at_rest).
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedSupervisor {
    generations: BTreeMap<u64, Generation>,
    current: u64,
    previous: Option<u64>,
    newest: u64,
    rejected: Vec<Placement>,
    workers: BTreeMap<WorkerId, Worker>,
    error_watch: Option<ErrorWatch>,
}

impl Supervisor {
    /// Whether nothing is under way but retirements, so that a snapshot can hold all there is.
    pub fn is_at_rest(&self) -> bool {
        let is_steady = |generation: &Generation| {
            matches!(generation.template, Template::Absent | Template::Ready { .. })
        };
        self.state() == ServerState::Serving
            && self.requested.is_empty()
            && self.transfer.is_none()
            && self.parking.is_none()
            && self.is_settled()
            && self.workers.values().all(|worker| worker.name.pid.is_some())
            && self.generations.values().all(is_steady)
    }

    pub fn save(&self) -> SavedSupervisor {
        let Self { current, previous, newest, .. } = *self;
        SavedSupervisor {
            generations: self.generations.clone(),
            current,
            previous,
            newest,
            rejected: self.rejected.clone(),
            workers: self.workers.clone(),
            error_watch: self.error_watch.clone(),
        }
    }

    pub fn restore(saved: SavedSupervisor, now: Moment) -> Self {
        let SavedSupervisor {
            generations,
            current,
            previous,
            newest,
            rejected,
            workers,
            error_watch,
        } = saved;
        let fresh = Self::new(generations[&current].plan.clone(), now);
        Self {
            goal: Goal::Serve,
            generations,
            current,
            previous,
            newest,
            rejected,
            workers,
            error_watch,
            ..fresh
        }
    }
}
