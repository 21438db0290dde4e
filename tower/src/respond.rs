//! From hyper's request to the application's response, with tine's own rules around it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::header::{CONNECTION, HeaderValue, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tine_http::{IntoResponse, Refusal, answer_for_server, vet_head};
use tine_shared::journal::Causes;
use tine_shared::note;
use tine_worker::{Error, Phase, Result};
use tower_service::Service;

use crate::hub::Hub;
use crate::io::Flow;
use crate::outbound::{Ledger, Outbound};
use crate::sessions::{self, Takeover};
use crate::{catch_future, grpc_health, inbound};

type Responding<T> = Pin<Box<dyn Future<Output = T>>>;
pub(crate) type Call = Box<dyn Fn(Request<Body>) -> Responding<Result<Response<Body>>>>;

/// A tower service for HTTP, such as an `axum::Router` or tonic's `Routes`.
pub trait Application:
    Service<Request<Body>, Response = Response<Self::Body>, Error: Into<Error>> + Clone + 'static
{
    /// The body of its responses.
    type Body: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static;
}

impl<S, B> Application for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<Error>> + Clone + 'static,
    B: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static,
{
    type Body = B;
}

pub(crate) fn erase(application: impl Application) -> Call {
    Box::new(move |request| {
        let mut service = application.clone();
        Box::pin(async move {
            poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
            Ok(service.call(request).await.map_err(Into::into)?.map(Body::new))
        })
    })
}

/// One client, as hyper's service.
#[derive(Clone)]
pub(crate) struct Peer(Rc<PeerState>);

pub(crate) struct PeerState {
    pub hub: &'static Hub,
    pub flow: Flow,
    pub address: Option<SocketAddr>,
    is_tls: bool,
    pub is_http_2: Cell<bool>,

    /// Set when a request has reached a session's route.
    pub takeover: RefCell<Option<Takeover>>,
}

impl Deref for Peer {
    type Target = PeerState;

    fn deref(&self) -> &PeerState {
        &self.0
    }
}

impl hyper::service::Service<Request<Incoming>> for Peer {
    type Response = Response<Outbound>;
    type Error = Infallible;
    type Future = Responding<Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        // Now, and not at the first poll: from here on the connection is not idle.
        let (peer, ledger) = (self.clone(), Ledger::open(self, &request));
        Box::pin(async move { Ok(peer.respond(request, ledger).await) })
    }
}

impl Peer {
    pub fn new(hub: &'static Hub, flow: Flow, address: Option<SocketAddr>, is_tls: bool) -> Self {
        let (is_http_2, takeover) = Default::default();
        Self(Rc::new(PeerState { hub, flow, address, is_tls, is_http_2, takeover }))
    }

    /// The state of TLS and of HTTP/2 is private to rustls and h2.
    pub fn can_move(&self) -> bool {
        !self.is_tls && !self.is_http_2.get()
    }

    async fn respond(self, request: Request<Incoming>, mut ledger: Ledger) -> Response<Outbound> {
        let worker = self.hub.worker;
        let (mut request, verdict) = inbound::wrap(request, &self);
        let mut response = match self.own_answer(&mut request) {
            Some(response) => {
                drop(request);
                response
            }
            None => {
                ledger.activate();
                self.address.map(|address| request.extensions_mut().insert(ConnectInfo(address)));
                let is_watch = grpc_health::is_watch(&request);
                match catch_future((self.hub.call)(request)).await.flatten() {
                    Ok(response) if is_watch => {
                        response.map(|body| grpc_health::watch(body, worker))
                    }
                    Ok(response) => response,
                    Err(error) => failure(&error),
                }
            }
        };
        // Whatever the handler made of the body's error, the client is told the cause.
        if let Some(refusal) = verdict.and_then(|verdict| verdict.refusal()) {
            response = convert(refusal.into_response());
        }
        if let Some(takeover) = Takeover::asked_for(&mut response) {
            if !self.is_http_2.get() {
                self.takeover.replace(Some(takeover));
                return pending().await;
            }
            response =
                sessions::relay(&self, takeover).await.unwrap_or_else(|error| failure(&error));
        }

        // After a 101 the connection is no longer HTTP's to close.
        if self.is_last_response() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let has_upgrade = response.headers().contains_key(UPGRADE);
            let options = if has_upgrade { "close, Upgrade" } else { "close" };
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static(options));
        }

        ledger.attach(response)
    }

    fn own_answer(&self, request: &mut Request<Body>) -> Option<Response<Body>> {
        if let Err(refusal) = vet_head(request) {
            self.flow.lock().is_tainted |= !self.is_http_2.get();
            return Some(convert(refusal.into_response()));
        }
        let worker = self.hub.worker;
        let is_stopping = worker.is_server_stopping();
        (is_stopping.then(|| grpc_health::not_serving(request, worker)).flatten()).or_else(|| {
            answer_for_server(*worker, request.method(), request.uri().path(), is_stopping)
                .map(convert)
        })
    }

    fn is_last_response(&self) -> bool {
        let (phase, worker) = (self.hub.phase.get(), self.hub.worker);
        let is_ending = worker.is_server_stopping()
            || phase >= Phase::Drain
            || (phase == Phase::Retire && self.is_tls);
        !self.is_http_2.get()
            && (is_ending || worker.settings().keep_alive.is_zero() || self.flow.lock().is_tainted)
    }
}

/// tine's own responses all have their bodies at hand.
fn convert(response: tine_http::Response) -> Response<Body> {
    response.into_http().unwrap_or_default().map(Body::from)
}

fn failure(error: &Error) -> Response<Body> {
    note!(Error, "a handler failed: {}", Causes(&**error));
    convert(
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "internal server error").into_response(),
    )
}
