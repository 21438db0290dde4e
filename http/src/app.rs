//! What all HTTP connections of a worker share.

use tine_worker::{Result, Worker};

use crate::budget::Budget;
use crate::h1::DateCache;
use crate::{Account, Router, Service};

/// The context of [`Http`](crate::Http).
#[derive(Debug)]
pub struct App {
    pub(crate) worker: Worker,
    pub(crate) responder: Responder,
    pub(crate) date: DateCache,
    budget: Budget,
}

/// What answers the requests.
#[derive(Debug)]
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
        worker.check_listener_names(&router.listener_names());
        Self::with(worker, Responder::Router(Box::new(router)))
    }

    /// Gives every request to `service`, which reaches `mounts` through [`open_mounted`](Self::open_mounted).
    pub fn for_service(
        worker: Worker,
        service: &'static dyn Service,
        mounts: Vec<Router>,
    ) -> Result<Self> {
        Self::with(worker, Responder::Service { service, mounts })
    }

    fn with(worker: Worker, responder: Responder) -> Result<Self> {
        let app =
            Self { worker, responder, date: DateCache::default(), budget: Budget::new(worker) };
        app.routers().iter().try_for_each(Router::check)?;
        Ok(app)
    }

    pub(crate) fn routers(&self) -> &[Router] {
        match &self.responder {
            Responder::Router(router) => std::slice::from_ref(&**router),
            Responder::Service { mounts, .. } => mounts,
        }
    }

    pub(crate) fn service(&self) -> Option<&'static dyn Service> {
        match self.responder {
            Responder::Router(_) => None,
            Responder::Service { service, .. } => Some(service),
        }
    }

    /// Begins to charge a body to `max-buffered`. It is `length` bytes long, if that is known.
    pub fn open_account(&'static self, length: Option<usize>) -> Account {
        self.budget.open(length)
    }

    /// What `max-buffered` comes to in this worker.
    pub fn buffer_limit(&self) -> usize {
        self.budget.limit()
    }
}
