//! Taking a request in: who its client is, how it counts, and whether tine answers it by itself.

use http::{Method, StatusCode};
use tine_shared::settings::Settings;
use tine_shared::{AccessLine, Moment};

use super::forwarded::real_client;
use crate::http::app::App;
use crate::http::request::tally::Tally;
use crate::http::response::{IntoResponse, Json, Response};
use crate::http::rules;
use crate::{Caller, Weight, Worker};

/// A request's head, in either version's form.
pub(crate) trait RequestHead {
    fn method(&self) -> &Method;
    fn path(&self) -> &str;
    /// The path and the query.
    fn target(&self) -> &str;
    fn host(&self) -> Option<&[u8]>;
    /// As the access log names it.
    fn version(&self) -> &'static str;
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]>;
}

/// When and where on its connection a request has come.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub now: Moment,
    pub weight: Weight,
    pub began_after_stop: bool,
}

/// Who answers a request.
#[derive(Debug)]
pub(crate) enum Admission {
    /// Its route.
    Application,
    /// It is a health check: a route of exactly its path, or else [`health_answer`].
    HealthCheck,
    /// tine itself.
    Answered(Box<Response>),
}

impl App {
    /// Makes the request's real client the `caller`'s peer.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        head: &impl RequestHead,
        arrival: Arrival,
        caller: &mut Caller,
    ) -> (Admission, Tally) {
        let (worker, settings, path) = (self.worker, self.worker.settings(), head.path());
        caller.peer = real_client(caller, settings, || head.values("x-forwarded-for").collect());
        let mut tally = Tally::new(worker, arrival.now, head.method(), || {
            let (method, target) = (head.method().as_str(), head.target().as_bytes());
            AccessLine::new(caller.peer, method, target, head.version(), |name| {
                head.values(name).next()
            })
        });
        // HAProxy checks with OPTIONS, unless it is told otherwise.
        let response = if is_health_path(path, settings)
            && matches!(*head.method(), Method::GET | Method::HEAD | Method::OPTIONS)
        {
            std::hint::cold_path();
            tally.route = Some(worker.route_meter(path));
            tally.mark_as_health_check(worker);
            if !worker.is_server_stopping() {
                return (Admission::HealthCheck, tally);
            }
            health_answer(worker, path, 0)
        } else if self.service.is_some_and(|service| service.is_grpc_health(path, caller)) {
            tally.mark_as_health_check(worker);
            return (Admission::Application, tally);
        } else if !self.has_routes_for(caller) {
            rules::not_found().into_response()
        } else if arrival.began_after_stop && settings.reject_while_draining {
            reject(head)
        } else {
            tally.weight = arrival.weight;
            return (Admission::Application, tally);
        };
        tally.weight = Weight::Check;
        (Admission::Answered(Box::new(response)), tally)
    }
}

/// tine's own answer for `health-path` or `live-path`. `own` of the active requests are this check itself.
pub(crate) fn health_answer(worker: Worker, path: &str, own: u64) -> Response {
    match worker.settings().health_path.as_deref() == Some(path) {
        true => health(worker, own),
        false => "alive\n".into_response(),
    }
}

#[inline]
fn is_health_path(path: &str, settings: &Settings) -> bool {
    settings.health_path.as_deref() == Some(path) || settings.live_path.as_deref() == Some(path)
}

/// A browser's `EventSource` gives up for good at any status but 200, and tries again after a
/// stream that ends (HTML Living Standard, section 9.2).
#[cold]
fn reject(head: &impl RequestHead) -> Response {
    if head.method() != Method::GET || !head.values("accept").any(rules::is_event_stream) {
        return rules::refuse(rules::unavailable("the server is stopping"));
    }
    let ended = Response::typed("text/event-stream", ": the server is stopping\n\n")
        .header("cache-control", "no-store");
    rules::allow_origin(ended, head.values("origin").next())
}

fn health(worker: Worker, own: u64) -> Response {
    let board = worker.scoreboard();
    let (code, status) = if worker.is_server_stopping() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else {
        (StatusCode::OK, "ok")
    };
    let report = serde_json::json!({
        "status": status,
        "active_requests": board.sum(|row| row.active_requests.get()).saturating_sub(own),
        "memory_bytes": board.sum(|row| row.memory.get()),
        "uptime_seconds": board.header.uptime(Moment::now()).as_secs_f64(),
    });
    (code, Json(report)).into_response().header("cache-control", "no-store")
}
