//! The builder: what a server runs, and its defaults.

use std::fmt;

#[cfg(feature = "tower")]
use tine_worker::tower::{run_main, run_service};
use tine_worker::{App, Engine, Release, install_recorder, serve, serve_http};

use crate::loader::Loader;
#[cfg(feature = "tower")]
use crate::tower::{Application, AsyncWorker, MainOutput};
use crate::{Exit, Flags, Handler, Protocol, Result, Router, Settings, StopToken, Worker};

/// The longest version that is kept, in bytes.
const VERSION_LIMIT: usize = 128;

/// A server that is ready to [`run`](Self::run).
///
/// Code before `run()` runs in the master and again in every template, so it should only build
/// the server, and must start no thread. Loading belongs in [`preload`](Self::preload), and
/// connections, pools and threads in the set-up of each worker.
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    pub(crate) release: Release,
    pub(crate) loader: Loader,
    pub(crate) logging: Logging,
}

/// When templates and workers get tine's logger, if they have no other by then.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Logging {
    AtOnce,
    /// The body of `main` comes first, since installing a second logger would fail.
    #[cfg_attr(
        not(feature = "tower"),
        expect(dead_code, reason = "only `Server::main` asks for it")
    )]
    OnceServing,
    Never,
}

impl Server {
    /// Answers every HTTP request with one handler.
    pub fn http(handler: impl Handler) -> Self {
        Self::http_with(|_| Ok(Router::new().fallback(handler)))
    }

    /// Serves HTTP with the router that `set_up` makes, once in each worker. The worker is ready
    /// when that returns `Ok`.
    pub fn http_with(set_up: impl FnOnce(Worker) -> Result<Router> + 'static) -> Self {
        Self::preload(|| Ok(())).http_with(|(), worker| set_up(worker))
    }

    /// Serves the raw protocol `P`, with the context that `set_up` makes, once in each worker.
    pub fn tcp<P: Protocol>(set_up: impl FnOnce(Worker) -> Result<P::Context> + 'static) -> Self {
        Self::preload(|| Ok(())).tcp::<P>(|(), worker| set_up(worker))
    }

    /// Runs `body` in each worker, on a tokio runtime, as [`#[tine::main]`](crate::main) does. It has to call
    /// [`serve`](crate::serve). If it fails or ends before that, so does the start or the reload.
    #[cfg(feature = "tower")]
    pub fn main<F>(body: impl FnOnce(AsyncWorker) -> F + 'static) -> Self
    where
        F: Future<Output: MainOutput>,
    {
        Self::preload(|| Ok(())).main(|(), worker| body(worker))
    }

    /// Serves the tower service that `set_up` makes, once in each worker. Its variables are dropped when it
    /// returns, so guards need [`main`](Self::main).
    #[cfg(feature = "tower")]
    pub fn tower<F, A>(set_up: impl FnOnce(AsyncWorker) -> F + 'static) -> Self
    where
        F: Future<Output = Result<A>>,
        A: Application,
    {
        Self::preload(|| Ok(())).tower(|(), worker| set_up(worker))
    }

    /// Runs an event loop of your own in each worker. See [`Intake`](crate::engine::Intake).
    pub fn engine(engine: impl FnOnce(Worker) -> Result<()> + 'static) -> Self {
        Self::preload(|| Ok(())).engine(|(), worker| engine(worker))
    }

    /// Runs `load` once per generation, before its workers are forked. They share the result's
    /// memory for as long as they only read it.
    ///
    /// The start fails if it leaves a thread running or a connection open. The workers get none of its
    /// thread-locals.
    pub fn preload<T: 'static>(load: impl FnOnce() -> Result<T> + 'static) -> Preload<T> {
        Preload(Box::new(load))
    }

    /// Names this release in the log, in `ctl status` and in the metrics, beside the hash of its
    /// binary. The first 128 bytes are kept.
    ///
    /// ```
    /// tine::Server::http(|_request| "Hello").version(env!("CARGO_PKG_VERSION"))
    /// # ;
    /// ```
    pub fn version(mut self, version: impl Into<String>) -> Self {
        let mut version = version.into();
        version.truncate(version.floor_char_boundary(VERSION_LIMIT));
        self.release.version = Some(version);
        self
    }

    /// Runs `hook` once per generation, before `preload` and any of its workers: the place for schema
    /// migrations. An error fails the start or the reload.
    ///
    /// It has a process of its own, which runs as `user`, so it may start threads and a runtime, and
    /// leaves nothing in memory for the workers. It has no deadline until its token is set, by a stop
    /// or a rollback, and then has `drain-timeout`.
    ///
    /// The old generation serves meanwhile, and a rollback undoes nothing. Several hosts may run it at once.
    pub fn before_release(mut self, hook: impl FnOnce(StopToken) -> Result<()> + 'static) -> Self {
        self.release.before_release = Some(Box::new(|token| {
            crate::logger::install_if_deferred();
            hook(token)
        }));
        self
    }

    /// Records what the application counts with the crate [`metrics`](https://docs.rs/metrics) (0.24), from
    /// each worker's set-up on. [`Worker::metrics`] then has it, summed over the whole server.
    pub fn record_metrics(mut self) -> Self {
        let preload = self.release.preload;
        self.release.preload = Box::new(|| {
            let engine = preload()?;
            Ok(Box::new(|worker: Worker| install_recorder(worker).and_then(|()| engine(worker))))
        });
        self
    }

    /// Changes the defaults. The settings file, the environment and flags all override this.
    ///
    /// ```
    /// # use std::time::Duration;
    /// tine::Server::http(|_request| "Hello").configure(|settings| {
    ///     settings.workers = 4;
    ///     settings.drain_timeout = Duration::from_secs(5);
    ///     settings.health_path = Some("/ready".into());
    /// })
    /// # ;
    /// ```
    pub fn configure(mut self, change: impl Fn(&mut Settings) + 'static) -> Self {
        self.loader.changes.push(Box::new(change));
        self
    }

    /// Takes tine's flags from the application's own clap parser. `Flags::default()` turns them
    /// off, and leaves the environment.
    pub fn flags(self, flags: Flags) -> Self {
        Self { loader: Loader { flags: Some(flags), ..self.loader }, ..self }
    }

    /// Installs no logger. For an application that installs its own only in `preload` or in each
    /// worker's set-up; one that was installed before `run()` is respected anyway.
    pub fn without_logger(self) -> Self {
        Self { logging: Logging::Never, ..self }
    }

    /// Runs the server until it has stopped. Return the result from `main`.
    pub fn run(self) -> Exit {
        crate::launch::run(self)
    }

    #[cfg(feature = "tower")]
    fn for_tower(mut self) -> Self {
        self.loader.handlers = tine_shared::settings::Handlers::Tower;
        self
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Server").field("flags", &self.loader.flags).finish_non_exhaustive()
    }
}

/// A server of which only [`Server::preload`] is known. Each method is that of [`Server`], with
/// the preloaded value as one more argument.
#[must_use]
pub struct Preload<T>(Box<dyn FnOnce() -> Result<T>>);

impl<T: 'static> Preload<T> {
    /// See [`Server::http_with`].
    pub fn http_with(
        self,
        set_up: impl FnOnce(&'static T, Worker) -> Result<Router> + 'static,
    ) -> Server {
        self.engine(|loaded, worker| serve_http(worker, App::new(worker, set_up(loaded, worker)?)?))
    }

    /// See [`Server::tcp`].
    pub fn tcp<P: Protocol>(
        self,
        set_up: impl FnOnce(&'static T, Worker) -> Result<P::Context> + 'static,
    ) -> Server {
        self.engine(|loaded, worker| serve::<P>(worker, set_up(loaded, worker)?))
    }

    /// See [`Server::tower`].
    #[cfg(feature = "tower")]
    pub fn tower<F, A>(self, set_up: impl FnOnce(&'static T, AsyncWorker) -> F + 'static) -> Server
    where
        F: Future<Output = Result<A>>,
        A: Application,
    {
        let engine = |loaded, worker| run_service(worker, |worker| set_up(loaded, worker));
        self.engine(engine).for_tower()
    }

    /// See [`Server::main`].
    #[cfg(feature = "tower")]
    pub fn main<F>(self, body: impl FnOnce(&'static T, AsyncWorker) -> F + 'static) -> Server
    where
        F: Future<Output: MainOutput>,
    {
        let engine = |loaded, worker| run_main(worker, |worker| body(loaded, worker));
        Server { logging: Logging::OnceServing, ..self.engine(engine).for_tower() }
    }

    /// See [`Server::engine`].
    pub fn engine(self, engine: impl FnOnce(&'static T, Worker) -> Result<()> + 'static) -> Server {
        let prepare = || {
            let loaded: &T = Box::leak(Box::new(self.0()?));
            Ok(Box::new(move |worker| engine(loaded, worker)) as Engine)
        };
        Server {
            release: Release { version: None, before_release: None, preload: Box::new(prepare) },
            loader: Loader::default(),
            logging: Logging::AtOnce,
        }
    }
}

impl<T> fmt::Debug for Preload<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Preload").finish_non_exhaustive()
    }
}
