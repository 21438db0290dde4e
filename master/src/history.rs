//! The last few reloads, for the status and the metrics.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use crate::identity::Build;

const RELOAD_LIMIT: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastReload {
    pub generation: u64,
    pub build: Build,
    pub outcome: Outcome,
    pub ended: Moment,
    /// How its end was announced.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Success,
    /// It has gone back to the generation before, as `ctl rollback` asked.
    Rollback,
    Failure,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        ["success", "rollback", "failure"][self as usize]
    }
}

/// The oldest comes first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct History(VecDeque<PastReload>);

impl History {
    pub fn add(&mut self, reload: PastReload) {
        // One that was confirmed may fail later.
        self.0.retain(|earlier| earlier.generation != reload.generation);
        self.0.push_back(reload);
        self.0.drain(..self.0.len().saturating_sub(RELOAD_LIMIT));
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &PastReload> {
        self.0.iter()
    }
}
