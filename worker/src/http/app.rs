//! What all HTTP connections of an event loop share.

use std::sync::Arc;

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
    pub(crate) budget: Arc<Budget>,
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
        let listeners = router.listener_names();
        worker.check_listener_names(&listeners);
        Self::with(worker, listeners, Budget::new(worker), Responder::Router(Box::new(router)))
    }

    /// `listeners` are the names of those that have routes of their own.
    pub(crate) fn with(
        worker: Worker,
        listeners: Vec<String>,
        budget: Arc<Budget>,
        responder: Responder,
    ) -> Result<Self> {
        let app = Self { worker, responder, listeners, date: DateCache::default(), budget };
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
