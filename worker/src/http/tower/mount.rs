//! tine's movable sessions as axum routes.
//!
//! The route's handler opens the session, so middleware sees the status that the client will get.
//! It may run on any thread, but a session cannot leave its connection's event loop. So the session is made
//! there, and the response carries a ticket.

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
use tokio::sync::{mpsc, oneshot};

use super::{catch_future, response_body};
use crate::http::app::App;
use crate::http::request::service::Outcome;
use crate::http::stream::Stream;
use crate::http::stream::session::{Client, Session};
use crate::http::tower::gateway::{NO_ADDRESS, convert, failure};
use crate::http::tower::worker::AsyncWorker;
use crate::{Caller, Result};

thread_local! {
    /// The sessions whose responses are on their way through the middleware, by their tickets' numbers.
    static OPENING: RefCell<BTreeMap<u64, Box<dyn Stream>>> = RefCell::default();
    static ISSUED: Cell<u64> = const { Cell::new(0) };
}

type Call = Box<dyn FnOnce(&'static App) + Send>;

/// The way to a request's event loop. Each request has at most two calls on it.
#[derive(Clone)]
pub(super) struct HomeLoop(mpsc::UnboundedSender<Call>);

impl HomeLoop {
    /// Also returns the calls, for the event loop to make.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (sender, calls) = mpsc::unbounded_channel();
        (Self(sender), calls)
    }

    fn call(&self, call: impl FnOnce(&'static App) + Send + 'static) {
        let _ = self.0.send(Box::new(call));
    }
}

impl AsyncWorker {
    /// Turns the WebSockets and event streams of `sessions` into axum routes, to be merged into
    /// the application's router, or nested. Call it during set-up.
    ///
    /// Middleware applies as to any route. The session sees the request as that has left it, with its
    /// [extensions](crate::Request::extension) and the parameters of any prefix.
    pub fn mount<S: Clone + Send + Sync + 'static>(
        self,
        sessions: crate::Router,
    ) -> axum::Router<S> {
        let (number, paths) = self.register(sessions);
        let route = axum::routing::get(move |head| open_session(number, head));
        paths.iter().fold(axum::Router::new(), |router, path| router.route(path, route.clone()))
    }
}

pub(crate) async fn open_session(mount: usize, mut head: request::Parts) -> Response<Body> {
    let params = match RawPathParams::from_request_parts(&mut head, &()).await {
        Ok(params) => params.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        Err(rejection) => return rejection.into_response(),
    };
    let (opened, response) = oneshot::channel();
    if let Some(home) = head.extensions.remove::<HomeLoop>() {
        home.clone()
            .call(move |app| drop(opened.send(open_at_home(app, home, mount, head, params))));
    } else {
        drop(opened);
    }
    let lost = |_| {
        failure(
            &"a mounted route needs its request's extensions, and to be mounted during set-up"
                .into(),
        )
    };
    response.await.unwrap_or_else(lost)
}

fn open_at_home(
    app: &'static App,
    home: HomeLoop,
    mount: usize,
    head: request::Parts,
    params: Vec<(String, String)>,
) -> Response<Body> {
    let peer = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
    let peer = peer.filter(|&peer| peer != NO_ADDRESS);
    let caller = Caller {
        peer,
        certificate: head.extensions.get().cloned(),
        listener: head.extensions.get().copied(),
        resume: head.extensions.get().cloned(),
        ..Caller::default()
    };
    let Outcome { response, stream, .. } = app.open_mounted(mount, head, params, caller);
    let mut response = convert(response);
    if response.status().is_success() {
        *response.body_mut() = response_body::of_unknown_length();
    }
    if let Some(session) = stream {
        let ticket =
            Ticket { number: ISSUED.replace(ISSUED.get() + 1), status: response.status(), home };
        OPENING.with_borrow_mut(|opening| opening.insert(ticket.number, session));
        response.extensions_mut().insert(Arc::new(ticket));
    }
    response
}

/// Stands for a session. If its response is lost, so is the session.
struct Ticket {
    number: u64,
    status: StatusCode,
    home: HomeLoop,
}

fn redeem(number: u64) -> Option<Box<dyn Stream>> {
    OPENING.with_borrow_mut(|opening| opening.remove(&number))
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let number = self.number;
        self.home.call(move |_| drop(redeem(number)));
    }
}

/// The session that a response opens, if it opens one.
#[inline]
pub(crate) fn take_session(response: &mut response::Parts) -> Option<Box<dyn Stream>> {
    let ticket = response.extensions.remove::<Arc<Ticket>>()?;
    // A middleware that changes the status has turned the request down.
    let session = redeem(ticket.number).filter(|_| response.status == ticket.status)?;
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
