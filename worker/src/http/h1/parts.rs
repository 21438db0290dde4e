//! A head in the forms that the request layer and a service take.

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri, Version};

use crate::http::refusal::Refusal;
use crate::http::request::admission::RequestHead;
use crate::http::request::resume;
use crate::http::syntax::head;
use crate::http::syntax::head::Head;

impl RequestHead for Head<'_> {
    #[inline]
    fn method(&self) -> &Method {
        &self.line.method
    }

    #[inline]
    fn path(&self) -> &str {
        self.path
    }

    fn target(&self) -> &str {
        self.line.target(self.bytes)
    }

    fn host(&self) -> Option<&[u8]> {
        self.line.authority(self.bytes).or_else(|| self.values("host").next())
    }

    fn version(&self) -> &'static str {
        if self.line.is_http_10 { "HTTP/1.0" } else { "HTTP/1.1" }
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        head::values(self.bytes, name)
    }
}

/// If a head has `tine-resume`: its bytes as the application is to see them, and its token, if any.
#[inline(never)]
pub(super) fn without_resume(head: &Head<'_>) -> Option<(Vec<u8>, Option<String>)> {
    let (target, mut token) = resume::split_target(head.line.whole_target(head.bytes))?;
    let mut bytes =
        [head.line.method.as_str().as_bytes(), &target, head.version().as_bytes()].join(&b' ');
    for (name, mut value) in head::fields(head.bytes) {
        if name.eq_ignore_ascii_case(resume::EVENT_ID.as_bytes())
            && let Some((own, found)) = resume::split_event_id(value)
        {
            token = Some(found);
            if own.is_empty() {
                continue;
            }
            value = own;
        }
        bytes.extend([b"\r\n", name, b": ", value].concat());
    }
    bytes.extend(b"\r\n\r\n");
    Some((bytes, token))
}

/// A head whose target and header values all share one copy of its bytes.
#[inline]
pub(super) fn to_parts(Head { bytes, line, .. }: &Head<'_>) -> Result<Parts, Refusal> {
    let (copy, mut request) =
        (Bytes::copy_from_slice(bytes), http::Request::new(()).into_parts().0);
    let invalid = || Refusal::bad_request("an invalid header");
    let value_of =
        |value| HeaderValue::from_maybe_shared(copy.slice_ref(value)).map_err(|_| invalid());
    let too_many =
        |_| Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "too many headers");

    request.method = line.method.clone();
    request.version = if line.is_http_10 { Version::HTTP_10 } else { Version::HTTP_11 };
    request.uri = Uri::from_maybe_shared(copy.slice_ref(line.whole_target(&copy)))
        .map_err(|error| Refusal::bad_request(format!("{}: {error}", head::BAD_TARGET)))?;
    for (name, value) in head::fields(&copy) {
        let name = HeaderName::from_bytes(name).map_err(|_| invalid())?;
        request.headers.try_append(name, value_of(value)?).map_err(too_many)?;
    }
    // RFC 9112, section 3.2.2.
    if let Some(authority) = line.authority(&copy) {
        request.headers.try_insert(HOST, value_of(authority)?).map_err(too_many)?;
    }
    Ok(request)
}
