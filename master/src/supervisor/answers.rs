//! What a generation has answered, as far as a [judge](super::judge) needs to remember it.
//!
//! Errors are often quicker than successes, or slower. So requests are remembered by when they began, not by when they
//! ended, and one that has no response yet counts as a success.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

/// The looks that are kept. One that found nothing takes no place, so a quiet server remembers longer.
const LOOK_LIMIT: usize = 256;

/// So many errors among so many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub errors: u64,
    pub total: u64,
}

/// What a generation has done between two looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Responses {
    /// All but those to health checks.
    pub all: Share,
    /// Those of them that were the first on their connections.
    pub first: Share,
    /// The sessions that have come from other workers.
    pub arrivals: Share,
    /// How long the errors have taken, together.
    pub error_time: Duration,
    /// The requests that have begun, and have no response yet.
    pub pending: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Answers {
    /// Everything since its start, and what is pending now.
    pub total: Responses,
    /// The oldest comes first.
    looks: VecDeque<Look>,
    looked_at: Moment,
    /// Nothing is remembered of this time or earlier.
    pub horizon: Moment,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Look {
    /// The time of the look before, and its own.
    since: Moment,
    at: Moment,
    /// The requests that began in between.
    begun: Share,
    /// The first responses on their connections that were given in between.
    first: Share,
}

impl Answers {
    pub fn record(&mut self, responses: Responses, now: Moment) {
        let Responses { all, first, pending, error_time, .. } = responses;
        let total = all.total.saturating_add(pending).saturating_sub(self.total.pending);
        self.total = Responses { pending, ..self.total + responses };
        if total > 0 || first.total > 0 {
            let begun = Share { errors: 0, total };
            self.looks.push_back(Look { since: self.looked_at, at: now, begun, first });
        }
        if all.errors > 0 {
            self.place_errors(all.errors, now, error_time.div_f64(all.errors as f64));
        }
        self.looked_at = now;
        if self.looks.len() > LOOK_LIMIT {
            self.horizon = self.looks.pop_front().map_or(now, |look| look.at);
        }
    }

    /// Shares errors that have ended since the last look among the requests that began `latency` earlier.
    fn place_errors(&mut self, mut errors: u64, now: Moment, latency: Duration) {
        let looked_at = self.looked_at;
        let weight = |look: &Look| {
            let overlap = (look.at + latency).min(now) - (look.since + latency).max(looked_at);
            let length = (look.at - look.since).max(Duration::from_micros(1));
            look.begun.total as f64 * overlap.div_duration_f64(length)
        };
        let start = self.looks.partition_point(|look| look.at + latency <= looked_at);
        let mut weight_left: f64 = self.looks.range(start..).map(weight).sum();
        for look in self.looks.range_mut(start..) {
            let own = weight(look);
            errors -= look
                .begun
                .add_errors(errors.min((errors as f64 * own / weight_left).round() as u64));
            weight_left -= own;
        }
        // Latencies differ, so what has found no place goes to the nearest.
        for place in (0..start).rev().chain(start..self.looks.len()) {
            if errors == 0 {
                break;
            }
            errors -= self.looks[place].begun.add_errors(errors);
        }
    }

    /// The requests that began between each two looks, the newest first.
    pub fn looks(&self) -> impl DoubleEndedIterator<Item = (Moment, Share)> + Clone {
        self.looks.iter().rev().map(|look| (look.at, look.begun))
    }

    pub fn begun_after(&self, moment: Moment) -> Share {
        self.after(moment).fold(Share::default(), |sum, look| sum + look.begun)
    }

    pub fn first_after(&self, moment: Moment) -> Share {
        self.after(moment).fold(Share::default(), |sum, look| sum + look.first)
    }

    fn after(&self, moment: Moment) -> impl Iterator<Item = &Look> {
        self.looks.iter().rev().take_while(move |look| look.at > moment)
    }

    /// Its last requests: at least so many, if it has had so many.
    pub fn latest(&self, least: u64) -> Share {
        sum_to_reach(least, self.looks())
    }

    /// The same for the first that are remembered.
    pub fn earliest(&self, least: u64) -> Share {
        sum_to_reach(least, self.looks().rev())
    }
}

fn sum_to_reach(least: u64, looks: impl Iterator<Item = (Moment, Share)>) -> Share {
    looks
        .fold(Share::default(), |sum, (_, share)| if sum.total < least { sum + share } else { sum })
}

impl Share {
    pub fn fraction(self) -> f64 {
        (self.errors as f64 / self.total.max(1) as f64).min(1.0)
    }

    /// Returns how many of them there was room for.
    fn add_errors(&mut self, errors: u64) -> u64 {
        let fitting = errors.min(self.total.saturating_sub(self.errors));
        self.errors += fitting;
        fitting
    }

    /// Whether it is over `other` by more than `limit`.
    pub fn exceeds(self, other: Self, limit: f64) -> bool {
        self.fraction() - other.fraction() > limit
    }

    /// The statistic of the G-test, which unlike chi-squared is not fooled by a side with few responses. It grows
    /// as chance explains their difference less.
    pub fn distance_to(self, other: Self) -> f64 {
        let log_likelihood = |share: Self| {
            let parts =
                [share.fraction(), 1.0 - share.fraction()].into_iter().filter(|&part| part > 0.0);
            share.total as f64 * parts.map(|part| part * part.ln()).sum::<f64>()
        };
        2.0 * (log_likelihood(self) + log_likelihood(other) - log_likelihood(self + other))
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            errors: self.errors.saturating_add(other.errors),
            total: self.total.saturating_add(other.total),
        }
    }
}

impl Add for Responses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            all: self.all + other.all,
            first: self.first + other.first,
            arrivals: self.arrivals + other.arrivals,
            error_time: self.error_time.saturating_add(other.error_time),
            pending: 0,
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} ({:.0}%)", self.errors, self.total, 100.0 * self.fraction())
    }
}
