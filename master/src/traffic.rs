//! A row's counters of responses, as plain numbers that can be summed by generation.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::scoreboard::{LATENCY_BOUNDS, Row};

use crate::supervisor::{Responses, Share};

/// Each is as in [`Row`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub responses: u64,
    pub errors: u64,
    error_latency_sum: u64,
    checks: u64,
    first_responses: u64,
    first_errors: u64,
    arrived_sessions: u64,
    failed_arrivals: u64,
    pub latency_sum: u64,
    pub latencies: [u64; LATENCY_BOUNDS.len() + 1],
}

impl Counts {
    pub fn of(rows: &[Row]) -> Self {
        rows.iter().map(Self::of_row).fold(Self::default(), Self::plus)
    }

    fn of_row(row: &Row) -> Self {
        Self {
            responses: row.requests(),
            errors: row.errors.get(),
            error_latency_sum: row.error_latency_sum.get(),
            checks: row.checks.get(),
            first_responses: row.first_responses.get(),
            first_errors: row.first_errors.get(),
            arrived_sessions: row.arrived_sessions.get(),
            failed_arrivals: row.failed_arrivals.get(),
            latency_sum: row.latency_sum.get(),
            latencies: row.latencies.each_ref().map(|bucket| bucket.get()),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            responses: each(self.responses, other.responses),
            errors: each(self.errors, other.errors),
            error_latency_sum: each(self.error_latency_sum, other.error_latency_sum),
            checks: each(self.checks, other.checks),
            first_responses: each(self.first_responses, other.first_responses),
            first_errors: each(self.first_errors, other.first_errors),
            arrived_sessions: each(self.arrived_sessions, other.arrived_sessions),
            failed_arrivals: each(self.failed_arrivals, other.failed_arrivals),
            latency_sum: each(self.latency_sum, other.latency_sum),
            latencies: std::array::from_fn(|bucket| {
                each(self.latencies[bucket], other.latencies[bucket])
            }),
        }
    }

    pub fn mean_latency(&self) -> Option<Duration> {
        self.latency_sum.checked_div(self.timed()).map(Duration::from_micros)
    }

    /// The least of the histogram's bounds that 99% of the responses were within, if there is one.
    pub fn p99_bound(&self) -> Option<Duration> {
        let mut missing = self.timed() - self.timed() / 100;
        let place = self.latencies.iter().position(|&count| {
            missing = missing.saturating_sub(count);
            count > 0 && missing == 0
        });
        LATENCY_BOUNDS.get(place?).copied().map(Duration::from_micros)
    }

    fn timed(&self) -> u64 {
        self.latencies.into_iter().fold(0, u64::saturating_add)
    }
}

impl From<Counts> for Responses {
    fn from(counts: Counts) -> Self {
        Self {
            all: Share {
                errors: counts.errors,
                total: counts.responses.saturating_sub(counts.checks),
            },
            first: Share { errors: counts.first_errors, total: counts.first_responses },
            arrivals: Share { errors: counts.failed_arrivals, total: counts.arrived_sessions },
            error_time: Duration::from_micros(counts.error_latency_sum),
            pending: 0,
        }
    }
}
