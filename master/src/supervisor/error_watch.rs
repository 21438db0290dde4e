//! Looking at a new generation's responses, and acting on the [judge](super::judge)'s verdict.
//!
//! The watch begins with probation. If the reload is confirmed before there has been enough to tell, it goes on.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::answers::Responses;
use super::judge::{Case, Judge, Stage, Usual, Verdict};
use super::{Action, Goal, Notice, Supervisor};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The same once the reload is confirmed, and for how long.
const LATE_LOOK_INTERVAL: Duration = Duration::from_millis(500);
const LATE_LIMIT: Duration = Duration::from_secs(600);
/// How much longer a stage lasts while its generation is suspect.
const SUSPICION_PATIENCE: Duration = Duration::from_secs(5);

/// What is known of whether a release is good.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// It has answered too little.
    Unjudged,
    Good,
    /// It answers with errors, which may not be its fault.
    Suspect,
}

impl Standing {
    /// Its name in the status and in the metrics.
    pub fn label(self) -> &'static str {
        ["unjudged", "good", "suspect"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ErrorWatch {
    pub case: Case,
    asked_at: Moment,
    pub looked_at: Moment,
    /// By how much the last verdict lengthens a stage.
    extension: Duration,
    /// Set once the reload is confirmed.
    until: Option<Moment>,
}

impl ErrorWatch {
    pub fn next_look(&self) -> Moment {
        self.asked_at + if self.until.is_some() { LATE_LOOK_INTERVAL } else { LOOK_INTERVAL }
    }

    /// Whether a stage that was to last `until` may end.
    pub fn clears(&self, until: Moment) -> bool {
        self.looked_at >= until + self.extension
    }
}

impl Supervisor {
    /// That of the current generation. `None` if it was not to be judged.
    pub fn standing(&self) -> Option<Standing> {
        self.generations[&self.current].standing
    }

    /// For a reload whose first workers serve.
    pub(super) fn begin_error_watch(&mut self, old: u64, new: u64, began: Moment) {
        let Some(percent) = self.generations[&new].plan.max_error_rate else { return };
        let (usual, stage, serving_since) = (Usual::default(), Stage::SideBySide, self.now);
        self.error_watch = Some(ErrorWatch {
            case: Case { old, new, limit: percent / 100.0, began, serving_since, usual, stage },
            asked_at: self.now,
            looked_at: Moment::default(),
            extension: Duration::ZERO,
            until: None,
        });
        self.set_standing(new, Standing::Unjudged);
        self.actions.push(Action::ReadResponses);
    }

    pub(super) fn enter_judged_stage(&mut self, stage: Stage) {
        if let Some(watch) = &mut self.error_watch {
            watch.case.stage = stage;
        }
    }

    /// The reload is confirmed.
    pub(super) fn watch_on_if_unjudged(&mut self) {
        self.enter_judged_stage(Stage::Confirmed);
        let is_known = self.standing() == Some(Standing::Good);
        self.error_watch.take_if(|watch| {
            watch.until = Some(self.now + LATE_LIMIT);
            is_known
        });
    }

    /// Looks now and then, and when a stage is to end.
    pub(super) fn schedule_look(&mut self) {
        let Some(watch) = &mut self.error_watch else { return };
        let end = self.reload.as_ref().and_then(|reload| reload.end_of_judged_stage());
        let due = end
            .filter(|&end| end > watch.asked_at)
            .into_iter()
            .fold(watch.next_look(), Moment::min);
        if due <= self.now {
            watch.asked_at = self.now;
            self.actions.push(Action::ReadResponses);
        }
    }

    pub(super) fn on_responses(&mut self, answered: Vec<(u64, Responses)>) {
        if let Some(reload) = &mut self.reload {
            reload.first_look.get_or_insert(self.now);
        }
        for (number, generation) in &mut self.generations {
            let own = answered.iter().find(|(own, _)| own == number);
            generation
                .answers
                .record(own.map(|(_, responses)| *responses).unwrap_or_default(), self.now);
        }
        let Some(watch) = &mut self.error_watch else { return };
        let [old, new] =
            [watch.case.old, watch.case.new].map(|number| &self.generations[&number].answers);
        if watch.looked_at == Moment::default() {
            // What this first look has found came before.
            watch.case.serving_since = self.now;
            watch.case.usual = Usual::of(old, self.now);
        }
        let (verdict, generation) =
            (Judge { case: watch.case, old, new }.verdict(), watch.case.new);
        watch.looked_at = self.now;
        watch.extension = match verdict {
            Verdict::Early => 3 * LOOK_INTERVAL,
            Verdict::Suspect => SUSPICION_PATIENCE,
            Verdict::Good | Verdict::Unproven | Verdict::Doubtful(_) | Verdict::Failing(_) => {
                Duration::ZERO
            }
        };
        match (watch.until, verdict) {
            (Some(until), verdict) => self.on_late_verdict(generation, verdict, until),
            (None, Verdict::Failing(cause)) => self.roll_back(cause),
            (None, Verdict::Good) => self.set_standing(generation, Standing::Good),
            (None, _) => self.set_standing(generation, Standing::Unjudged),
        }
    }

    fn on_late_verdict(&mut self, generation: u64, verdict: Verdict, until: Moment) {
        let old = self.error_watch.as_ref().map(|watch| watch.case.old);
        // The same release would do no better.
        let has_way_back =
            self.previous == old && old.is_some_and(|old| !self.is_same_release(old, generation));
        let (standing, cause) = match verdict {
            Verdict::Failing(cause) if has_way_back && self.goal == Goal::Serve => {
                self.announce(Notice::ReleaseFailed { generation, cause });
                return self.return_to_previous();
            }
            Verdict::Failing(cause) | Verdict::Doubtful(cause) => (Standing::Suspect, Some(cause)),
            Verdict::Good => (Standing::Good, None),
            Verdict::Unproven | Verdict::Early | Verdict::Suspect if self.now < until => return,
            Verdict::Unproven | Verdict::Early => (Standing::Unjudged, None),
            Verdict::Suspect => (Standing::Suspect, None),
        };
        self.error_watch = None;
        self.set_standing(generation, standing);
        self.announce(Notice::WatchEnded { generation, standing, cause });
    }

    fn set_standing(&mut self, number: u64, standing: Standing) {
        self.generations
            .entry(number)
            .and_modify(|generation| generation.standing = Some(standing));
    }
}
