//! Between header fields and the heads of requests and responses (RFC 9113, section 8).

use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, DATE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use super::hpack;
use crate::Caller;
use crate::cluster::shelf::ResumeRequest;
use crate::http::refusal::Refusal;
use crate::http::request::admission::RequestHead;
use crate::http::request::date::Date;
use crate::http::request::outbound::Extent;
use crate::http::request::resume;
use crate::http::response::Response;
use crate::http::syntax::head;
use crate::http::syntax::head::content_length;
use crate::http::syntax::host::{is_host, is_origin};

/// The stream is to be reset (section 8.1.1).
pub(super) struct Malformed;

pub(super) struct Request {
    pub head: Parts,
    /// As the client wrote it, even if that is refused.
    target: Bytes,
    pub length: Option<u64>,
    /// Whether it expects `100 Continue`, or why HTTP/1.1 would refuse it too.
    pub verdict: Result<bool, Refusal>,
}

impl Request {
    /// Removes `tine-resume`, which the application is not to see, and returns what that has asked for.
    pub fn take_resume(&mut self, caller: &Caller) -> Option<Arc<ResumeRequest>> {
        let (target, mut token) = resume::split_target(&self.target)?;
        self.target = target.into();
        let mut uri = self.head.uri.clone().into_parts();
        uri.path_and_query = PathAndQuery::from_maybe_shared(self.target.clone()).ok();
        self.head.uri = Uri::from_parts(uri).unwrap_or_default();
        let headers = &mut self.head.headers;
        let id = headers.get(resume::EVENT_ID).cloned();
        if let Some((own, found)) = id.as_ref().and_then(|id| resume::split_event_id(id.as_bytes()))
        {
            token = Some(found);
            match HeaderValue::from_bytes(own) {
                Ok(own) if !own.is_empty() => headers.insert(resume::EVENT_ID, own),
                _ => headers.remove(resume::EVENT_ID),
            };
        }
        Some(resume::request(self, caller, token))
    }
}

impl RequestHead for Request {
    fn method(&self) -> &Method {
        &self.head.method
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }

    fn target(&self) -> &str {
        str::from_utf8(&self.target).unwrap_or_default()
    }

    fn host(&self) -> Option<&[u8]> {
        let authority = self.head.uri.authority().map(|authority| authority.as_str().as_bytes());
        authority.or_else(|| self.values("host").next())
    }

    fn version(&self) -> &'static str {
        "HTTP/2.0"
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}

/// Its target and its header values all share one copy of `decoded`.
pub(super) fn read_request(decoded: &[u8]) -> Result<Request, Malformed> {
    let (copy, mut head) = (Bytes::copy_from_slice(decoded), http::Request::new(()).into_parts().0);
    let mut fields = hpack::fields(&copy).peekable();
    let [mut method, mut scheme, mut authority, mut path] = [None; 4];
    while let Some((name, value)) = fields.next_if(|(name, _)| name.starts_with(b":")) {
        let slot = match name {
            b":method" => &mut method,
            b":scheme" => &mut scheme,
            b":authority" => &mut authority,
            b":path" => &mut path,
            _ => return Err(Malformed),
        };
        slot.replace(value).map_or(Ok(()), |_| Err(Malformed))?;
    }
    head.version = Version::HTTP_2;
    head.method = Method::from_bytes(method.ok_or(Malformed)?).or(Err(Malformed))?;
    head.headers = read_headers(fields, &copy)?;
    match (head.method == Method::CONNECT, scheme, path) {
        (true, None, None) if authority.is_some() => {}
        (false, Some(_), Some([_, ..])) => {}
        _ => return Err(Malformed),
    }
    let lengths = || {
        head.headers.get_all(CONTENT_LENGTH).iter().map(|value| content_length(value.as_bytes()))
    };
    let length = lengths().next().map(|length| length.ok_or(Malformed)).transpose()?;
    if lengths().any(|other| other != length) {
        return Err(Malformed);
    }
    let verdict = target(&head, [scheme, authority, path].map(|part| Some(copy.slice_ref(part?))))
        .and_then(|uri| {
            head.uri = uri;
            let mut expectations = head.headers.get_all(EXPECT).iter();
            expectations.try_fold(false, |any, value| {
                Ok(any | head::is_continue_expected(value.as_bytes())?)
            })
        });
    Ok(Request { head, target: copy.slice_ref(path.unwrap_or_default()), length, verdict })
}

pub(super) fn read_trailers(decoded: &[u8]) -> Result<HeaderMap, Malformed> {
    let copy = Bytes::copy_from_slice(decoded);
    read_headers(hpack::fields(&copy), &copy)
}

fn read_headers<'a>(
    fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    copy: &Bytes,
) -> Result<HeaderMap, Malformed> {
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        let name = HeaderName::from_lowercase(name).or(Err(Malformed))?;
        if is_of_connection(&name) && !(name == TE && value == b"trailers") {
            return Err(Malformed);
        }
        let value = HeaderValue::from_maybe_shared(copy.slice_ref(value)).or(Err(Malformed))?;
        headers.try_append(name, value).or(Err(Malformed))?;
    }
    Ok(headers)
}

/// Section 8.2.2.
fn is_of_connection(name: &HeaderName) -> bool {
    [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE].contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// A request has exactly one host, here as in HTTP/1.1, though it may say it twice.
fn target(head: &Parts, [scheme, authority, path]: [Option<Bytes>; 3]) -> Result<Uri, Refusal> {
    let mut hosts = head.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
    let has_one_host = match (&authority, hosts.next(), hosts.next()) {
        (Some(authority), host, None) => {
            is_host(authority) && host.is_none_or(|host| host.eq_ignore_ascii_case(authority))
        }
        (None, Some(host), None) => is_host(host),
        _ => false,
    };
    let (bad_host, bad_target) =
        (|| Refusal::bad_request(head::BAD_HOST), || Refusal::bad_request(head::BAD_TARGET));
    if !has_one_host {
        return Err(bad_host());
    }
    let mut uri = http::uri::Parts::default();
    if let Some(authority) = authority {
        let authority = Authority::from_maybe_shared(authority).map_err(|_| bad_host())?;
        uri.scheme = scheme
            .map(|scheme| Scheme::try_from(&scheme[..]))
            .transpose()
            .map_err(|_| bad_target())?;
        if uri.scheme.as_ref().is_some_and(|scheme| !is_origin(scheme.as_str(), authority.as_str()))
        {
            return Err(bad_target());
        }
        uri.authority = Some(authority);
    }
    if let Some(path) = path {
        let is_path = path.starts_with(b"/") || (path == "*" && head.method == Method::OPTIONS);
        let path =
            Some(path).filter(|path| is_path && !path.contains(&b'#')).ok_or_else(bad_target)?;
        uri.path_and_query = Some(PathAndQuery::from_maybe_shared(path).map_err(|_| bad_target())?);
    }
    Uri::from_parts(uri).map_err(|_| bad_target())
}

pub(super) fn write_head(response: &Response, extent: Extent, date: &Date) -> Vec<u8> {
    let mut block = Vec::with_capacity(256);
    hpack::encode_status(&mut block, response.status.as_str());
    if let Some(content_type) = response.content_type {
        hpack::encode_field(&mut block, "content-type", content_type.as_bytes(), false);
    }
    write_fields(&mut block, response.headers.iter().map(|(name, value)| (name, value)));
    if let Extent::Length(length) = extent {
        hpack::encode_field(
            &mut block,
            "content-length",
            itoa::Buffer::new().format(length).as_bytes(),
            false,
        );
    }
    let own_date = response.rare.as_ref().and_then(|rare| rare.date.as_ref());
    hpack::encode_field(&mut block, "date", own_date.map_or(date, HeaderValue::as_bytes), false);
    block
}

/// The framing is tine's to state: a handler's word for it could disagree with the bytes.
pub(super) fn write_fields<'a>(
    block: &mut Vec<u8>,
    fields: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    for (name, value) in fields {
        if !is_of_connection(name) && ![CONTENT_LENGTH, DATE].contains(name) {
            hpack::encode_field(
                block,
                name.as_str(),
                value.as_bytes().trim_ascii(),
                value.is_sensitive(),
            );
        }
    }
}
