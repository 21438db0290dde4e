//! Whether a new generation answers with errors that the old one does not.
//!
//! A false alarm is a fault too, so only like is compared with like. While both generations serve,
//! they share nothing but the new connections, so it is the first responses on those. Once the roll
//! has begun, connections move in no fair order, so it is the whole server, now and just before.

use std::collections::VecDeque;
use std::fmt;
use std::iter::Sum;
use std::time::Duration;

use tine_shared::Moment;

/// Nothing older is compared.
const MEMORY: Duration = Duration::from_secs(60);
/// The samples that are kept, however often they come.
const SAMPLE_LIMIT: usize = 4096;
/// What counts as just before.
const RECENT: Duration = Duration::from_secs(10);
/// The whole server is judged over no less, so that one burst does not stand for all its traffic.
const WINDOW: Duration = Duration::from_millis(500);
/// No generation is rolled back for fewer errors, nor waited for with fewer than the second number.
const LEAST_ERRORS: u64 = 20;
const SUSPECT_ERRORS: u64 = 3;
/// With fewer of the old generation's responses during the reload, it may be failing too, unnoticed.
const LEAST_FRESH: u64 = 5;
/// The G-test's statistic that equal generations reach about once in ten million looks.
const SIGNIFICANT: f64 = 27.0;

/// So many errors among so many responses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub errors: u64,
    pub total: u64,
}

/// What a generation has answered between two looks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Responses {
    /// All but those to health checks.
    pub all: Share,
    /// Those of them that were the first on their connections.
    pub first: Share,
}

/// A reload, as far as it is judged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub old: u64,
    pub new: u64,
    /// `max-error-rate`, from 0 to 1.
    pub limit: f64,
    /// The first looks after the reload began, and after its first workers served.
    pub began: Moment,
    pub serving_since: Moment,
    pub rolling_since: Option<Moment>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Fine,
    /// There is load, but the old generation has yet to show how it does under it.
    Early,
    /// It looks bad, but there are too few responses to tell.
    Suspect,
    /// With both generations' figures.
    Failing(String),
}

#[derive(Debug)]
struct Sample {
    at: Moment,
    generation: u64,
    responses: Responses,
}

#[derive(Debug, Default)]
pub(super) struct Judge {
    samples: VecDeque<Sample>,
}

impl Judge {
    pub fn record(&mut self, generation: u64, responses: Responses, now: Moment) {
        if responses != Responses::default() {
            self.samples.push_back(Sample { at: now, generation, responses });
        }
        while self.samples.len() > SAMPLE_LIMIT
            || self.samples.front().is_some_and(|oldest| now - oldest.at > MEMORY)
        {
            self.samples.pop_front();
        }
    }

    pub fn verdict(&self, case: Case, now: Moment) -> Verdict {
        let answered_within = |before_it_began| -> u64 {
            let samples =
                self.of(case.old).take_while(|sample| sample.at + before_it_began > case.began);
            samples.map(|sample| sample.responses.all).sum::<Share>().total
        };
        let is_informed = answered_within(Duration::ZERO) >= LEAST_FRESH;
        match case.rolling_since {
            Some(_) if !is_informed => Verdict::Fine,
            None if !is_informed && answered_within(WINDOW) >= LEAST_ERRORS => Verdict::Early,
            Some(since) => self.after_roll(case, since, now),
            None => self.side_by_side(case),
        }
    }

    /// The newest comes first.
    fn of(&self, generation: u64) -> impl Iterator<Item = &Sample> + Clone {
        self.samples.iter().rev().filter(move |sample| sample.generation == generation)
    }

    fn side_by_side(&self, case: Case) -> Verdict {
        let meanwhile = |generation, pick: fn(&Responses) -> Share| -> Share {
            let samples = self.of(generation).take_while(|sample| sample.at > case.serving_since);
            samples.map(|sample| pick(&sample.responses)).sum()
        };
        let [old, new] =
            [case.old, case.new].map(|generation| meanwhile(generation, |all| all.first));
        let [all_old, all_new] =
            [case.old, case.new].map(|generation| meanwhile(generation, |all| all.all));
        // A client that alternates might fall into step with the workers' turns.
        let is_just_before = |sample: &&Sample| {
            sample.at <= case.serving_since && sample.at + RECENT > case.serving_since
        };
        let before: Share =
            self.of(case.old).filter(is_just_before).map(|sample| sample.responses.first).sum();
        if all_new.errors < SUSPECT_ERRORS
            || !all_new.exceeds(&[all_old], case.limit)
            || !new.exceeds(&[old, before], case.limit)
        {
            Verdict::Fine
        } else if all_new.errors < LEAST_ERRORS || !new.is_significant_beside(old) {
            Verdict::Suspect
        } else {
            failing(case, "the first responses on new connections", new, old)
        }
    }

    fn after_roll(&self, case: Case, since: Moment, now: Moment) -> Verdict {
        let pick = |sample: &Sample| sample.responses.all;
        let old = self.of(case.old);
        let latest = |least| {
            let add = |sum: Share, sample| {
                if sum.total < least { [sum, pick(sample)].into_iter().sum() } else { sum }
            };
            old.clone().fold(Share::default(), add)
        };
        // An outage that has just begun shows in the first, and a client's bursts in the last.
        let recent = old.clone().take_while(|sample| sample.at + RECENT > since).map(pick);
        let largest_burst = recent.clone().map(|share| share.errors).max().unwrap_or(0);
        let enough = (2 * LEAST_ERRORS).max(largest_burst.saturating_mul(3));
        let fresh: Share = old.clone().take_while(|sample| sample.at > case.began).map(pick).sum();
        let before = [latest(10), latest(100), fresh, recent.sum()];

        let (mut server, mut new) = <(Share, Share)>::default();
        for sample in self
            .samples
            .iter()
            .rev()
            .filter(|sample| [case.old, case.new].contains(&sample.generation))
        {
            if now - sample.at >= WINDOW && (sample.at <= since || server.total >= enough) {
                break;
            }
            server = [server, pick(sample)].into_iter().sum();
            if sample.generation == case.new {
                new = [new, pick(sample)].into_iter().sum();
            }
        }
        if new.errors < SUSPECT_ERRORS || !new.exceeds(&before, case.limit) {
            Verdict::Fine
        } else if new.errors < LEAST_ERRORS
            || server.total < enough
            || !server.exceeds(&before, case.limit)
            || !server.is_significant_beside(before[1])
        {
            // Once it has all the traffic, its own share is the server's.
            Verdict::Suspect
        } else {
            failing(case, "its responses", new, before[1])
        }
    }
}

fn failing(case: Case, what: &str, new: Share, old: Share) -> Verdict {
    Verdict::Failing(format!(
        "gen {} has errors in {new} of {what}, and gen {} in {old} (see --max-error-rate, or use ctl reload --force)",
        case.new, case.old
    ))
}

impl Share {
    fn fraction(self) -> f64 {
        (self.errors as f64 / self.total.max(1) as f64).min(1.0)
    }

    /// Whether it is over each of `others` by more than `limit`. With none to go by, it is not.
    fn exceeds(self, others: &[Self], limit: f64) -> bool {
        let known = others.iter().filter(|other| other.total > 0).map(|other| other.fraction());
        known.reduce(f64::max).is_some_and(|worst| self.fraction() - worst > limit)
    }

    /// The G-test, which unlike chi-squared is not fooled by a side with few responses.
    fn is_significant_beside(self, other: Self) -> bool {
        let log_likelihood = |share: Self| {
            let parts =
                [share.fraction(), 1.0 - share.fraction()].into_iter().filter(|&part| part > 0.0);
            share.total as f64 * parts.map(|part| part * part.ln()).sum::<f64>()
        };
        let together = log_likelihood([self, other].into_iter().sum());
        2.0 * (log_likelihood(self) + log_likelihood(other) - together) >= SIGNIFICANT
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), |sum, share| Self {
            errors: sum.errors.saturating_add(share.errors),
            total: sum.total.saturating_add(share.total),
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} ({:.0}%)", self.errors, self.total, 100.0 * self.fraction())
    }
}
