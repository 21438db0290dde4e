//! From a request to the application's response, whatever the version of HTTP.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Extensions, Method, Request, Response};
use pin_project_lite::pin_project;
use tine_http::{Account, IntoResponse, Stream, rules};
use tine_shared::journal::Causes;
use tine_shared::note;
use tine_worker::{
    Adoptee, Caller, Error, Listener, Result, RouteMeter, Seat, Seats, catch_handler,
};
use tower_service::Service;

use crate::AsyncWorker;
use crate::body::{BodyRules, ending_event_stream};
use crate::grpc::{self, health};
use crate::routes::{Presence, Routed};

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
    application: RefCell<Option<Routed<A>>>,
    /// The engine's task and its seats, once it runs.
    engine: OnceCell<(Waker, Seats)>,
    /// Socket pairs of HTTP/2, which the engine has yet to take up.
    adoptees: RefCell<Vec<(Adoptee, Box<dyn Stream>)>>,
}

impl<A: Application> Gateway<A> {
    pub fn new(worker: AsyncWorker, application: A) -> &'static Self {
        let application = RefCell::new(Some(Routed::new(application, *worker)));
        Box::leak(Box::new(Self {
            worker,
            application,
            engine: OnceCell::new(),
            adoptees: RefCell::default(),
        }))
    }

    pub fn set_engine(&self, task: Waker, seats: Seats) {
        let _ = self.engine.set((task, seats));
    }

    /// See [`Seats::take`].
    pub fn take_seat(&self, newest: BorrowedFd<'_>) -> Option<Seat> {
        self.engine.get()?.1.take(newest)
    }

    /// Has the engine take up a socket, as a connection that is `stream`.
    pub fn adopt(&self, adoptee: Adoptee, stream: Box<dyn Stream>) {
        self.adoptees.borrow_mut().push((adoptee, stream));
        if let Some((task, _)) = self.engine.get() {
            task.wake_by_ref();
        }
    }

    pub fn take_adoptee(&self) -> Option<(Adoptee, Box<dyn Stream>)> {
        self.adoptees.borrow_mut().pop()
    }

    /// The last request is done. A task may be waiting for the application's state to be dropped.
    pub fn drop_application(&self) {
        drop(self.application.take());
        self.worker.drop_listener_routes();
    }

    /// Whether the public routes have one of the paths of health checks.
    pub fn presence(&self, path: &str) -> Presence {
        self.application.borrow().as_ref().map_or(Presence::Absent, |routed| routed.presence(path))
    }

    /// Calls the application. `body_rules` are those of the request's body, if it has one.
    #[inline]
    pub fn respond(
        &self,
        mut request: Request<Body>,
        body_rules: Option<Arc<BodyRules>>,
        caller: Caller,
    ) -> Responding<A::Future> {
        let kind = match request.method() {
            &Method::GET => Kind::Get,
            _ if health::is_watch(&request) => Kind::HealthWatch,
            _ if grpc::has_content_type(request.headers()) => Kind::Grpc,
            _ => Kind::Other,
        };
        let (listener, mut route) = (caller.listener, None);
        add_caller(request.extensions_mut(), caller);
        let call = match health::overrule_check(&request, self.worker) {
            Some(response) => Call::ready(Ok(response)),
            None => catch_handler(|| self.call(request, listener, &mut route))
                .unwrap_or_else(|panic| Call::ready(Err(panic))),
        };
        Responding { call, route, kind, body_rules, worker: self.worker }
    }

    #[inline]
    pub fn call(
        &self,
        request: Request<Body>,
        listener: Option<Listener>,
        route: &mut Option<&'static RouteMeter>,
    ) -> Call<A::Future> {
        let path = request.uri().path();
        if let Some((mut router, known)) =
            listener.and_then(|listener| self.worker.routes_of(listener, path))
        {
            *route = known;
            return Call::Boxed {
                future: Box::pin(async move { Ok(router.call(request).await?) }),
            };
        }
        let Some((mut service, known)) =
            self.application.borrow().as_ref().map(|routed| routed.for_path(path))
        else {
            return Call::ready(Err("the worker has drained".into()));
        };
        *route = known;
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Call::Direct { future: service.call(request) },
            Poll::Ready(Err(error)) => Call::ready(Err(error.into())),
            Poll::Pending => Call::Boxed {
                future: Box::pin(async move {
                    poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
                    Ok(service.call(request).await.map_err(Into::into)?.map(Body::new))
                }),
            },
        }
    }
}

#[inline]
pub(crate) fn add_caller(extensions: &mut Extensions, caller: Caller) {
    extensions.insert(ConnectInfo(caller.peer.unwrap_or(NO_ADDRESS)));
    if let Some(certificate) = caller.certificate {
        extensions.insert(certificate);
    }
    if let Some(listener) = caller.listener {
        extensions.insert(listener);
    }
}

/// What a request is, as far as that matters to its response.
#[derive(Clone, Copy)]
enum Kind {
    Get,
    HealthWatch,
    Grpc,
    Other,
}

pin_project! {
    /// A request's way to its response. It is no `async` block, which would hold the request and the
    /// application's future several times over, and spend a fifth of a request's time on copying them.
    pub(crate) struct Responding<F> {
        #[pin]
        call: Call<F>,
        // Set if it was known before the call, until the first poll tells the engine.
        route: Option<&'static RouteMeter>,
        kind: Kind,
        body_rules: Option<Arc<BodyRules>>,
        worker: AsyncWorker,
    }
}

pin_project! {
    #[project = PinnedCall]
    pub(crate) enum Call<F> {
        Direct { #[pin] future: F },
        Boxed { future: Pin<Box<dyn Future<Output = Result<Response<Body>>>>> },
    }
}

impl<F> Call<F> {
    fn ready(outcome: Result<Response<Body>>) -> Self {
        Self::Boxed { future: Box::pin(std::future::ready(outcome)) }
    }
}

impl<F, B, E> Future for Call<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static,
    E: Into<Error>,
{
    type Output = Result<Response<Body>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            PinnedCall::Direct { future } => {
                future.poll(context).map_ok(|response| response.map(Body::new)).map_err(Into::into)
            }
            PinnedCall::Boxed { future } => future.as_mut().poll(context),
        }
    }
}

impl<F> Responding<F> {
    /// For a response that is not simply the application's.
    pub fn boxed(
        response: impl Future<Output = Result<Response<Body>>> + 'static,
        worker: AsyncWorker,
    ) -> Self {
        Self {
            call: Call::Boxed { future: Box::pin(response) },
            route: None,
            kind: Kind::Other,
            body_rules: None,
            worker,
        }
    }

    /// The charge for the request's body, which may live on in the response.
    pub fn take_account(&self) -> Option<Account> {
        self.body_rules.as_ref()?.take_account()
    }
}

impl<F, B, E> Future for Responding<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static,
    E: Into<Error>,
{
    type Output = Response<Body>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Response<Body>> {
        let this = self.project();
        if let Some(route) = this.route.take() {
            route.claim_request();
        }
        let mut response = match catch_handler(|| this.call.poll(context)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Ok(response))) => response,
            Ok(Poll::Ready(Err(error))) if !matches!(this.kind, Kind::Get | Kind::Other) => {
                grpc::as_status(error).unwrap_or_else(|error| failure(&error))
            }
            Ok(Poll::Ready(Err(error))) | Err(error) => failure(&error),
        };
        // Whatever the handler made of the body's error, the client is told the cause.
        if let Some(refusal) = this.body_rules.as_deref().and_then(BodyRules::refusal) {
            return Poll::Ready(convert(refusal));
        }
        let is_event_stream = is_endless_event_stream(&response);
        if is_event_stream {
            let (name, value) = rules::NO_BUFFERING;
            response.headers_mut().entry(name).or_insert(value);
        }
        let wrap = match this.kind {
            Kind::HealthWatch => health::watch,
            Kind::Get if is_event_stream => ending_event_stream,
            Kind::Get | Kind::Grpc | Kind::Other => return Poll::Ready(response),
        };
        *response.body_mut() = wrap(std::mem::take(response.body_mut()), *this.worker);
        Poll::Ready(response)
    }
}

/// One that has a length is no stream, and would not be whole if it were ended early.
#[inline]
fn is_endless_event_stream(response: &Response<Body>) -> bool {
    response.body().size_hint().exact().is_none()
        && (response.headers().get(CONTENT_TYPE))
            .is_some_and(|kind| rules::is_event_stream(kind.as_bytes()))
}

pub(crate) fn failure(error: &Error) -> Response<Body> {
    note!(Error, "a handler failed: {}", Causes(&**error));
    convert(rules::handler_failed())
}

/// tine's own responses all have their bodies at hand.
pub(crate) fn convert(response: impl IntoResponse) -> Response<Body> {
    response.into_response().into_http().unwrap_or_default().map(Body::from)
}
