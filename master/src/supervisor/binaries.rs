//! Which binary a new generation gets. One that has been rolled back is not taken again: certbot's hook,
//! for one, would deploy it.

use super::{Action, Supervisor};
use crate::identity::Stamp;

impl Supervisor {
    /// A generation has been given its binary.
    pub fn note_binary(&mut self, number: u64, binary: Stamp) {
        if let Some(generation) = self.generations.get_mut(&number) {
            generation.binary = Some(binary);
        }
    }

    /// Whether a reload or an upgrade keeps the running binary, given the one on disk.
    pub fn is_rejected_binary(&self, on_disk: Option<Stamp>) -> bool {
        on_disk.is_some_and(|binary| self.rejected.contains(&binary))
            && self.generations[&self.current].binary != on_disk
    }

    pub(super) fn reject_binary(&mut self, number: u64) {
        self.rejected
            .extend(self.generations.get(&number).and_then(|generation| generation.binary));
        self.actions.push(Action::LookAtDisk);
    }

    /// Whoever puts a binary in place anew means it.
    pub(super) fn on_disk(&mut self, on_disk: Option<Stamp>) {
        self.rejected.retain(|&binary| Some(binary) == on_disk);
        self.rejected.truncate(1);
    }
}
