//! A request's accounts: it is listed while it is handled, and then counted and logged.

use std::time::Duration;

use http::{Method, StatusCode};
use tine_shared::in_flight::{Activity, OTHER_ROUTE, ShortMethod};
use tine_shared::{AccessLine, Moment, note};

use super::grpc;
use crate::http::Http;
use crate::http::refusal::Refusal;
use crate::{Link, Listing, Meter, RouteMeter, Weight, Worker};

/// What is kept of a request until its response is over.
#[derive(Clone, Debug)]
pub(crate) struct Tally {
    pub started: Moment,
    pub method: ShortMethod,
    /// How its response counts for or against the release.
    pub weight: Weight,
    /// Once it is known to have one.
    pub(crate) route: Option<&'static RouteMeter>,
    /// The status with which a gRPC call has ended.
    pub grpc_status: Option<u8>,
    line: Option<Box<AccessLine>>,
}

impl Tally {
    /// `line` is called only if there is an access log.
    #[inline]
    pub fn new(
        worker: Worker,
        started: Moment,
        method: &Method,
        line: impl FnOnce() -> AccessLine,
    ) -> Self {
        // Spelt out, so that the usual one is a constant.
        let is_usual = method == Method::GET;
        let method = if is_usual { ShortMethod::GET } else { ShortMethod::new(method.as_str()) };
        let line = worker.settings().access_log.then(|| Box::new(line()));
        Self { started, method, weight: Weight::Later, route: None, grpc_status: None, line }
    }

    /// The request says nothing of the release.
    pub fn mark_as_health_check(&mut self, worker: Worker) {
        self.weight = Weight::Check;
        self.line.take_if(|_| worker.settings().access_log_skip_health);
    }

    /// The pattern of its route.
    #[inline]
    pub(crate) fn pattern(&self) -> &'static str {
        self.route.map_or(OTHER_ROUTE, |route| route.pattern)
    }

    #[inline]
    pub(crate) fn route_meter(&self, worker: Worker) -> &'static RouteMeter {
        self.route.unwrap_or_else(|| worker.other_route_meter())
    }

    /// Shows the request in `ctl requests`.
    #[inline]
    pub fn list(&self, activity: Activity, worker: Worker) -> Listing {
        worker.list_request(self.started, self.method, self.route, activity)
    }

    /// Polls the request's handler, whose router may find its route.
    #[inline]
    pub fn poll<T>(&mut self, listing: &Listing, now: Moment, poll: impl FnOnce() -> T) -> T {
        let (outcome, route) = listing.poll(now, poll);
        self.route = self.route.or(route);
        outcome
    }

    /// Its handler has not answered within `request-timeout`. Logs that, and returns the answer.
    pub fn time_out(&self, worker: Worker) -> Refusal {
        if self.route_meter(worker).allows_warning(Moment::now()) {
            let limit = worker.settings().request_timeout.unwrap_or(Duration::ZERO);
            note!(
                Warn,
                "{} {} has timed out after {limit:?} (see --request-timeout)",
                self.method,
                self.pattern()
            );
        }
        Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the request took too long")
    }

    /// Counts and logs the response.
    #[inline]
    pub fn record(&self, status: StatusCode, body_bytes: u64, link: &mut Link<'_, Http>) {
        let is_prompt =
            self.started == link.now() && self.line.is_none() && self.grpc_status.is_none();
        let route = self.route_meter(link.worker());
        if !(is_prompt && link.count_prompt_response(status.as_u16(), self.weight, route)) {
            self.record_at(link.refresh_clock(), status, body_bytes, link.meter());
        }
    }

    /// The same, apart from any connection. A gRPC call counts in the class that its own status stands for.
    pub fn record_at(&self, now: Moment, status: StatusCode, body_bytes: u64, meter: Meter) {
        let (status, latency) = (status.as_u16(), now - self.started);
        let counted = self.grpc_status.map_or(status, |own| {
            meter.row.grpc_responses[usize::from(own)].add(1);
            grpc::http_equivalent(own)
        });
        self.route_meter(meter.worker).count(1, counted, latency);
        meter.count_weighed(counted, latency, self.weight);
        if let Some(line) = &self.line {
            line.write(self.pattern(), (status, self.grpc_status), body_bytes, latency);
        }
    }
}
