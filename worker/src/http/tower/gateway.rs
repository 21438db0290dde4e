//! From a request to the application's response, whatever the version of HTTP.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::request::Parts;
use http::{Extensions, Request, Response};
use hyper::ext::ReasonPhrase;
use pin_project_lite::pin_project;
use tine_shared::journal::Causes;
use tine_shared::{Moment, note};
use tonic::Status;
#[cfg(feature = "grpc")]
use tonic::transport::server::TcpConnectInfo;
use tower_service::Service;

use super::mount::HomeLoop;
use super::placement::{self, OnRuntime};
use super::request_body::BodyRules;
use super::routes::Routed;
use super::upgrade::Upgrade;
use super::{AsyncWorker, grpc_health, mount, request_body, response_body};
use crate::http::request::admission::Admission;
use crate::http::request::grpc::Resemblance;
use crate::http::request::service::Outcome;
use crate::http::request::upload::Upload;
use crate::http::request::{grpc, service};
use crate::http::response::IntoResponse;
use crate::http::tower::routes::Presence;
use crate::http::{Http, rules};
use crate::{Caller, Error, Link, Listener, Result, RouteMeter, Worker, catch_handler};

/// A tower service for HTTP, such as an `axum::Router` or tonic's `Routes`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tower service for HTTP requests",
    note = "return the router itself, without `into_make_service()` or `into_make_service_with_connect_info()`: tine provides `ConnectInfo<SocketAddr>` anyway"
)]
pub trait Application:
    Service<Request<Body>, Response = Response<Self::Body>, Error: Into<Error>, Future: Send>
    + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static;
}

#[diagnostic::do_not_recommend]
impl<S, B> Application for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<Error>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: HttpBody<Data = Bytes, Error: Into<Error>> + Send + 'static,
{
    type Body = B;
}

/// What `ConnectInfo` gives for a client on a unix socket. It is in no network, loopback included.
pub(crate) const NO_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

type LocalWork = Pin<Box<dyn Future<Output = ()>>>;

/// The application, as the connections of an event loop share it.
pub(crate) struct Gateway<A> {
    pub worker: AsyncWorker,
    application: RefCell<Option<Routed<A>>>,
    listeners: RefCell<BTreeMap<String, Routed<axum::Router>>>,
    /// Set if the application has sessions.
    home: Option<HomeLoop>,
    /// Set if handlers can run on the runtime: the route of all requests, where it has none that can be seen.
    only_route: Option<&'static RouteMeter>,
    /// Work that belongs to no connection. Polling some may add more, so what is new waits apart.
    spawned: RefCell<FuturesUnordered<LocalWork>>,
    newly_spawned: RefCell<Vec<LocalWork>>,
}

impl<A: Application> Gateway<A> {
    /// `own` is the worker as the calling event loop sees it.
    pub(super) fn new(
        worker: AsyncWorker,
        own: Worker,
        application: A,
        listeners: BTreeMap<String, axum::Router>,
        home: Option<HomeLoop>,
    ) -> &'static Self {
        let has_threads = worker.has_runtime_threads();
        let application = Routed::new(application, own, has_threads);
        let listeners = listeners
            .into_iter()
            .map(|(name, routes)| (name, Routed::new(routes, own, has_threads)));
        Box::leak(Box::new(Self {
            worker,
            only_route: (has_threads && !application.is_router()).then(|| own.other_route_meter()),
            application: Some(application).into(),
            listeners: RefCell::new(listeners.collect()),
            home,
            spawned: RefCell::default(),
            newly_spawned: RefCell::default(),
        }))
    }

    pub fn has_health_route(&self, listener: Listener, path: &str) -> bool {
        self.listeners
            .borrow()
            .get(listener.name())
            .is_some_and(|routes| routes.presence(path) == Presence::Present)
    }

    /// Whether the public routes have one of the paths of health checks.
    pub fn presence(&self, path: &str) -> Presence {
        self.application.borrow().as_ref().map_or(Presence::Absent, |routed| routed.presence(path))
    }

    #[inline]
    pub fn route(
        &self,
        request: Request<Body>,
        listener: Option<Listener>,
        route: &mut Option<&'static RouteMeter>,
    ) -> Call<A::Future> {
        let path = request.uri().path();
        if let Some((mut router, known)) =
            listener.and_then(|own| Some(self.listeners.borrow().get(own.name())?.for_path(path)))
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
        *route = known.or(self.only_route);
        if let Some(route) = self.only_route.filter(|route| !placement::belongs_on_loop(route)) {
            return Call::boxed(async move {
                OnRuntime::spawn(route, call_when_ready(service, request)).await
            });
        }
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Call::Direct { future: service.call(request) },
            Poll::Ready(Err(error)) => Call::ready(Err(error.into())),
            Poll::Pending => Call::boxed(call_when_ready(service, request)),
        }
    }
}

async fn call_when_ready(
    mut service: impl Application,
    request: Request<Body>,
) -> Result<Response<Body>> {
    poll_fn(|context| service.poll_ready(context).map_err(Into::into)).await?;
    let responding = service.call(request);
    Ok(responding.await.map_err(Into::into)?.map(Body::new))
}

impl<A: Application> service::Service for Gateway<A> {
    #[inline]
    fn call(
        &'static self,
        admission: &Admission,
        mut head: Parts,
        upload: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> service::Responding {
        let (grpc, listener, mut route) = (Resemblance::of(&head), caller.listener, None);
        #[cfg(feature = "grpc")]
        if grpc != Resemblance::None {
            head.extensions.insert(TcpConnectInfo { local_addr: None, remote_addr: caller.peer });
        }
        add_caller(&mut head.extensions, caller);
        if let Some(home) = &self.home {
            head.extensions.insert(home.clone());
        }
        let upgrade = Upgrade::offer(&mut head, link);
        let (body, body_rules) =
            request_body::with_rules(upload, &mut head, grpc, self.worker, link.context());
        let is_grpc_health =
            grpc != Resemblance::None && head.uri.path().starts_with(grpc::HEALTH_SERVICE);
        let request = Request::from_parts(head, body);
        let call = catch_handler(|| match admission {
            Admission::HealthCheck => {
                Call::boxed(self.check_health(request.into_parts().0, listener))
            }
            _ if is_grpc_health => grpc_health::overrule(request, self.worker, |request| {
                self.route(request, listener, &mut route)
            }),
            _ => self.route(request, listener, &mut route),
        });
        if let (Some(rules), Some(route)) = (&body_rules, route) {
            rules.set_route(route.pattern);
        }
        let call = call.unwrap_or_else(|panic| Call::ready(Err(panic)));
        let is_timed = self.worker.has_runtime_threads();
        Box::pin(Responding { call, route, is_timed, grpc, body_rules, upgrade })
    }

    fn is_grpc_health(&self, path: &str, caller: &Caller) -> bool {
        [grpc::HEALTH_CHECK, grpc::HEALTH_WATCH].contains(&path)
            && (!caller.lacks_certificate || self.presence(grpc::HEALTH_CHECK) == Presence::Present)
    }

    fn spawn(&self, mut work: Pin<Box<dyn Future<Output = ()>>>, alarm: Option<Moment>) {
        let mut alarm = alarm.map(|due| self.worker.sleep(due - Moment::now()));
        self.newly_spawned.borrow_mut().push(Box::pin(poll_fn(move |context| {
            alarm.take_if(|alarm| alarm.as_mut().poll(context).is_ready());
            work.as_mut().poll(context)
        })));
    }

    fn run_spawned(&self, waker: &Waker) {
        let mut spawned = self.spawned.borrow_mut();
        loop {
            spawned.extend(self.newly_spawned.take());
            while let Poll::Ready(Some(())) =
                spawned.poll_next_unpin(&mut Context::from_waker(waker))
            {}
            if self.newly_spawned.borrow().is_empty() {
                return;
            }
        }
    }

    fn drop_application(&self) {
        drop((self.application.take(), self.listeners.take()));
    }
}

#[inline]
fn add_caller(extensions: &mut Extensions, caller: Caller) {
    extensions.insert(ConnectInfo(caller.peer.unwrap_or(NO_ADDRESS)));
    if let Some(certificate) = caller.certificate {
        extensions.insert(certificate);
    }
    if let Some(listener) = caller.listener {
        extensions.insert(listener);
    }
    if let Some(resume) = caller.resume {
        extensions.insert(resume);
    }
}

pin_project! {
    /// A request's way to its response. It is no `async` block, which would hold the request and the
    /// application's future several times over, and spend a fifth of a request's time on copying them.
    struct Responding<F> {
        #[pin]
        call: Call<F>,
        // Set once it is known.
        route: Option<&'static RouteMeter>,
        // Whether a handler that holds its thread has another place to go.
        is_timed: bool,
        grpc: Resemblance,
        body_rules: Option<Arc<BodyRules>>,
        upgrade: Option<Box<Upgrade>>,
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
    pub fn boxed(future: impl Future<Output = Result<Response<Body>>> + 'static) -> Self {
        Self::Boxed { future: Box::pin(future) }
    }

    pub fn ready(outcome: Result<Response<Body>>) -> Self {
        Self::boxed(std::future::ready(outcome))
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

impl<F> Future for Responding<F>
where
    Call<F>: Future<Output = Result<Response<Body>>>,
{
    type Output = Outcome;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let this = self.project();
        if let Some(route) = this.route {
            route.claim_request();
        }
        let began = this.is_timed.then(Moment::now);
        let polled = catch_handler(|| this.call.poll(context));
        if let Some(began) = began {
            *this.route = this.route.or_else(RouteMeter::of_polled_request);
            placement::note_poll(Moment::now() - began, *this.route);
        }
        let response = match polled {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Ok(response))) => response,
            Ok(Poll::Ready(Err(error))) if *this.grpc != Resemblance::None => {
                Status::try_from_error(error)
                    .map_or_else(|error| failure(&error), Status::into_http)
            }
            Ok(Poll::Ready(Err(error))) | Err(error) => failure(&error),
        };
        // Whatever the handler made of the body's error, the client is told the cause.
        if let Some(refusal) = this.body_rules.as_deref().and_then(BodyRules::refusal) {
            return Poll::Ready(refusal.into());
        }
        let (mut head, body) = response.into_parts();
        let stream = mount::take_session(&mut head).or_else(|| this.upgrade.take()?.accept(&head));
        let body = if stream.is_some() {
            Default::default()
        } else {
            response_body::for_engine(body, context)
        };
        let reason = head.extensions.get::<ReasonPhrase>().map(ReasonPhrase::as_bytes);
        let response = crate::Response::from_http(head.status, reason, head.headers, body);
        Poll::Ready(Outcome {
            response,
            stream,
            account: this.body_rules.as_ref().and_then(|rules| rules.take_account()),
        })
    }
}

pub(crate) fn failure(error: &Error) -> Response<Body> {
    note!(Error, "a handler failed: {}", Causes(&**error));
    convert(rules::handler_failed())
}

/// tine's own responses all have their bodies at hand.
pub(crate) fn convert(response: impl IntoResponse) -> Response<Body> {
    response.into_response().into_http().map(Body::from)
}
