//! What an operator can ask for around a reload, and when that is refused.

use super::generation::Template;
use super::{Action, Event, Goal, Notice, ReloadKind, Supervisor};

impl Supervisor {
    /// Why `ctl` may not have this event now. Sent all the same, as by a signal, it waits or does nothing.
    pub fn objection(&self, event: &Event) -> Option<&'static str> {
        let is_canary = self.reload.as_ref().is_some_and(|reload| reload.kind.is_canary());
        let is_under_way = self.reload.is_some() || self.rollback.is_some();
        match event {
            Event::Stop(_) => None,
            _ if self.is_stopping() => Some("the server is stopping"),
            Event::Reload(_) if is_canary => Some(CANARY_IS_IN_THE_WAY),
            Event::Upgrade if self.has_canary() => Some(CANARY_IS_IN_THE_WAY),
            Event::Promote if !is_canary => {
                Some("there is no canary (start one with ctl reload --canary)")
            }
            Event::Rollback if !is_under_way && self.previous.is_none() => Some(
                "there is no generation to go back to: there has been no reload since the start or the last rollback",
            ),
            _ => None,
        }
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
        let is_free = self.goal == Goal::Serve && self.rollback.is_none() && !has_hook;
        self.requested.pop_front_if(|_| is_free).map(|kind| self.begin_reload(kind)).is_some()
    }

    pub(super) fn on_rollback_request(&mut self) {
        match (&self.reload, &self.rollback, self.previous) {
            (Some(reload), ..) if reload.kind == ReloadKind::Return => {}
            (Some(reload), ..) => {
                self.reject_binary(reload.to);
                self.roll_back("an operator has asked for that".to_owned());
            }
            (None, Some(rollback), _) => self.reject_binary(rollback.generation),
            (None, None, Some(previous)) if self.goal == Goal::Serve => {
                self.reject_binary(self.current);
                self.begin_reload(ReloadKind::Return);
                self.actions.push(Action::Revive { previous });
            }
            (None, None, _) => {}
        }
    }
}

/// Why `ctl` is refused whatever would have to wait for a person.
pub const CANARY_IS_IN_THE_WAY: &str =
    "a canary is under way (end it first, with ctl promote or ctl rollback)";
