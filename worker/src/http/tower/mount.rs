//! tine's movable sessions as axum routes.
//!
//! The route's handler opens the session, so middleware sees the status that the client will get.
//! A session cannot leave its thread, as a response must be able to. So the response carries a ticket.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams};
use axum::response::IntoResponse;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Response, StatusCode, request, response};

use super::{catch_future, response_body};
use crate::http::app::App;
use crate::http::request::service::Outcome;
use crate::http::stream::Stream;
use crate::http::stream::session::{Client, Session};
use crate::http::tower::gateway::{NO_ADDRESS, convert, failure};
use crate::http::tower::worker::AsyncWorker;
use crate::{Caller, Result};

thread_local! {
    /// What set-up has mounted so far, and then the context that holds it.
    static ROUTERS: RefCell<Vec<crate::Router>> = RefCell::default();
    static APP: Cell<Option<&'static App>> = const { Cell::new(None) };
    /// The sessions whose responses are on their way through the middleware, by their tickets' numbers.
    static OPENING: RefCell<BTreeMap<u64, Box<dyn Stream>>> = RefCell::default();
    static ISSUED: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn take_routers() -> Vec<crate::Router> {
    ROUTERS.take()
}

/// Returns its number.
pub(crate) fn register(router: crate::Router) -> usize {
    ROUTERS.with_borrow_mut(|routers| {
        routers.push(router);
        routers.len() - 1
    })
}

pub(crate) fn serve_through(app: &'static App) {
    APP.set(Some(app));
}

impl AsyncWorker {
    /// Turns the WebSockets and event streams of `sessions` into axum routes, to be merged into
    /// the application's router, or nested. Call it during set-up.
    ///
    /// Middleware applies as to any route. The session sees the request as that has left it, with its
    /// [extensions](crate::Request::extension) and the parameters of any prefix.
    pub fn mount<S: Clone + Send + Sync + 'static>(
        self,
        mut sessions: crate::Router,
    ) -> axum::Router<S> {
        let (paths, number) = (sessions.stream_paths(), register(sessions));
        let route = axum::routing::get(move |head| open_session(number, head));
        paths.iter().fold(axum::Router::new(), |router, path| router.route(path, route.clone()))
    }
}

pub(crate) async fn open_session(mount: usize, mut head: request::Parts) -> Response<Body> {
    let params = match RawPathParams::from_request_parts(&mut head, &()).await {
        Ok(params) => params.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        Err(rejection) => return rejection.into_response(),
    };
    let Some(app) = APP.get() else {
        return failure(&"a mounted route is served only on the worker's own runtime".into());
    };
    let peer = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
    let peer = peer.filter(|&peer| peer != NO_ADDRESS);
    let caller = Caller {
        peer,
        certificate: head.extensions.get().cloned(),
        listener: head.extensions.get().copied(),
        ..Caller::default()
    };
    let Outcome { response, stream, .. } = app.open_mounted(mount, head, params, caller);
    let mut response = convert(response);
    if response.status().is_success() {
        *response.body_mut() = response_body::of_unknown_length();
    }
    if let Some(session) = stream {
        let ticket = Ticket { number: ISSUED.replace(ISSUED.get() + 1), status: response.status() };
        OPENING.with_borrow_mut(|opening| opening.insert(ticket.number, session));
        response.extensions_mut().insert(Arc::new(ticket));
    }
    response
}

/// Stands for a session. If its response is lost, so is the session.
struct Ticket {
    number: u64,
    status: StatusCode,
}

impl Ticket {
    fn redeem(&self) -> Option<Box<dyn Stream>> {
        OPENING.try_with(|opening| opening.borrow_mut().remove(&self.number)).ok()?
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.redeem();
    }
}

/// The session that a response opens, if it opens one.
#[inline]
pub(crate) fn take_session(response: &mut response::Parts) -> Option<Box<dyn Stream>> {
    let ticket = response.extensions.remove::<Arc<Ticket>>()?;
    // A middleware that changes the status has turned the request down.
    let session = ticket.redeem().filter(|_| response.status == ticket.status)?;
    // These describe the empty body that the middleware saw, and not the stream.
    response.headers.remove(CONTENT_LENGTH);
    response.headers.remove(CONTENT_ENCODING);
    Some(session)
}

/// Lets a [`Session`] in a tower service wait for a future.
pub trait ClientExt<S: Session> {
    /// Like [`Client::offload`], for a future, which runs on the worker's runtime.
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    );
}

impl<S: Session> ClientExt<S> for Client<'_, S> {
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    ) {
        let completion = self.defer(done);
        tokio::spawn(async { completion.complete(catch_future(pin!(work)).await) });
    }
}
