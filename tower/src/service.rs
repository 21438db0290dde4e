//! From a request to the application's response, whatever the version of HTTP.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use tine_http::{IntoResponse, Stream, rules};
use tine_shared::journal::Causes;
use tine_shared::note;
use tine_worker::{Adoptee, Error, Result};
use tower_service::Service;

use crate::body::{BodyRules, ending_event_stream};
use crate::grpc::health;
use crate::{AsyncWorker, catch_future};

/// A tower service for HTTP, such as an `axum::Router` or tonic's `Routes`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tower service for HTTP requests",
    note = "return the router itself, without `into_make_service()` or `into_make_service_with_connect_info()`: tine provides `ConnectInfo<SocketAddr>` anyway"
)]
pub trait Application:
    Service<Request<Body>, Response = Response<Self::Body>, Error: Into<Error>> + Clone + 'static
{
    /// The body of its responses.
    type Body: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static;
}

#[diagnostic::do_not_recommend]
impl<S, B> Application for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<Error>> + Clone + 'static,
    B: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static,
{
    type Body = B;
}

/// What `ConnectInfo` gives for a client on a unix socket. It is in no network, loopback included.
pub(crate) const NO_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// The application, as the connections of a worker share it.
pub(crate) struct Gateway<A> {
    pub worker: AsyncWorker,
    application: RefCell<Option<A>>,
    /// Sessions of HTTP/2 streams, which the engine has yet to take up.
    pub relayed_sessions: RefCell<Vec<(Adoptee, Box<dyn Stream>)>>,
}

impl<A: Application> Gateway<A> {
    pub fn new(worker: AsyncWorker, mut application: A) -> &'static Self {
        // As in `axum::serve`: this builds the routes once, and not for each request.
        if let Some(router) = (&mut application as &mut dyn Any).downcast_mut::<axum::Router>() {
            *router = std::mem::take(router).with_state(());
        }
        let application = RefCell::new(Some(application));
        Box::leak(Box::new(Self { worker, application, relayed_sessions: RefCell::default() }))
    }

    /// The last request is done. A task may be waiting for the application's state to be dropped.
    pub fn drop_application(&self) {
        drop(self.application.take());
    }

    /// `body_rules` are those of the request's body, if it has one.
    #[inline]
    pub async fn respond(
        &self,
        mut request: Request<Body>,
        body_rules: Option<&BodyRules>,
        peer: Option<SocketAddr>,
    ) -> Response<Body> {
        if let Some(response) = health::overrule_check(&request, self.worker) {
            return response;
        }
        let (is_watch, is_get) = (health::is_watch(&request), request.method() == Method::GET);
        request.extensions_mut().insert(ConnectInfo(peer.unwrap_or(NO_ADDRESS)));
        let outcome = catch_future(pin!(self.call(request))).await;
        let response = outcome.flatten().unwrap_or_else(|error| failure(&error));

        let is_event_stream = || {
            let kind = response.headers().get(CONTENT_TYPE);
            kind.is_some_and(|kind| rules::is_event_stream(kind.as_bytes()))
        };
        // Whatever the handler made of the body's error, the client is told the cause.
        if let Some(refusal) = body_rules.and_then(BodyRules::refusal) {
            convert(refusal)
        } else if is_watch {
            response.map(|body| health::watch(body, self.worker))
        } else if is_get && is_event_stream() {
            response.map(|body| ending_event_stream(body, self.worker))
        } else {
            response
        }
    }

    #[inline]
    async fn call(&self, request: Request<Body>) -> Result<Response<Body>> {
        let mut service = self.application.borrow().clone().ok_or("the worker has drained")?;
        poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
        Ok(service.call(request).await.map_err(Into::into)?.map(Body::new))
    }
}

pub(crate) fn failure(error: &Error) -> Response<Body> {
    note!(Error, "a handler failed: {}", Causes(&**error));
    convert(rules::handler_failed())
}

/// tine's own responses all have their bodies at hand.
pub(crate) fn convert(response: impl IntoResponse) -> Response<Body> {
    response.into_response().into_http().unwrap_or_default().map(Body::from)
}
