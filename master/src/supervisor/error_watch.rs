//! Looking at the responses during a reload, and acting on the [judge](super::judge)'s verdict.

use std::time::Duration;

use tine_shared::Moment;

use super::judge::{Case, Responses, Verdict};
use super::{Action, Supervisor};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// How much longer a stage lasts while its generation is suspect.
const SUSPICION_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct ErrorWatch {
    pub case: Case,
    asked_at: Moment,
    looked_at: Moment,
    /// By how much the last verdict lengthens a stage.
    extension: Duration,
}

impl ErrorWatch {
    pub fn next_look(&self) -> Moment {
        self.asked_at + LOOK_INTERVAL
    }

    /// Whether a stage that was to last `until` may end.
    pub fn clears(&self, until: Moment) -> bool {
        self.looked_at >= until + self.extension
    }
}

impl Supervisor {
    /// For a reload whose first workers serve.
    pub(super) fn begin_error_watch(
        &mut self,
        old: u64,
        new: u64,
        began: Moment,
    ) -> Option<ErrorWatch> {
        let limit = self.generations[&new].plan.max_error_rate? / 100.0;
        let case = Case { old, new, limit, began, serving_since: self.now, rolling_since: None };
        self.actions.push(Action::ReadResponses);
        Some(ErrorWatch {
            case,
            asked_at: self.now,
            looked_at: Moment::default(),
            extension: Duration::ZERO,
        })
    }

    /// Looks now and then, and when a stage is to end.
    pub(super) fn schedule_look(&mut self) {
        let Some(reload) = &mut self.reload else { return };
        let end = reload.end_of_judged_stage();
        let Some(error_watch) = &mut reload.error_watch else { return };
        let due = end
            .filter(|&end| end > error_watch.asked_at)
            .into_iter()
            .fold(error_watch.next_look(), Moment::min);
        if due <= self.now {
            error_watch.asked_at = self.now;
            self.actions.push(Action::ReadResponses);
        }
    }

    pub(super) fn on_responses(&mut self, answered: Vec<(u64, Responses)>) {
        let error_watch = self.reload.as_mut().and_then(|reload| {
            reload.first_look.get_or_insert(self.now);
            reload.error_watch.as_mut()
        });
        for (generation, responses) in answered {
            self.judge.record(generation, responses, self.now);
        }
        let Some(error_watch) = error_watch else { return };
        if error_watch.looked_at == Moment::default() {
            // What this first look has found came before.
            error_watch.case.serving_since = self.now;
        }
        error_watch.looked_at = self.now;
        error_watch.extension = match self.judge.verdict(error_watch.case, self.now) {
            Verdict::Fine => Duration::ZERO,
            Verdict::Early => 3 * LOOK_INTERVAL,
            Verdict::Suspect => SUSPICION_PATIENCE,
            Verdict::Failing(cause) => return self.roll_back(cause),
        };
    }
}
