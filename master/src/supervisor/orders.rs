//! What an operator can ask for around a reload, and when that is refused.

use super::exclusive::NO_CANARY;
use super::generation::Template;
use super::{Action, Event, Goal, Notice, ReloadKind, Scale, Supervisor};

/// Workers that have given so many responses beside a canary have been busy.
const BUSY: u64 = 10;

impl Supervisor {
    /// Why `ctl` may not have this event now. Sent all the same, as by a signal, it waits or does nothing.
    pub fn objection(&self, event: &Event) -> Option<&'static str> {
        let is_canary = self.reload.as_ref().is_some_and(|reload| reload.kind.is_canary());
        let is_under_way = self.reload.is_some() || self.rollback.is_some();
        match event {
            Event::Stop(_) => None,
            _ if self.is_stopping() => Some("the server is stopping"),
            _ if self.giving_way().is_some() => Some("a restart is under way"),
            Event::Upgrade(kind) if self.upgrade.is_some_and(|(other, _)| other != *kind) => {
                Some("the master is trying another binary already")
            }
            Event::Reload(kind) if kind.is_canary() && self.plan().exclusive => Some(NO_CANARY),
            Event::Scale(Scale::To(2..)) if self.plan().exclusive => {
                Some("the setting exclusive lets only one process run the application")
            }
            Event::Reload(_) if is_canary => Some(CANARY_IS_IN_THE_WAY),
            Event::Upgrade(_) if self.has_canary() => Some(CANARY_IS_IN_THE_WAY),
            Event::Promote { .. } if !is_canary => {
                Some("there is no canary (start one with ctl reload --canary)")
            }
            Event::Promote { is_forced: false } if self.is_canary_untried() => Some(
                "the canary has answered nothing while the old workers were busy, so nothing speaks for it (wait, or use ctl promote --force)",
            ),
            Event::Rollback if !is_under_way && self.previous.is_none() => Some(
                "there is no generation to go back to: no reload has been confirmed since the start or the last rollback",
            ),
            _ => None,
        }
    }

    fn is_canary_untried(&self) -> bool {
        let Some(reload) = self.reload.as_ref().filter(|reload| !reload.kind.is_forced()) else {
            return false;
        };
        let [old, new] = [reload.from, reload.to].map(|number| &self.generations[&number].answers);
        new.total.all.total == 0
            && reload.serving_since.is_some_and(|since| old.begun_after(since).total >= BUSY)
    }

    pub(super) fn on_reload_request(&mut self, kind: ReloadKind) {
        if !self.requested.contains(&kind) {
            self.requested.push_back(kind);
            if self.has_canary() {
                self.announce(Notice::ReloadPutOff);
            }
        }
        // Whoever has asked is told at once what is in the way.
        self.remind_at = None;
    }

    pub(super) fn begin_requested_reload(&mut self) -> bool {
        // Or two migrations would run at once.
        let has_hook = self
            .generations
            .values()
            .any(|generation| matches!(generation.template, Template::StoppingHook { .. }));
        let is_free = self.goal == Goal::Serve
            && self.rollback.is_none()
            && self.giving_way().is_none()
            && !has_hook;
        self.requested.pop_front_if(|_| is_free).map(|kind| self.begin_reload(kind)).is_some()
    }

    pub(super) fn on_rollback_request(&mut self) {
        match (&self.reload, &self.rollback, self.previous) {
            (Some(reload), ..) if reload.kind == ReloadKind::Return => {}
            (Some(_), ..) => self.roll_back("an operator has asked for that".to_owned()),
            (None, None, Some(_)) if self.goal == Goal::Serve => self.return_to_previous(),
            (None, ..) => {}
        }
    }

    /// Goes back from a release that has been confirmed.
    pub(super) fn return_to_previous(&mut self) {
        let Some(previous) = self.previous else { return };
        self.reject_binary(self.current);
        self.begin_reload(ReloadKind::Return);
        self.actions.push(Action::Revive { previous });
    }
}

/// Why `ctl` is refused whatever would have to wait for a person.
pub const CANARY_IS_IN_THE_WAY: &str =
    "a canary is under way (end it first, with ctl promote or ctl rollback)";
