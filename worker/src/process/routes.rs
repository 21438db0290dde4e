//! Requests and latency by route pattern, which all workers count together.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tine_shared::in_flight::OTHER_ROUTE;
use tine_shared::prometheus::Page;
use tine_shared::scoreboard::{LATENCY_BOUNDS, latency_bucket, status_class};
use tine_shared::series::{List, SeriesId};
use tine_shared::{Moment, Throttle};

use super::metrics::CLASSES;
use crate::{Worker, lock};

/// The most patterns that a server keeps apart. Later ones count as `other`.
const ROUTE_LIMIT: usize = 1000;
/// A route's counters: responses by class, the sum of their microseconds, and buckets.
const SUM: usize = CLASSES.len();
const BUCKETS: usize = SUM + 1;
const COUNTERS: usize = BUCKETS + LATENCY_BOUNDS.len() + 1;

/// Where one event loop counts the responses of one route.
#[derive(Debug)]
pub struct RouteMeter {
    /// As the application has written it.
    pub pattern: &'static str,
    pub(super) series: Option<SeriesId>,
    counters: Option<&'static [AtomicU64; COUNTERS]>,
    warnings: Mutex<Throttle<1>>,
    /// Under tower: how many of its requests have been quick since one last held its thread, less what that cost.
    pub(crate) quick_requests: AtomicI64,
}

#[derive(Default)]
pub(crate) struct RouteMeters {
    by_pattern: Mutex<HashMap<&'static str, &'static RouteMeter>>,
    other: OnceLock<&'static RouteMeter>,
}

impl RouteMeter {
    #[inline]
    pub(crate) fn count(&self, responses: u64, status: u16, latency: Duration) {
        if let Some(counters) = self.counters {
            let (bucket, micros) = latency_bucket(latency);
            counters[status_class(status)].fetch_add(responses, Relaxed);
            counters[SUM].fetch_add(micros.wrapping_mul(responses), Relaxed);
            counters[BUCKETS + bucket].fetch_add(responses, Relaxed);
        }
    }

    /// Whether to log about this route now. That is at most once a second.
    pub fn allows_warning(&self, now: Moment) -> bool {
        lock(&self.warnings).allows(now)
    }
}

impl Worker {
    /// The meter of a pattern, which must be the application's, and never a client's choice.
    pub(crate) fn route_meter(self, pattern: &str) -> &'static RouteMeter {
        let (mut known, table) = (lock(&self.0.routes.by_pattern), &self.0.series);
        if let Some(meter) = known.get(pattern) {
            return meter;
        }
        let series = table
            .find(List::Routes, pattern, ROUTE_LIMIT)
            .or_else(|| table.find(List::Routes, OTHER_ROUTE, ROUTE_LIMIT + 1));
        let (pattern, counters) = (
            &*pattern.to_owned().leak(),
            series.and_then(|series| table.shard(series, self.0.number)),
        );
        let meter = Box::leak(Box::new(RouteMeter {
            pattern,
            series,
            counters,
            warnings: Mutex::default(),
            quick_requests: AtomicI64::new(0),
        }));
        known.insert(pattern, meter);
        meter
    }

    /// The meter of the requests that have no route.
    #[inline]
    pub(crate) fn other_route_meter(self) -> &'static RouteMeter {
        self.0.routes.other.get_or_init(|| self.route_meter(OTHER_ROUTE))
    }

    pub(super) fn write_route_metrics(self, page: &mut Page) {
        let series = &self.0.series;
        let mut routes: Vec<_> =
            series.table.list(List::Routes).map(|id| (series.table.key(id), id)).collect();
        routes.sort_by(|(first, _), (second, _)| first.cmp(second));

        page.family("route_requests_total", "Responses, by route and status class.");
        for (route, id) in &routes {
            for (place, class) in CLASSES.iter().enumerate() {
                if let count @ 1.. = series.sum::<COUNTERS>(*id, place) {
                    page.sample(&[("route", route), ("class", class)], count);
                }
            }
        }
        page.family(
            "route_request_duration_seconds",
            "Time from a request's head to the end of its response, by route.",
        );
        for (route, id) in &routes {
            let sum = |counter| series.sum::<COUNTERS>(*id, counter);
            page.latencies(&[("route", route)], |bucket| sum(BUCKETS + bucket), sum(SUM));
        }
    }
}
