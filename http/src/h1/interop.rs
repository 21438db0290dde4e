//! What another engine needs to refuse what this one does, and to exchange connections with it.

use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode, Version};
use tine_shared::Moment;
use tine_shared::record::{self, Record};
use tine_worker::{Link, Protocol, Result};

use super::dispatch::STREAM_WITH_BODY;
use super::host::{is_host, is_origin};
use super::reply::Reply;
use super::{Http, Saved, Waiting, head};
use crate::{Refusal, Request};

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
        let codings: Vec<_> = values.flat_map(|value| head::elements(value.as_bytes())).collect();
        head::chunked_alone(&codings)?;
    }
    if let Some(Ok(host)) = target.authority().map(|authority| authority.as_str().parse()) {
        request.headers_mut().insert(HOST, host);
    }
    Ok(())
}

/// An HTTP/1.1 connection between two requests, in the record that both engines use for it.
#[derive(Clone, Copy, Debug)]
pub struct Idle {
    /// When it is closed, if no whole head has arrived.
    pub deadline: Moment,
    /// Whether that is the deadline of `keep-alive`, and not of `header-timeout`.
    pub is_kept_alive: bool,
}

impl Idle {
    /// `None` if the record is of any other kind of connection.
    pub fn from_record(record: &Record) -> Option<Self> {
        match record::decode(&record.state) {
            Ok(Saved::Waiting(Waiting { deadline, is_kept_alive, .. }))
                if record.protocol == Http::NAME =>
            {
                Some(Self { deadline, is_kept_alive })
            }
            Ok(_) | Err(_) => None,
        }
    }

    /// A record without a peer, input or output.
    pub fn to_record(self) -> Result<Record> {
        let mut record = Record::default();
        record.state =
            record::encode(&Saved::Waiting(Waiting::new(self.deadline, self.is_kept_alive)))?;
        (record.protocol, record.timer) = (Http::NAME.to_owned(), Some(self.deadline));
        Ok(record)
    }
}

impl Http {
    /// Opens the stream that the request `head` asks for, with `headers` added to its response.
    pub fn take_over(head: &[u8], headers: HeaderMap, link: &mut Link<'_, Self>) -> Self {
        let (mut http, app) = (Self::open(link), link.context());
        let opened = head::parse(head).and_then(|parsed| {
            let parsed = parsed.ok_or(Refusal::bad_request("malformed request head"))?;
            if parsed.framing != head::Framing::Length(0) {
                return Err(Refusal::bad_request(STREAM_WITH_BODY));
            }
            let mut request = Request::new(head, parsed.line.clone(), link.peer(), app.worker);
            let (opener, route) = app
                .router
                .find_stream(&mut request)
                .ok_or(Refusal::new(StatusCode::NOT_FOUND, "not found"))?;
            let mut reply = Reply::to(&parsed, head, link);
            // A refusal must end the connection, since no other request can be served here.
            (reply.route, reply.is_request_unread) = (route, true);
            http.open_stream(opener, request, headers, reply, link);
            Ok(())
        });
        if let Err(refusal) = opened {
            http.refuse(refusal, head, link);
        }
        http
    }
}
