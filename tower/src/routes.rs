//! Learning which route of an axum router a request is on, for the metrics, the log and `ctl requests`.
//!
//! axum tells that only to what is inside the router, so each route gets a layer.

use std::any::Any;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use axum::Router;
use axum::extract::{MatchedPath, Request};
use tine_worker::{RouteMeter, Worker};
use tonic::service::Routes;
use tower_layer::layer_fn;
use tower_service::Service;

/// Prepares an application that is axum's or tonic's router. Any other has no routes that tine could see.
pub(crate) fn prepare_application(application: &mut dyn Any, worker: Worker) {
    let router = match application.downcast_mut::<Routes>() {
        Some(routes) => Some(routes.axum_router_mut()),
        None => application.downcast_mut::<Router>(),
    };
    if let Some(router) = router {
        *router = prepare(std::mem::take(router), worker);
    }
}

pub(crate) fn prepare(mut router: Router, worker: Worker) -> Router {
    if router.has_routes() {
        router = router.route_layer(layer_fn(move |route| Named {
            route,
            meter: Box::leak(Box::default()),
            worker,
        }));
    }
    // As in `axum::serve`: this builds the routes once, and not for each request.
    router.with_state(())
}

#[derive(Clone)]
struct Named<S> {
    route: S,
    meter: &'static OnceLock<&'static RouteMeter>,
    worker: Worker,
}

impl<S: Service<Request>> Service<Request> for Named<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.route.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request) -> S::Future {
        // Within a `nest_service` there is no pattern.
        let find = || match request.extensions().get::<MatchedPath>() {
            Some(pattern) => self.worker.route_meter(pattern.as_str()),
            None => self.worker.other_route_meter(),
        };
        self.meter.get_or_init(find).claim_request();
        self.route.call(request)
    }
}
