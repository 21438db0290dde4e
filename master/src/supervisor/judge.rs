//! Whether a new generation fails where the old one does not.
//!
//! A false alarm is a fault too. So each rule here first asks what else would explain the errors:
//!
//! | explanation | it shows as |
//! |---|---|
//! | Errors are quicker than successes | Few errors among the requests that have begun |
//! | An outage | Errors in the old generation too, or good responses from the new one before it |
//! | A client that provokes errors | No more of them in the whole server than before, or few connections with any |

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::answers::{Answers, Share};

/// What counts as just before.
const RECENT: Duration = Duration::from_secs(10);
/// The old generation's responses say nothing of a time that is so much later.
const STALE: Duration = Duration::from_secs(600);
/// A load that has not shown in the old generation's responses for this long has paused.
const LOAD_GAP: Duration = Duration::from_millis(500);
/// No generation is rolled back for fewer errors, nor waited for with fewer than the second number.
const LEAST_ERRORS: u64 = 12;
const SUSPECT_ERRORS: u64 = 3;
/// So many responses are enough to tell.
const ENOUGH: u64 = 20;
/// The old generation must have given so many, to be compared with.
const LEAST_KNOWN: u64 = 3;
/// The [distance](Share::distance_to) that equal generations reach about once in ten million looks, and the one that
/// they reach once in two thousand.
const CERTAIN: f64 = 27.0;
const LIKELY: f64 = 12.0;

/// A reload, as far as it is judged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Case {
    pub old: u64,
    pub new: u64,
    /// `max-error-rate`, from 0 to 1.
    pub limit: f64,
    /// When the reload began, and the first look after its first workers served.
    pub began: Moment,
    pub serving_since: Moment,
    pub usual: Usual,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    SideBySide,
    /// The same, and a few sessions have been sent ahead.
    Probing,
    /// The new generation takes over.
    Rolling,
    /// The command has returned, so only a plain case is acted on.
    Confirmed,
}

/// The errors that the server had anyway, before the new generation served.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Usual {
    /// With room for what chance may have hidden.
    fraction: f64,
    /// The most between two looks.
    burst: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// It has answered enough, and no worse than the old one.
    Good,
    /// Nothing speaks against it so far.
    Unproven,
    /// There is load, but the old generation has yet to show how it does under it.
    Early,
    /// It looks bad, but that may not be its fault, or there are too few responses to tell.
    Suspect,
    /// The same, though there are enough. With both generations' figures.
    Doubtful(String),
    Failing(String),
}

impl Usual {
    pub fn of(old: &Answers, now: Moment) -> Self {
        let mut share = Share::default();
        let looks = old.looks().take_while(|&(at, found)| {
            let is_wanted = now - at < RECENT || share.total < 100;
            share = if is_wanted { share + found } else { share };
            is_wanted
        });
        let (burst, errors) =
            (looks.map(|(_, found)| found.errors).max().unwrap_or(0), share.errors as f64);
        Self { fraction: (errors + 3.0 * errors.sqrt()) / share.total.max(1) as f64, burst }
    }
}

pub(super) struct Judge<'a> {
    pub case: Case,
    pub old: &'a Answers,
    pub new: &'a Answers,
}

impl Judge<'_> {
    pub fn verdict(&self) -> Verdict {
        if let Some(cause) = self.kills_sessions() {
            return Verdict::Failing(cause);
        }
        let Case { began, stage, .. } = self.case;
        let fresh = self.old.begun_after(began);
        let load = self
            .old
            .looks()
            .take_while(|&(at, _)| at + LOAD_GAP > began)
            .map(|(_, found)| found.total);
        match stage {
            Stage::SideBySide if fresh.total < 5 && load.sum::<u64>() >= ENOUGH => Verdict::Early,
            Stage::SideBySide | Stage::Probing => self.side_by_side(),
            Stage::Rolling | Stage::Confirmed => self.after_roll(),
        }
    }

    fn kills_sessions(&self) -> Option<String> {
        let Share { errors, total } = self.new.total.arrivals;
        let is_deadly = match self.case.stage {
            // Each route has only a few, and the rest would follow them.
            Stage::Probing if errors >= total.clamp(1, 2) => true,
            _ => {
                errors >= LEAST_ERRORS
                    && self.new.total.arrivals.exceeds(self.old.total.arrivals, self.case.limit)
            }
        };
        is_deadly.then(|| {
            format!(
                "{errors} of the {total} sessions that moved to gen {} panicked or could not be restored (see its log, or use ctl reload --force)",
                self.case.new
            )
        })
    }

    fn side_by_side(&self) -> Verdict {
        let Case { limit, usual, serving_since, .. } = self.case;
        let since = serving_since.max(self.old.horizon).max(self.new.horizon);
        let (old, new) = (self.old.begun_after(since), self.new.begun_after(since));
        let server = old + new;
        let unusual =
            server.errors as f64 - usual.fraction * server.total as f64 - usual.burst as f64;
        let first = self.new.first_after(since);
        let is_on_most_connections =
            first.total == 0 || first.exceeds(self.old.first_after(since), limit);
        if new.errors < SUSPECT_ERRORS || !new.exceeds(old, limit) || !is_on_most_connections {
            Verdict::Unproven
        } else if new.errors >= LEAST_ERRORS
            && new.distance_to(old) >= CERTAIN
            && unusual > limit * new.total as f64
        {
            Verdict::Failing(self.describe(new, old))
        } else {
            Verdict::Suspect
        }
    }

    fn after_roll(&self) -> Verdict {
        let Case { limit, began, .. } = self.case;
        let new = self.new.total.all;
        let begun = new + Share { errors: 0, total: self.new.total.pending };
        // A client's bursts show in the longest of these, and an outage that has just begun in the shortest.
        let recent = self.old.looks().take_while(|&(at, _)| at + RECENT > began);
        let recent = recent.fold(Share::default(), |sum, (_, found)| sum + found);
        let before =
            [self.old.latest(10), self.old.begun_after(began), recent, self.old.latest(100)];
        let exceeds_before = |share: Share| before.iter().all(|&old| share.exceeds(old, limit));
        if !exceeds_before(new) {
            return if new.total >= ENOUGH { Verdict::Good } else { Verdict::Unproven };
        }
        let cause = || self.describe(begun, self.old.latest(100));
        if new.errors < SUSPECT_ERRORS {
            Verdict::Unproven
        } else if new.errors < LEAST_ERRORS || !exceeds_before(begun) {
            Verdict::Suspect
        } else if !self.has_failed_from_the_start(exceeds_before) || !self.was_old_well() {
            if new.errors >= ENOUGH { Verdict::Doubtful(cause()) } else { Verdict::Suspect }
        } else if self.is_beyond_chance(begun) {
            Verdict::Failing(cause())
        } else {
            Verdict::Suspect
        }
    }

    /// Otherwise something else has changed since it began.
    fn has_failed_from_the_start(&self, is_bad: impl Fn(Share) -> bool) -> bool {
        let has_successes = |share: Share| share.fraction() < 0.9;
        let [first_few, first_ten, first_hundred] =
            [3, 10, 100].map(|count| self.new.earliest(count));
        match self.case.stage {
            Stage::Confirmed => !has_successes(first_ten) && !has_successes(self.new.total.all),
            _ => {
                is_bad(first_few)
                    && is_bad(first_ten)
                    && (!has_successes(first_hundred)
                        || has_successes(self.new.latest(LEAST_ERRORS)))
            }
        }
    }

    /// Whether the old generation is known to have been as well as ever, to its end.
    fn was_old_well(&self) -> bool {
        let (known, mut last) = (self.old.latest(u64::MAX), Share::default());
        let is_fresh = self.old.looks().next().is_some_and(|(at, _)| at + STALE > self.case.began);
        for (_, found) in self.old.looks() {
            if last.total >= 10 {
                break;
            }
            last = last + found;
            let earlier = Share {
                errors: known.errors.saturating_sub(last.errors),
                total: known.total - last.total,
            };
            let is_news = earlier.errors == 0 || last.distance_to(earlier) >= LIKELY;
            if last.fraction() >= 1.0 / 3.0 && last.exceeds(earlier, 0.0) && is_news {
                return false;
            }
        }
        is_fresh && known.total >= LEAST_KNOWN
    }

    /// Connections move in no fair order, so the first to arrive may be those of a client that provokes errors.
    fn is_beyond_chance(&self, begun: Share) -> bool {
        let Case { limit, usual, serving_since, .. } = self.case;
        let (old, server) = (self.old.latest(100), self.old.begun_after(serving_since) + begun);
        let unusual = server.errors as f64 - usual.fraction * server.total as f64;
        let is_plain = old.errors == 0 && self.new.total.all.errors >= self.new.total.all.total;
        unusual - usual.burst as f64 > limit * begun.total as f64
            && (is_plain || begun.distance_to(old) >= CERTAIN)
    }

    fn describe(&self, new: Share, old: Share) -> String {
        format!(
            "gen {} has errors in {new} of its requests, and gen {} in {old} (see --max-error-rate, or use ctl reload --force)",
            self.case.new, self.case.old
        )
    }
}
