//! What set-up has made once, and from which each event loop builds its own context.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gateway::{Application, Gateway};
use super::mount::HomeLoop;
use super::routes::build_once;
use super::worker::AsyncWorker;
use crate::http::app::App;
use crate::http::request::budget::Budget;
use crate::http::request::service::Service;
use crate::http::router::{Router, StreamRoute};
use crate::{Result, Worker, catch_handler, lock};

/// To be called on an event loop's thread, with its own handle of the worker.
pub(super) type Blueprint = Box<dyn FnOnce(Worker) -> Result<&'static App> + Send>;

/// What set-up has given to the worker, beside the application that it returns.
#[derive(Clone, Default)]
pub(super) struct Additions {
    listeners: BTreeMap<String, axum::Router>,
    mounts: Vec<Vec<StreamRoute>>,
    /// It fails the start.
    mistake: Option<String>,
}

impl AsyncWorker {
    /// Gives the listeners called `name` routes of their own, as [`Router::listener`](crate::Router::listener)
    /// does. Call it during set-up. The application's middleware does not apply to them.
    pub fn listener(self, name: &str, routes: axum::Router) {
        let mut additions = lock(self.additions());
        if additions.listeners.insert(name.to_owned(), build_once(routes)).is_some() {
            additions
                .mistake
                .get_or_insert(format!("the listener {name} has been given routes twice"));
        }
    }

    /// Adds a router of sessions. Returns its number, and its paths.
    pub(super) fn register(self, sessions: Router) -> (usize, Vec<String>) {
        let mut additions = lock(self.additions());
        let streams =
            sessions.into_streams().map_err(|mistake| _ = additions.mistake.get_or_insert(mistake));
        let streams = streams.unwrap_or_default();
        let mut paths: Vec<_> = streams.iter().map(|stream| stream.pattern.clone()).collect();
        paths.dedup();
        additions.mounts.push(streams);
        (additions.mounts.len() - 1, paths)
    }

    /// One for each event loop.
    pub(super) fn blueprints(self, application: impl Application) -> Result<Vec<Blueprint>> {
        let additions = std::mem::take(&mut *lock(self.additions()));
        additions.mistake.clone().map_or(Ok(()), Err)?;
        self.check_listener_names(&additions.listeners.keys().cloned().collect::<Vec<_>>());
        let (application, budget) = (build_once(application), Budget::new(*self));
        let blueprint = |_| -> Blueprint {
            let (application, additions, budget) =
                (application.clone(), additions.clone(), Arc::clone(&budget));
            Box::new(move |own| build(self, own, application, additions, budget))
        };
        Ok(self.loops().map(blueprint).collect())
    }
}

fn build(
    worker: AsyncWorker,
    own: Worker,
    application: impl Application,
    Additions { listeners, mounts, .. }: Additions,
    budget: Arc<Budget>,
) -> Result<&'static App> {
    let ((home, mut calls), names) = (HomeLoop::new(), listeners.keys().cloned().collect());
    let service =
        Gateway::new(worker, own, application, listeners, (!mounts.is_empty()).then_some(home));
    let mounts = mounts.iter().map(|streams| Router::of_streams(streams)).collect();
    let app: &App = Box::leak(Box::new(App::with(own, names, budget, Some(service), mounts)?));
    let make_calls = async move {
        while let Some(call) = calls.recv().await {
            let _ = catch_handler(|| call(app));
        }
    };
    service.spawn(Box::pin(make_calls), None);
    Ok(app)
}
