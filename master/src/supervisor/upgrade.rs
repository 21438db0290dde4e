//! `ctl upgrade` and `ctl restart`: when the master may execute another binary, and when that is refused.
//!
//! An exec cannot be undone. So the very file first reads what it would be given, as a child, and has to say yes.

use tine_shared::Moment;

use super::generation::{Generation, Template};
use super::{Action, CANARY_IS_IN_THE_WAY, Notice, Purpose, ServerState, Supervisor};
use crate::identity::Placement;

/// What becomes of the workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpgradeKind {
    /// They serve on under the new master.
    Upgrade,
    /// They park their connections, and the new master starts its own.
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Upgrade {
    Wanted,
    Trying {
        until: Moment,
    },
    /// It is executed once the master is at rest again.
    Approved(Placement),
}

impl Supervisor {
    /// Whether the shell should say when it is at rest.
    pub fn is_upgrading(&self) -> bool {
        self.upgrade.is_some() || self.giving_way() == Some(Purpose::Restart)
    }

    /// Whether nothing is under way but retirements, so that a snapshot can hold all there is.
    fn is_at_rest(&self) -> bool {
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

    /// A trial under way may be of a binary that has been replaced since.
    pub(super) fn on_upgrade_request(&mut self, kind: UpgradeKind) {
        self.upgrade = Some((kind, Upgrade::Wanted));
        self.actions.push(Action::EndTrial);
    }

    pub(super) fn on_upgrade_tried(&mut self, binary: Placement) {
        if let Some((_, step @ Upgrade::Trying { .. })) = &mut self.upgrade {
            *step = Upgrade::Approved(binary);
        }
        self.actions.push(Action::EndTrial);
    }

    pub(super) fn on_shell_at_rest(&mut self) {
        match self.upgrade.filter(|_| self.is_at_rest()) {
            Some((kind, Upgrade::Wanted)) => {
                let until = self.now + self.plan().start_timeout;
                self.upgrade = Some((kind, Upgrade::Trying { until }));
                self.actions.push(Action::TryUpgrade(kind));
            }
            Some((UpgradeKind::Restart, Upgrade::Approved(_))) => {
                self.upgrade = None;
                self.error_watch = None;
                self.announce(Notice::Restarting);
                self.begin_parking(Purpose::Restart);
            }
            Some((_, Upgrade::Approved(binary))) if self.is_rejected_binary(Some(binary)) => {
                self.refuse_upgrade("the new binary has been rolled back meanwhile".to_owned());
            }
            Some((_, Upgrade::Approved(_))) => self.actions.push(Action::ExecuteUpgrade),
            Some((_, Upgrade::Trying { .. })) | None => {}
        }
    }

    pub(super) fn enforce_trial_deadline(&mut self) {
        if matches!(self.upgrade, Some((_, Upgrade::Trying { until })) if until <= self.now) {
            self.refuse_upgrade(
                "the new binary did not answer its trial in time (see --start-timeout)".to_owned(),
            );
        }
    }

    pub(super) fn refuse_upgrade(&mut self, cause: String) {
        if let Some((kind, _)) = self.upgrade.take() {
            self.actions.extend([
                Action::EndTrial,
                Action::Announce(Notice::UpgradeRefused { kind, cause }),
            ]);
        }
    }
}

/// Why an upgrade that waits has to be given up at this notice, if it has.
pub(super) fn obstacle(notice: &Notice) -> Option<String> {
    match notice {
        Notice::CanaryServes { .. } => Some(CANARY_IS_IN_THE_WAY.to_owned()),
        // Nothing could roll the master back from a binary that has just failed, or it would never come to rest.
        Notice::ReloadFailed { .. } | Notice::BackingOff { .. } => Some(notice.to_string()),
        Notice::LameDuck { .. } | Notice::Draining { .. } | Notice::Leaving { .. } => {
            Some("the server is stopping".to_owned())
        }
        _ => None,
    }
}
