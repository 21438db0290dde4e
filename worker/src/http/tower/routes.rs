//! Learning which route of an axum router a request is on, for the metrics, the log and `ctl requests`.
//!
//! axum tells that only to what is inside the router, so each route gets a layer. That is a tenth of a small
//! request's work, so a path that has turned out to be a whole pattern goes to the router as it was. The same
//! layer sends a route's handlers to the runtime, if that is their [place](super::placement).

use std::any::Any;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::{MatchedPath, Request};
use axum::middleware::{Next, from_fn};
use axum::{Extension, Router};
use futures_util::future::Either;
use tonic::service::Routes;
use tower_layer::layer_fn;
use tower_service::Service;

use super::placement::{self, OnRuntime};
use super::request_body::BodyRules;
use crate::http::request::grpc;
use crate::{RouteMeter, Worker, lock};

/// Whether an application has a route for one of the paths of health checks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Present,
    /// A fallback or a parameter does not count.
    Absent,
    /// The application is no router, though there may be one within it.
    Unknown,
}

/// The patterns without a parameter that requests have met so far.
type FixedPaths = Mutex<BTreeMap<&'static str, &'static RouteMeter>>;

/// As in `axum::serve`: this builds a router's routes once, and not for each request. So all its copies share
/// the state of the application's own layers.
pub(super) fn build_once<A: Any>(mut application: A) -> A {
    if let Some(router) = as_router(&mut application) {
        *router = std::mem::take(router).with_state(());
    }
    application
}

/// One event loop's copy of an application, whose routes tine can see if it is axum's or tonic's router.
#[derive(Debug)]
pub(crate) struct Routed<A> {
    plain: A,
    layered: A,
    fixed: &'static FixedPaths,
    has_runtime_threads: bool,
    /// The paths of health checks that it has routes for. `None` if it is no router.
    health_routes: Option<Vec<&'static str>>,
}

impl<A: Any + Clone> Routed<A> {
    pub fn new(mut plain: A, worker: Worker, has_runtime_threads: bool) -> Self {
        let health_routes = as_router(&mut plain).map(|router| find_health_routes(router, worker));
        let (mut layered, fixed) = (plain.clone(), &*Box::leak(Box::default()));
        if let Some(router) = as_router(&mut layered) {
            let layer = layer_fn(move |route| Named {
                route,
                meter: Box::leak(Box::default()),
                fixed,
                worker,
                has_runtime_threads,
            });
            *router = std::mem::take(router).layer(layer);
        }
        Self { plain, layered, fixed, has_runtime_threads, health_routes }
    }

    pub fn is_router(&self) -> bool {
        self.health_routes.is_some()
    }

    pub fn presence(&self, health_path: &str) -> Presence {
        match &self.health_routes {
            Some(paths) if paths.contains(&health_path) => Presence::Present,
            Some(_) => Presence::Absent,
            None => Presence::Unknown,
        }
    }

    /// The service to call for a path, and its route if that is known already.
    #[inline]
    pub fn for_path(&self, path: &str) -> (A, Option<&'static RouteMeter>) {
        let meter = lock(self.fixed).get(path).copied();
        let is_plain = meter
            .is_some_and(|meter| !self.has_runtime_threads || placement::belongs_on_loop(meter));
        (if is_plain { self.plain.clone() } else { self.layered.clone() }, meter)
    }
}

/// A router tells only a request which route it is on. So a copy gets a layer that answers with that, in
/// front of all of the application's code.
fn find_health_routes(router: &Router, worker: Worker) -> Vec<&'static str> {
    let tell = async |route: Option<MatchedPath>, _: Request, _: Next| (route.map(Extension), ());
    let mut telling = router.clone().layer(from_fn(tell));
    let mut route_of = |path: &str| {
        let answering = pin!(telling.call(Request::get(path).body(Body::empty()).ok()?));
        match answering.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(mut response)) => response.extensions_mut().remove::<MatchedPath>(),
            Poll::Pending => None,
        }
    };
    let has_grpc = route_of(grpc::HEALTH_CHECK)
        .is_some_and(|route| route.as_str().starts_with(grpc::HEALTH_SERVICE));
    let settings = worker.settings();
    let paths =
        [&settings.health_path, &settings.live_path].into_iter().filter_map(Option::as_deref);
    let routed = paths.filter(|path| route_of(path).is_some_and(|route| route.as_str() == *path));
    routed.chain(has_grpc.then_some(grpc::HEALTH_CHECK)).collect()
}

fn as_router(application: &mut dyn Any) -> Option<&mut Router> {
    if application.is::<Routes>() {
        application.downcast_mut().map(Routes::axum_router_mut)
    } else {
        application.downcast_mut()
    }
}

#[derive(Clone)]
struct Named<S> {
    route: S,
    meter: &'static OnceLock<&'static RouteMeter>,
    fixed: &'static FixedPaths,
    worker: Worker,
    has_runtime_threads: bool,
}

impl<S> Named<S> {
    #[cold]
    fn find_meter(&self, request: &Request) -> &'static RouteMeter {
        // Within a `nest_service` or a fallback there is no pattern.
        let Some(pattern) = request.extensions().get::<MatchedPath>() else {
            return self.worker.other_route_meter();
        };
        let meter = self.worker.route_meter(pattern.as_str());
        if !meter.pattern.contains('{') {
            lock(self.fixed).insert(meter.pattern, meter);
        }
        meter
    }
}

impl<S> Service<Request> for Named<S>
where
    S: Service<Request, Future: Send + 'static, Response: Send + 'static, Error: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, OnRuntime<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.route.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        let meter = self.meter.get_or_init(|| self.find_meter(&request));
        meter.claim_request();
        if let Some(rules) = request.extensions().get::<Arc<BodyRules>>() {
            rules.set_route(meter.pattern);
        }
        match self.has_runtime_threads && !placement::belongs_on_loop(meter) {
            true => Either::Right(OnRuntime::spawn(meter, self.route.call(request))),
            false => Either::Left(self.route.call(request)),
        }
    }
}
