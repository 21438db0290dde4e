//! What all HTTP connections of a worker share.

use tine_worker::{Result, Worker};

use crate::Router;
use crate::budget::Budget;
use crate::h1::DateCache;

/// The context of [`Http`](crate::Http).
#[derive(Debug)]
pub struct App {
    pub(crate) worker: Worker,
    pub(crate) router: Router,
    pub(crate) date: DateCache,
    pub(crate) budget: Budget,
}

impl App {
    /// Fails if a route could not be added to `router`.
    pub fn new(worker: Worker, router: Router) -> Result<Self> {
        router.check()?;
        Ok(Self { worker, router, date: DateCache::default(), budget: Budget::new(worker) })
    }
}
