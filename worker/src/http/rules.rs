//! The limits and refusals of HTTP that are the same for every version and kind of handler.

use std::borrow::Cow;

use http::StatusCode;

use crate::http::refusal::Refusal;
use crate::http::response::{IntoResponse, Response};

/// A body up to this size is read even if nobody wants it, so that the connection can be kept.
pub(crate) const SKIP_LIMIT: u64 = 64 << 10;

/// A body is over its limit.
pub fn body_too_large(limit: u64) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"))
}

/// A body has paused for `body-timeout`.
pub fn body_too_slow() -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body paused for too long")
}

pub(crate) fn not_found() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "not found")
}

pub(crate) fn body_cut_short() -> Refusal {
    Refusal::bad_request("the connection ended before the body did")
}

pub(crate) fn stream_with_body() -> Refusal {
    Refusal::bad_request("a request for a stream has no body")
}

/// A request has waited for `queue-timeout`.
pub fn overloaded() -> Refusal {
    unavailable("the server is overloaded")
}

/// The server cannot take a request now, but may soon.
pub(crate) fn unavailable(why: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

/// The response for one of the refusals above. A 503 says when to try again.
pub fn refuse(refusal: Refusal) -> Response {
    match refusal.status {
        StatusCode::SERVICE_UNAVAILABLE => refusal.into_response().header("retry-after", "1"),
        _ => refusal.into_response(),
    }
}

/// A handler has failed. The cause is for the log alone.
pub fn handler_failed() -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "internal server error")
}

/// Whether a content type is that of server-sent events.
pub fn is_event_stream(content_type: &[u8]) -> bool {
    const NAME: &[u8] = b"text/event-stream";
    content_type.get(..NAME.len()).is_some_and(|start| start.eq_ignore_ascii_case(NAME))
}

/// For an answer that tine gives at a stop. The application's rules for other origins are not asked,
/// and it tells a page nothing.
pub fn allow_origin(response: Response, origin: Option<&[u8]>) -> Response {
    let Some(origin) = origin else { return response };
    response
        .header("access-control-allow-origin", origin)
        .header("access-control-allow-credentials", "true")
}
