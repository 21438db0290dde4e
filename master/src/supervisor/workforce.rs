//! Keeping the wanted workers: start a replacement, wait until it is ready, retire what it replaces.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use tine_shared::message::Command;
use tine_shared::scoreboard::ROWS;

use super::worker::{State, Worker};
use super::{Action, Goal, Notice, ReloadKind, Supervisor, WorkerId, WorkerName};

/// While this many times N workers are on their way out, only a rollback replaces another.
const RETIRING_FACTOR: usize = 4;
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

impl Supervisor {
    pub(super) fn keep_workforce(&mut self) {
        self.retire_surplus();
        self.retire_surplus_canaries();
        self.fill_vacancies();
        if let Some(candidate) = self.candidate().filter(|_| self.has_room_to_retire()) {
            self.spawn(candidate, self.missing_on_probation(candidate));
        }
    }

    fn missing_on_probation(&self, candidate: u64) -> usize {
        let present = self.count(|worker| {
            worker.name.generation == candidate && worker.is_active() && !self.is_spent(worker)
        });
        self.generations[&candidate].surge().saturating_sub(present)
    }

    fn missing(&self) -> usize {
        self.wanted().saturating_sub(self.count(|worker| self.is_wanted(worker)))
    }

    /// Why a reload or a recycling makes no progress, if retiring workers are the reason.
    pub fn hold_up(&self) -> Option<Notice> {
        if self.goal != Goal::Serve || self.has_room_to_retire() || self.has_rejected() {
            return None;
        }
        let is_waiting = match self.candidate() {
            Some(candidate) => self.missing_on_probation(candidate) > 0,
            None => {
                self.missing() > 0 && self.count(|worker| self.is_staff(worker)) >= self.wanted()
            }
        };
        let leaving = self.workers.values().filter(|worker| !worker.is_active());
        let first_gone =
            leaving.clone().map(|worker| worker.deadline().unwrap_or(self.now)).min()?;
        is_waiting
            .then(|| Notice::HeldUp { retiring: leaving.count(), at_most: first_gone - self.now })
    }

    pub(super) fn report_hold_up(&mut self) {
        match self.hold_up() {
            None => self.remind_at = None,
            Some(notice) if self.remind_at.is_none_or(|remind_at| remind_at <= self.now) => {
                self.remind_at = Some(self.now + REMINDER_INTERVAL);
                self.announce(notice);
                self.hurry_oldest();
            }
            Some(_) => {}
        }
    }

    /// Streams that cannot move would keep their workers until `retire-timeout`. Those of one
    /// generation's worth make way, the oldest first. Requests are never cut for this.
    fn hurry_oldest(&mut self) {
        let mut leaving = self
            .select(|worker| matches!(worker.state, State::Leaving { .. }) && !worker.is_hurried);
        leaving.sort_by_key(|id| (self.workers[id].name.generation, self.workers[id].deadline()));
        for id in leaving.into_iter().take(self.wanted()) {
            self.workers.entry(id).and_modify(|worker| worker.is_hurried = true);
            self.actions.push(Action::Tell(id, Command::EndStreams));
        }
    }

    fn has_rejected(&self) -> bool {
        self.workers.values().any(|worker| self.is_rejected(worker))
    }

    /// Whether a worker counts toward N. One on probation serves beside the others, and does not.
    pub(super) fn is_staff(&self, worker: &Worker) -> bool {
        worker.is_active() && Some(worker.name.generation) != self.candidate()
    }

    /// Whether a worker is one of the N that are wanted.
    pub(super) fn is_wanted(&self, worker: &Worker) -> bool {
        worker.is_active() && worker.name.generation == self.current && !self.is_spent(worker)
    }

    /// Recycling waits for a reload to end, but not for a person to end a canary.
    fn is_spent(&self, worker: &Worker) -> bool {
        worker.wants_successor() && (self.reload.is_none() || self.has_canary())
    }

    fn has_room_to_retire(&self) -> bool {
        self.reload.as_ref().is_some_and(|reload| reload.kind == ReloadKind::Return)
            || self.count(|worker| !worker.is_active()) < RETIRING_FACTOR * self.wanted()
    }

    fn retire_surplus(&mut self) {
        let mut leaving = self.select(|worker| {
            worker.is_starting() && self.is_staff(worker) && !self.is_wanted(worker)
        });

        let too_many = self.count(|worker| self.is_wanted(worker)).saturating_sub(self.wanted());
        let starting = self.select(|worker| worker.is_starting() && self.is_wanted(worker));
        leaving.extend(starting.into_iter().rev().take(too_many));

        let mut serving = self.select(|worker| worker.is_serving() && self.is_staff(worker));
        serving.sort_by_key(|id| {
            let worker = &self.workers[id];
            (
                worker.name.generation == self.current,
                !worker.wants_successor(),
                Reverse(worker.name.index),
            )
        });
        serving.truncate(serving.len().saturating_sub(self.wanted()));
        leaving.extend(serving);

        self.retire(leaving);
    }

    fn retire_surplus_canaries(&mut self) {
        let Some(canary) = self.candidate().filter(|_| self.has_canary()) else { return };
        let mut serving = self.select(|worker| worker.serves_in(canary));
        serving.sort_by_key(|id| !self.workers[id].wants_successor());
        serving.truncate(serving.len().saturating_sub(self.generations[&canary].surge()));
        self.retire(serving);
    }

    fn retire(&mut self, workers: Vec<WorkerId>) {
        for id in workers {
            self.announce(Notice::WorkerRetiring(self.workers[&id].name));
            self.dismiss(id, Command::Retire, self.plan().retire_timeout);
        }
    }

    fn fill_vacancies(&mut self) {
        let may_replace = self.goal == Goal::Serve
            && (self.candidate().is_none() || self.has_canary())
            && self.has_room_to_retire();
        let surge = if may_replace || self.has_rejected() {
            self.generations[&self.current].surge()
        } else {
            0
        };
        let room =
            (self.wanted() + surge).saturating_sub(self.count(|worker| self.is_staff(worker)));
        self.spawn(self.current, self.missing().min(room));
    }

    fn spawn(&mut self, number: u64, count: usize) {
        let generation = &self.generations[&number];
        if count == 0
            || !generation.can_spawn(self.now)
            || self.is_emptying()
            || self.has_rival(number)
        {
            return;
        }
        // A successor takes the index of the worker that it replaces.
        let keeps_index = |worker: &&Worker| {
            worker.name.generation == number && worker.is_active() && !worker.wants_successor()
        };
        let taken: BTreeSet<_> =
            self.workers.values().filter(keeps_index).map(|worker| worker.name.index).collect();
        let indexes = (0..).filter(|index| !taken.contains(index));
        let is_smoke_tested =
            self.reload.as_ref().is_some_and(|reload| reload.tests_workers_of(number));
        for index in indexes.take(count) {
            let loops = generation.plan.loops.max(1);
            let Some(id) = self.free_rows(loops) else { return };
            let name = WorkerName { pid: None, generation: number, index };
            let deadline = self.now + generation.plan.start_timeout;
            self.workers.insert(id, Worker::new(name, loops, generation.strikes, deadline));
            self.actions.push(Action::Spawn {
                id,
                loops,
                generation: number,
                index,
                is_smoke_tested,
            });
        }
    }

    /// The first of so many rows that are next to each other.
    fn free_rows(&self, count: usize) -> Option<WorkerId> {
        let mut first = 0_usize;
        for (id, worker) in &self.workers {
            if first.saturating_add(count) <= id.0 {
                break;
            }
            first = id.0 + worker.loops;
        }
        (first.saturating_add(count) <= ROWS).then_some(WorkerId(first))
    }
}
