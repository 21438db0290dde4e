//! Counting what an engine does, in the worker's row of the scoreboard.

use std::marker::PhantomData;
use std::time::Duration;

use tine_shared::message::Restart;
use tine_shared::scoreboard::{Cell, HandOff, Row, latency_bucket, status_class};

use crate::Worker;

/// Feeds health, metrics, the status and `max-requests`.
///
/// It cannot leave the engine's thread, which so is the only writer of these numbers.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub(crate) worker: Worker,
    pub(crate) row: &'static Row,
    on_one_thread: PhantomData<*const ()>,
}

/// How a response counts when a release is judged by its errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// The first that this worker gives on its connection. So each client has one, however much it asks.
    First,
    /// Any after that.
    Later,
    /// That to a health check, which says nothing of the release.
    Check,
}

/// How a session has come to its worker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SessionOrigin {
    Opened,
    Moved,
}

impl Meter {
    pub(crate) fn new(worker: Worker) -> Self {
        Self { worker, row: worker.0.row, on_one_thread: PhantomData }
    }

    /// Counts a request as active for as long as the guard lives.
    #[inline]
    pub fn begin_request(self) -> ActiveRequest {
        ActiveRequest { _counted: Seat::on(&self.row.active_requests) }
    }

    /// Counts a response, by its HTTP status and the time that it took.
    #[inline]
    pub fn count_response(self, status: u16, latency: Duration) {
        self.count_weighed(status, latency, Weight::Later);
    }

    /// Like [`count_response`](Self::count_response), for an engine that knows more of the request.
    #[inline]
    pub(crate) fn count_weighed(self, status: u16, latency: Duration, weight: Weight) {
        self.count_latencies(1, latency);
        if is_error(status, weight) {
            self.row.error_latency_sum.add(latency_bucket(latency).1);
        }
        self.count_status(status, weight);
    }

    #[inline]
    pub(crate) fn count_latencies(self, responses: u64, latency: Duration) {
        let (bucket, micros) = latency_bucket(latency);
        self.row.latencies[bucket].add(responses);
        self.row.latency_sum.add(micros.wrapping_mul(responses));
    }

    #[inline]
    pub(crate) fn count_status(self, status: u16, weight: Weight) {
        self.row.responses[status_class(status)].add(1);
        match weight {
            Weight::First => self.row.first_responses.add(1),
            Weight::Later => {}
            Weight::Check => self.row.checks.add(1),
        }
        if is_error(status, weight) {
            self.row.errors.add(1);
            self.row.first_errors.add((weight == Weight::First).into());
        }
        if let Some(limit) = self.worker.settings().max_requests
            && self.worker.requests() >= limit as u64
        {
            self.worker.ask_for_successor(
                Restart::MaxRequests,
                &format!("it has served {limit} requests"),
            );
        }
    }

    /// Counts a session that has panicked. Only one that had only just begun here speaks against the release.
    pub(crate) fn count_session_panic(self, just_begun: Option<SessionOrigin>) {
        self.row.session_errors.add(1);
        match just_begun {
            // Its handshake has counted as a success.
            Some(SessionOrigin::Opened) => {
                self.row.errors.add(1);
                self.row.first_errors.add(1);
            }
            Some(SessionOrigin::Moved) => self.row.failed_arrivals.add(1),
            None => {}
        }
    }

    /// Counts what became of a connection whose worker retired.
    pub fn count_hand_off(self, outcome: HandOff) {
        self.row.hand_offs[outcome as usize].add(1);
    }
}

/// Whether a response speaks against a release. A 503 is deliberate.
#[inline]
fn is_error(status: u16, weight: Weight) -> bool {
    matches!(status, 500 | 502 | 504) && weight != Weight::Check
}

/// A request that is being handled. See [`Meter::begin_request`].
#[derive(Debug)]
#[must_use]
pub struct ActiveRequest {
    _counted: Seat,
}

/// Counts one open connection, for the balance between workers and for `max-connections`.
#[derive(Debug)]
#[must_use]
pub struct Seat {
    gauge: &'static Cell,
    on_one_thread: PhantomData<*const ()>,
}

impl Seat {
    /// Counts on a gauge of the calling event loop's row.
    #[inline]
    pub(crate) fn on(gauge: &'static Cell) -> Self {
        gauge.add(1);
        Self { gauge, on_one_thread: PhantomData }
    }
}

impl Drop for Seat {
    #[inline]
    fn drop(&mut self) {
        self.gauge.subtract(1);
    }
}

/// Logs that output is cut off. The client cannot be told, so the operator must be.
pub fn report_stall() {
    tine_shared::note!(Warn, "resetting a client that has stopped reading (see --body-timeout)");
}
