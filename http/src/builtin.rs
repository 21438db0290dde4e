//! What tine answers by itself, before any handler.

use http::{Method, StatusCode};
use tine_shared::Moment;
use tine_shared::settings::Settings;
use tine_worker::{Caller, Worker};

use crate::{App, IntoResponse, Json, Request, Response, rules};

/// A handler for `/metrics`: `router.get("/metrics", inline(tine::metrics))`.
pub fn metrics(request: Request) -> Response {
    Response::typed("text/plain; version=0.0.4; charset=utf-8", request.worker().metrics())
}

/// Who answers a request.
#[derive(Debug)]
pub enum Admission {
    /// Its route.
    Application,
    /// It is a health check: a route of exactly its path, or else [`health_answer`].
    HealthCheck,
    /// tine itself.
    Answered(Box<Response>),
}

impl App {
    /// `header` looks one of the request's up.
    #[inline]
    pub fn admit(
        &self,
        method: &Method,
        path: &str,
        caller: &Caller,
        began_after_stop: bool,
        header: impl Fn(&str) -> Option<String>,
    ) -> Admission {
        let settings = self.worker.settings();
        // HAProxy checks with OPTIONS, unless it is told otherwise.
        let response = if is_health_path(path, settings)
            && matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS)
        {
            if !self.worker.is_server_stopping() {
                return Admission::HealthCheck;
            }
            health_answer(self.worker, path)
        } else if !self.has_routes_for(caller) {
            rules::not_found().into_response()
        } else if began_after_stop && settings.reject_while_draining {
            reject(method, &header)
        } else {
            return Admission::Application;
        };
        Admission::Answered(Box::new(response))
    }
}

/// tine's own answer for `health-path` or `live-path`.
pub fn health_answer(worker: Worker, path: &str) -> Response {
    match worker.settings().health_path.as_deref() == Some(path) {
        true => health(worker),
        false => "alive\n".into_response(),
    }
}

#[inline]
pub(crate) fn is_health_path(path: &str, settings: &Settings) -> bool {
    [&settings.health_path, &settings.live_path].iter().any(|own| own.as_deref() == Some(path))
}

/// A browser's `EventSource` gives up for good at any status but 200, and tries again after a
/// stream that ends (HTML Living Standard, section 9.2).
#[cold]
fn reject(method: &Method, header: &dyn Fn(&str) -> Option<String>) -> Response {
    let accepts_events = |accept: String| rules::is_event_stream(accept.as_bytes());
    if method != Method::GET || !header("accept").is_some_and(accepts_events) {
        return rules::refuse(rules::unavailable("the server is stopping"));
    }
    let ended = Response::typed("text/event-stream", ": the server is stopping\n\n")
        .header("cache-control", "no-store");
    // The application's rules for other origins are not asked, and this tells a page nothing.
    match header("origin") {
        Some(origin) => ended
            .header("access-control-allow-origin", origin)
            .header("access-control-allow-credentials", "true"),
        None => ended,
    }
}

fn health(worker: Worker) -> Response {
    let board = worker.scoreboard();
    let (code, status) = if worker.is_server_stopping() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else {
        (StatusCode::OK, "ok")
    };
    let report = serde_json::json!({
        "status": status,
        "active_requests": board.sum(|row| row.active_requests.get()),
        "memory_bytes": board.sum(|row| row.memory.get()),
        "uptime_seconds": board.header.uptime(Moment::now()).as_secs_f64(),
    });
    (code, Json(report)).into_response().header("cache-control", "no-store")
}
