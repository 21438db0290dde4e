//! `exclusive`: no process runs the application beside one that it replaces. A reload, a rollback and a recycling
//! all go through [parking](super::parking).

use super::generation::Template;
use super::judge::Stage;
use super::reload::{Reload, ReloadStep};
use super::{Action, Goal, Notice, ReloadKind, Supervisor};

pub(super) const NO_CANARY: &str =
    "a canary serves beside the old worker, which the setting exclusive forbids";

impl Supervisor {
    /// It is enough that one side has the setting, so that a reload can turn it on or off.
    pub(super) fn is_exclusive(&self) -> bool {
        self.generations.iter().any(|(&number, generation)| {
            generation.plan.exclusive
                && (number == self.current
                    || generation.template != Template::Absent
                    || self.reload.as_ref().is_some_and(|reload| reload.from == number)
                    || self.workers.values().any(|worker| worker.name.generation == number))
        })
    }

    /// A reload's generation, while its template waits for the others to be gone.
    pub(super) fn waiting_generation(&self) -> Option<u64> {
        self.candidate().filter(|to| self.generations[to].template == Template::Waiting)
    }

    /// Whether workers serve that have to be gone before their successor can start.
    pub(super) fn must_make_way(&self) -> bool {
        let has_successor = self.generations[&self.current].can_spawn(self.now);
        let is_in_the_way = |worker: &super::Worker| {
            worker.is_serving()
                && !self.is_wanted(worker)
                && (worker.name.generation != self.current || has_successor)
        };
        self.goal == Goal::Serve
            && self.is_exclusive()
            && (self.waiting_generation().is_some() || self.count(is_in_the_way) > 0)
    }

    /// Whether a process is alive beside which this generation may start none.
    pub(super) fn has_rival(&self, number: u64) -> bool {
        let mut others = self.generations.iter().filter(|(other, _)| **other != number);
        let is_running = |template| !matches!(template, Template::Absent | Template::Waiting);
        self.is_exclusive()
            && (self.count(|worker| !self.is_wanted(worker) || worker.name.generation != number)
                > 0
                || others.any(|(_, generation)| is_running(generation.template)))
    }

    pub(super) fn let_waiting_generation_in(&mut self) {
        let Some(to) = self.waiting_generation() else { return };
        self.generations
            .entry(to)
            .and_modify(|own| own.template = Template::Starting { since: self.now });
        self.make_current(to);
        self.actions.push(Action::LetProceed(to));
        if let Some(reload) = &mut self.reload {
            reload.step = ReloadStep::Alone;
        }
    }

    pub(super) fn tries_exclusive_reload(&self) -> bool {
        matches!(self.reload, Some(Reload { step: ReloadStep::Alone, kind, .. }) if kind != ReloadKind::Return)
    }

    /// The new worker has the connections. From here on it is a reload like any other.
    pub(super) fn roll_exclusive_reload(&mut self) {
        let Some(reload) = self.reload.as_mut().filter(|own| matches!(own.step, ReloadStep::Alone))
        else {
            return;
        };
        reload.step = ReloadStep::Rolling;
        let Reload { from, to, kind, first_look, .. } = *reload;
        if !kind.is_forced() && kind != ReloadKind::Return {
            self.begin_error_watch(from, to, first_look.unwrap_or(self.now));
            self.enter_judged_stage(Stage::Rolling);
        }
        self.announce(Notice::Unparking { generation: to });
    }
}
