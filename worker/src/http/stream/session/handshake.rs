//! The responses that open a WebSocket (RFC 6455, section 4.2) and an event stream.

use http::{Method, StatusCode};
use tungstenite::handshake::derive_accept_key;

use crate::http::refusal::Refusal;
use crate::http::response::{IntoResponse, Response};
use crate::http::router::request::Request;
use crate::http::syntax::field::{elements, has_element};

/// Returns the 101 and the subprotocol that it names, or else the refusal.
pub(super) fn websocket(
    request: &Request,
    supported: &[String],
) -> Result<(Response, Option<String>), Box<Response>> {
    let values = |name| {
        request
            .headers()
            .filter(move |(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    let says = |name, element| values(name).any(|value| has_element(value, element));

    let is_upgrade = says("upgrade", "websocket") && says("connection", "upgrade");
    if request.method() != Method::GET
        || request.line.is_http_10
        || !is_upgrade
        || !says("sec-websocket-version", "13")
    {
        let refusal =
            Refusal::new(StatusCode::UPGRADE_REQUIRED, "this is a WebSocket, of version 13")
                .into_response();
        return Err(Box::new(
            refusal.header("upgrade", "websocket").header("sec-websocket-version", "13"),
        ));
    }
    let key = match values("sec-websocket-key").collect::<Vec<_>>()[..] {
        [key] if is_key(key) => key,
        _ => {
            return Err(Box::new(
                Refusal::bad_request("invalid Sec-WebSocket-Key").into_response(),
            ));
        }
    };

    let mut offered = values("sec-websocket-protocol").flat_map(elements);
    let subprotocol =
        offered.find_map(|offer| supported.iter().find(|name| name.as_bytes() == offer));
    let accept = StatusCode::SWITCHING_PROTOCOLS
        .into_response()
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", derive_accept_key(key));
    Ok((
        subprotocol
            .into_iter()
            .fold(accept, |accept, name| accept.header("sec-websocket-protocol", name)),
        subprotocol.cloned(),
    ))
}

/// Sixteen bytes in base64.
fn is_key(key: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    key.strip_suffix(b"==").is_some_and(|digits| digits.len() == 22 && digits.iter().all(is_digit))
}

pub(super) fn sse() -> Response {
    let mut response = Response::typed("text/event-stream", "").header("cache-control", "no-cache");
    response.unbuffer_events();
    response
}
