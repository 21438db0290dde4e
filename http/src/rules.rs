//! The limits and refusals of HTTP that are the same on every engine.

use std::borrow::Cow;

use http::header::{HOST, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};

use crate::h1::host::{is_host, is_origin};
use crate::h1::{field, head};
use crate::{IntoResponse, Refusal, Response};

/// A body up to this size is read even if nobody wants it, so that the connection can be kept.
pub const SKIP_LIMIT: u64 = 64 << 10;

/// A body is over its limit.
pub fn body_too_large(limit: u64) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"))
}

/// A body has paused for `body-timeout`.
pub fn body_too_slow() -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body paused for too long")
}

/// The server cannot take a request now, but may soon.
pub fn unavailable(why: impl Into<Cow<'static, str>>) -> Response {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why).into_response().header("retry-after", "1")
}

/// A handler has failed. The cause is for the log alone.
pub fn handler_failed() -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "internal server error")
}

/// Applies the rules for a head that hyper leaves to its caller (RFC 9112, sections 3.2 and 6.1).
/// The host of an absolute target replaces the `Host` header.
pub fn vet_head<B>(request: &mut http::Request<B>) -> Result<(), Refusal> {
    let (headers, target) = (request.headers(), request.uri());
    let mut hosts = headers.get_all(HOST).iter();
    let has_good_host = match (hosts.next(), hosts.next()) {
        (None, _) => request.version() != Version::HTTP_11,
        (Some(host), second) => second.is_none() && is_host(host.as_bytes()),
    };
    if !has_good_host {
        return Err(Refusal::bad_request(head::BAD_HOST));
    }
    // HTTP/2 has no forms of target, and no transfer codings.
    if request.version() >= Version::HTTP_2 {
        return Ok(());
    }
    let has_good_target = match (target.scheme_str(), target.authority()) {
        (Some(scheme), Some(authority)) => is_origin(scheme, authority.as_str()),
        (None, Some(_)) => request.method() == Method::CONNECT,
        (_, None) => target.path() != "*" || request.method() == Method::OPTIONS,
    };
    if !has_good_target {
        return Err(Refusal::bad_request(head::BAD_TARGET));
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        let values = headers.get_all(TRANSFER_ENCODING).iter();
        let codings: Vec<_> = values.flat_map(|value| field::elements(value.as_bytes())).collect();
        head::chunked_alone(&codings)?;
    }
    if let Some(Ok(host)) = target.authority().map(|authority| authority.as_str().parse()) {
        request.headers_mut().insert(HOST, host);
    }
    Ok(())
}
