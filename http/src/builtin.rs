//! What tine answers by itself, on every engine.

use http::{Method, StatusCode};
use tine_shared::Moment;
use tine_worker::Worker;

use crate::{IntoResponse, Json, Refusal, Request, Response};

/// A handler for `/metrics`: `router.get("/metrics", inline(tine::metrics))`.
pub fn metrics(request: Request) -> Response {
    Response::typed("text/plain; version=0.0.4; charset=utf-8", request.worker().metrics())
}

/// The response that a request gets without reaching the application, if any: health, liveness,
/// and the 503 of `reject-while-draining` for one that `began_after_stop`.
#[inline]
pub fn answer_for_server(
    worker: Worker,
    method: &Method,
    path: &str,
    began_after_stop: bool,
) -> Option<Response> {
    let settings = worker.settings();
    let is = |route: &Option<String>| {
        route.as_deref() == Some(path) && matches!(*method, Method::GET | Method::HEAD)
    };
    if is(&settings.health_path) {
        Some(health(worker))
    } else if is(&settings.live_path) {
        Some("alive\n".into_response())
    } else if began_after_stop && settings.reject_while_draining {
        let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
        Some(refusal.into_response().header("retry-after", "1"))
    } else {
        None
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
