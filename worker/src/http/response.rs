//! A response, and what a handler may return in its place.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, DATE, HeaderName, HeaderValue};
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use tine_shared::journal::Causes;
use tine_shared::note;

use crate::Error;
use crate::http::body::{Body, Content};
use crate::http::refusal::Refusal;
use crate::http::rules;

/// An HTTP response. tine adds `Date`, and the headers that frame the body.
#[derive(Debug)]
#[must_use]
pub struct Response {
    pub(crate) status: StatusCode,
    /// Apart from `headers`, so that the usual response allocates nothing.
    pub(crate) content_type: Option<&'static str>,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) body: Body,
    pub(crate) rare: Option<Box<Rare>>,
}

/// What few responses have.
#[derive(Debug, Default)]
pub(crate) struct Rare {
    /// Why the response has to be a 500, for the log.
    pub failure: Option<String>,
    /// A service's own reason phrase and date, in place of tine's.
    pub reason: Option<Vec<u8>>,
    pub date: Option<HeaderValue>,
}

impl Response {
    /// A 200 with this body, and no `content-type`.
    #[inline]
    pub fn new(body: impl Into<Body>) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: None,
            headers: Vec::new(),
            body: body.into(),
            rare: None,
        }
    }

    /// A 200 with a page. Whatever came from a user must have been escaped.
    pub fn html(page: impl Into<Body>) -> Self {
        Self::typed("text/html; charset=utf-8", page)
    }

    #[inline]
    pub(crate) fn typed(content_type: &'static str, body: impl Into<Body>) -> Self {
        Self { content_type: Some(content_type), ..Self::new(body) }
    }

    pub(crate) fn failed(cause: impl ToString) -> Self {
        let mut response = Self::new("");
        response.rare().failure = Some(cause.to_string());
        response
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(crate) fn value_of(&self, name: &HeaderName) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().find(|(own, _)| own == name)?;
        Some(value.as_bytes())
    }

    /// Has an event stream pass through nginx at once, unless the application has said otherwise.
    pub(crate) fn unbuffer_events(&mut self) {
        const NAME: HeaderName = HeaderName::from_static("x-accel-buffering");
        let kind = self.value_of(&CONTENT_TYPE).or(self.content_type.map(str::as_bytes));
        if kind.is_some_and(rules::is_event_stream) && self.value_of(&NAME).is_none() {
            self.headers.push((NAME, HeaderValue::from_static("no")));
        }
    }

    #[cold]
    pub(crate) fn for_error(error: Error) -> Self {
        if let Some((status, text)) = error.downcast_ref().map(crate::StoreError::for_client) {
            return Refusal::new(status, text).into_response();
        }
        match Refusal::within(&*error) {
            Some(refusal) => refusal.clone().into_response(),
            None => Self::failed(Causes(&*error)),
        }
    }

    /// Replaces a response that could not be made, or cannot be sent, with a 500.
    #[inline]
    pub(crate) fn vet(&mut self, route: &str) {
        if self.rare.is_some() || self.status.is_informational() {
            self.vet_unusual(route);
        }
    }

    #[cold]
    fn vet_unusual(&mut self, route: &str) {
        let failure = self.rare.as_ref().and_then(|rare| rare.failure.as_deref());
        let interim =
            self.status.is_informational().then_some("a 1xx status cannot end an exchange");
        if let Some(cause) = failure.or(interim) {
            note!(Error, "the handler of {route} failed: {cause}");
            *self = rules::handler_failed().into_response();
        }
    }

    /// Sets the status.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Adds a header. A name or a value that is not allowed, such as one with a line break,
    /// turns the response into a 500.
    pub fn header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Self {
        match (name.try_into(), value.try_into()) {
            (Ok(name), Ok(value)) => {
                self.content_type.take_if(|_| name == CONTENT_TYPE);
                self.headers.push((name, value));
            }
            (Ok(name), Err(_)) => {
                self.rare().failure = Some(format!("the header {name} has an invalid value"))
            }
            (Err(_), _) => self.rare().failure = Some("a header has an invalid name".into()),
        }
        self
    }

    /// A service's response. `reason` must be a valid reason phrase.
    #[inline]
    pub(crate) fn from_http(
        status: StatusCode,
        reason: Option<&[u8]>,
        headers: HeaderMap,
        body: Body,
    ) -> Self {
        let mut response = Self::new(body).status(status);
        if let Some(reason) = reason {
            response.rare().reason = Some(reason.to_vec());
        }
        response.headers.reserve_exact(headers.len());
        for (name, value) in headers {
            // A name is given only with the first of its values.
            let last_name = || response.headers.last().map(|(name, _)| name.clone());
            let Some(name) = name.or_else(last_name) else { continue };
            if name == DATE {
                response.rare().date = Some(value.clone());
            }
            response.headers.push((name, value));
        }
        response
    }

    /// For a service: one of tine's own responses, whose bodies are all at hand.
    pub(crate) fn into_http(mut self) -> http::Response<Bytes> {
        if self.status != StatusCode::SWITCHING_PROTOCOLS {
            self.vet("a mounted route");
        }
        let bytes = if let Content::Whole(bytes) = self.body.0 { bytes } else { Bytes::new() };
        let mut response = http::Response::new(bytes);
        *response.status_mut() = self.status;
        let content_type =
            self.content_type.map(|value| (CONTENT_TYPE, HeaderValue::from_static(value)));
        response.headers_mut().extend(content_type.into_iter().chain(self.headers));
        response
    }
}

/// A value that is sent as `application/json`.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

/// What a handler may return.
pub trait IntoResponse {
    /// Makes the response.
    fn into_response(self) -> Response;
}

impl IntoResponse for Response {
    #[inline]
    fn into_response(self) -> Response {
        self
    }
}

macro_rules! typed_bodies {
    ($($type:ty => $content_type:expr,)+) => {$(
        impl IntoResponse for $type {
            #[inline]
            fn into_response(self) -> Response {
                Response::typed($content_type, self)
            }
        }
    )+};
}

typed_bodies! {
    &'static str => "text/plain; charset=utf-8",
    String => "text/plain; charset=utf-8",
    Vec<u8> => "application/octet-stream",
    Bytes => "application/octet-stream",
    Body => "application/octet-stream",
}

impl IntoResponse for StatusCode {
    fn into_response(self) -> Response {
        Response::new("").status(self)
    }
}

impl<T: IntoResponse> IntoResponse for (StatusCode, T) {
    fn into_response(self) -> Response {
        self.1.into_response().status(self.0)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        serde_json::to_vec(&self.0)
            .map(|json| Response::typed("application/json", json))
            .into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, format!("{self}\n"))
            .into_response()
            .header("x-content-type-options", "nosniff")
    }
}

/// A [`Refusal`] is sent as it is. Any other error is logged, and gives a 500.
impl<T: IntoResponse, E: Into<Error>> IntoResponse for Result<T, E> {
    #[inline]
    fn into_response(self) -> Response {
        self.map_or_else(|error| Response::for_error(error.into()), T::into_response)
    }
}
