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
    /// If there is one, it gets every request, and passes those for sessions on to the `routers`.
    pub(crate) service: Option<&'static dyn Service>,
    /// Without a service, there is just one.
    pub(crate) routers: Vec<Router>,
    /// The names of the listeners that have routes of their own.
    listeners: Vec<String>,
    pub(crate) date: DateCache,
    pub(crate) budget: Arc<Budget>,
}

impl App {
    /// Fails if a route could not be added to `router`.
    pub fn new(worker: Worker, router: Router) -> Result<Self> {
        let listeners = router.listener_names();
        worker.check_listener_names(&listeners);
        Self::with(worker, listeners, Budget::new(worker), None, vec![router])
    }

    /// `listeners` are the names of those that have routes of their own.
    pub(crate) fn with(
        worker: Worker,
        listeners: Vec<String>,
        budget: Arc<Budget>,
        service: Option<&'static dyn Service>,
        routers: Vec<Router>,
    ) -> Result<Self> {
        routers.iter().try_for_each(Router::check)?;
        Ok(Self { worker, service, routers, listeners, date: DateCache::default(), budget })
    }

    /// A client that has got round `tls-client-ca` reaches only routes that were given to its listener.
    #[inline]
    pub(crate) fn has_routes_for(&self, caller: &Caller) -> bool {
        !caller.lacks_certificate
            || caller
                .listener
                .is_some_and(|own| self.listeners.iter().any(|name| name == own.name()))
    }
}
