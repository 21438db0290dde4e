//! What all HTTP connections of a worker share.

use crate::http::request::budget::Budget;
use crate::http::request::date::DateCache;
use crate::http::request::service::Service;
use crate::http::router::Router;
use crate::{Caller, Result, Worker};

/// The context of [`Http`](crate::Http).
#[allow(missing_debug_implementations)]
pub struct App {
    pub(crate) worker: Worker,
    pub(crate) responder: Responder,
    /// The names of the listeners that have routes of their own.
    listeners: Vec<String>,
    pub(crate) date: DateCache,
    pub(crate) budget: std::sync::Arc<Budget>,
}

/// What answers the requests.
pub(crate) enum Responder {
    Router(Box<Router>),
    Service {
        service: &'static dyn Service,
        /// The routes of sessions, to which the service passes requests on.
        mounts: Vec<Router>,
    },
}

impl App {
    /// Fails if a route could not be added to `router`.
    pub fn new(worker: Worker, router: Router) -> Result<Self> {
        Self::with(worker, router.listener_names(), Responder::Router(Box::new(router)))
    }

    /// Gives every request to `service`, which reaches `mounts` through [`open_mounted`](Self::open_mounted).
    /// It has routes of their own for the `listeners` of these names.
    pub(crate) fn for_service(
        worker: Worker,
        service: &'static dyn Service,
        mounts: Vec<Router>,
        listeners: Vec<String>,
    ) -> Result<Self> {
        Self::with(worker, listeners, Responder::Service { service, mounts })
    }

    fn with(worker: Worker, listeners: Vec<String>, responder: Responder) -> Result<Self> {
        worker.check_listener_names(&listeners.iter().map(String::as_str).collect::<Vec<_>>());
        let (date, budget) = (DateCache::default(), Budget::new(worker));
        let app = Self { worker, responder, listeners, date, budget };
        app.routers().iter().try_for_each(Router::check)?;
        Ok(app)
    }

    /// A client that has got round `tls-client-ca` reaches only routes that were given to its listener.
    #[inline]
    pub(crate) fn has_routes_for(&self, caller: &Caller) -> bool {
        !caller.lacks_certificate
            || caller
                .listener
                .is_some_and(|own| self.listeners.iter().any(|name| name == own.name()))
    }

    pub(crate) fn routers(&self) -> &[Router] {
        match &self.responder {
            Responder::Router(router) => std::slice::from_ref(&**router),
            Responder::Service { mounts, .. } => mounts,
        }
    }

    #[inline]
    pub(crate) fn service(&self) -> Option<&'static dyn Service> {
        match self.responder {
            Responder::Router(_) => None,
            Responder::Service { service, .. } => Some(service),
        }
    }
}
