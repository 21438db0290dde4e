//! Which binary a new generation gets. One that has failed or been rolled back is not taken again: certbot's
//! hook, for one, would deploy it, or fail to load its certificate.

use super::{Action, Supervisor};
use crate::identity::{Identity, Placement};

impl Supervisor {
    /// A generation has been given its binary.
    pub fn note_binary(&mut self, number: u64, binary: Placement) {
        self.generations.entry(number).and_modify(|generation| generation.binary = Some(binary));
    }

    /// It fails for something else than its binary, such as its settings.
    pub fn excuse_binary(&mut self, number: u64) {
        if let Some(generation) =
            self.generations.get_mut(&number).filter(|_| number != self.current)
        {
            generation.binary = None;
        }
    }

    /// Its binary has been hashed, and its settings read.
    pub fn note_identity(&mut self, number: u64, identity: Identity) {
        self.generations
            .entry(number)
            .and_modify(|generation| generation.identity = Some(identity));
    }

    /// Whether a reload or an upgrade keeps the running binary, given the one on disk.
    pub fn is_rejected_binary(&self, on_disk: Option<Placement>) -> bool {
        on_disk.is_some_and(|binary| self.rejected.contains(&binary))
            && self.generations[&self.current].binary != on_disk
    }

    /// A restart into the binary on disk has failed.
    pub fn note_failed_restart(&mut self, on_disk: Option<Placement>) {
        self.rejected.extend(on_disk);
    }

    pub(super) fn reject_binary(&mut self, number: u64) {
        self.rejected
            .extend(self.generations.get(&number).and_then(|generation| generation.binary));
        self.actions.push(Action::LookAtDisk);
    }

    /// Whoever puts a binary in place anew means it.
    pub(super) fn on_disk(&mut self, on_disk: Option<Placement>) {
        self.rejected.retain(|&binary| Some(binary) == on_disk);
        self.rejected.truncate(1);
    }

    /// Whether two generations have the same binary, directory and settings.
    pub(super) fn is_same_release(&self, first: u64, second: u64) -> bool {
        let [first, second] = [first, second].map(|number| self.generations[&number].identity);
        first.is_some() && first == second
    }
}
