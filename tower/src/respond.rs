//! From hyper's request to the application's response, with tine's own rules around it.

use std::any::Any;
use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::header::{CONNECTION, HeaderValue, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tine_http::{IntoResponse, answer_for_server, rules};
use tine_shared::journal::Causes;
use tine_shared::note;
use tine_worker::{Error, Result};
use tower_service::Service;

use crate::inbound::{self, Verdict};
use crate::outbound::{Ledger, Outbound};
use crate::peer::Peer;
use crate::sessions::{self, Takeover};
use crate::{catch_future, grpc_health};

type Responding = Pin<Box<dyn Future<Output = Result<Response<Outbound>, Infallible>>>>;
/// An [`Application`] of any type.
pub(crate) type Call = Box<dyn Fn(Exchange, Request<Body>) -> Responding>;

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

pub(crate) fn erase(mut application: impl Application) -> Call {
    // As in `axum::serve`: this builds the routes once, and not for each request.
    if let Some(router) = (&mut application as &mut dyn Any).downcast_mut::<axum::Router>() {
        *router = std::mem::take(router).with_state(());
    }
    Box::new(move |exchange, request| {
        let mut service = application.clone();
        Box::pin(async move {
            let outcome = catch_future(pin!(async {
                poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
                Ok(service.call(request).await.map_err(Into::into)?.map(Body::new))
            }))
            .await;
            match exchange.review(outcome.flatten()) {
                Reviewed::Response(response) => Ok(exchange.finish(response)),
                Reviewed::Session(takeover) => Box::pin(exchange.open_session(takeover)).await,
            }
        })
    })
}

impl hyper::service::Service<Request<Incoming>> for Peer {
    type Response = Response<Outbound>;
    type Error = Infallible;
    type Future = Responding;

    fn call(&self, request: Request<Incoming>) -> Responding {
        // Now, and not at the first poll: from here on the connection is not idle.
        let ledger = Ledger::open(self, &request);
        let is_watch = grpc_health::is_watch(&request);
        let (mut request, verdict) = inbound::wrap(request, self);
        let mut exchange = Exchange { peer: self.clone(), ledger, verdict, is_watch };
        if let Some(response) = own_answer(self, &mut request) {
            drop(request);
            return Box::pin(std::future::ready(Ok(exchange.finish(response))));
        }
        exchange.ledger.activate();
        self.address.map(|address| request.extensions_mut().insert(ConnectInfo(address)));
        (self.hub.call)(exchange, request)
    }
}

/// The response to a request that is not to reach the application.
fn own_answer(peer: &Peer, request: &mut Request<Body>) -> Option<Response<Body>> {
    if let Err(refusal) = rules::vet_head(request) {
        peer.flow.lock().is_tainted |= !peer.is_http_2.get();
        return Some(convert(refusal));
    }
    let worker = peer.hub.worker;
    let is_stopping = worker.is_server_stopping();
    let header = |name: &str| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
    (is_stopping.then(|| grpc_health::not_serving(request, worker)).flatten()).or_else(|| {
        answer_for_server(*worker, request.method(), request.uri().path(), is_stopping, header)
            .map(convert)
    })
}

/// What is kept of a request while the application has it.
pub(crate) struct Exchange {
    peer: Peer,
    ledger: Ledger,
    verdict: Option<Arc<Verdict>>,
    is_watch: bool,
}

enum Reviewed {
    Response(Response<Body>),
    Session(Takeover),
}

impl Exchange {
    #[inline]
    fn review(&self, outcome: Result<Response<Body>>) -> Reviewed {
        let mut response = outcome.unwrap_or_else(|error| failure(&error));
        // Whatever the handler made of the body's error, the client is told the cause.
        if let Some(refusal) = self.verdict.as_ref().and_then(|verdict| verdict.refusal()) {
            response = convert(refusal);
        } else if self.is_watch {
            response = response.map(|body| grpc_health::watch(body, self.peer.hub.worker));
        }
        Takeover::asked_for(&mut response).map_or(Reviewed::Response(response), Reviewed::Session)
    }

    async fn open_session(self, takeover: Takeover) -> Result<Response<Outbound>, Infallible> {
        if self.peer.is_http_2.get() {
            let response = sessions::relay(&self.peer, takeover).await;
            return Ok(self.finish(response.unwrap_or_else(|error| failure(&error))));
        }
        // The connection's task takes it from here, and drops this future.
        self.peer.takeover.replace(Some(takeover));
        pending().await
    }

    #[inline]
    fn finish(self, mut response: Response<Body>) -> Response<Outbound> {
        // After a 101 the connection is no longer HTTP's to close.
        if self.peer.is_last_response() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let has_upgrade = response.headers().contains_key(UPGRADE);
            let options = if has_upgrade { "close, Upgrade" } else { "close" };
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static(options));
        }
        self.ledger.attach(response)
    }
}

/// tine's own responses all have their bodies at hand.
fn convert(response: impl IntoResponse) -> Response<Body> {
    response.into_response().into_http().unwrap_or_default().map(Body::from)
}

fn failure(error: &Error) -> Response<Body> {
    note!(Error, "a handler failed: {}", Causes(&**error));
    convert(rules::handler_failed())
}
