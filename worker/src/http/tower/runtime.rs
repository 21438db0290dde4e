//! A worker's tokio runtime.

use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::task::{self, LocalSet};

use super::blocking;
use super::gateway::Application;
use super::worker::AsyncWorker;
use crate::http::app::App;
use crate::process::lifecycle::stack_size;
use crate::process::tolerate_task_panics;
use crate::{Result, Worker, lock};

/// The tasks that are event loops.
static LOOP_TASKS: Mutex<Vec<task::Id>> = Mutex::new(Vec::new());

/// A panic of the calling task is from now on one of the engine's, and not of the application's.
pub(super) fn mark_as_event_loop() {
    lock(&LOOP_TASKS).push(task::id());
}

/// A worker's runtime. The test kit drives one by itself.
#[derive(Debug)]
pub struct Runtime {
    /// Set if it has no threads of its own. It comes first, so that its tasks are dropped first.
    local: Option<LocalSet>,
    runtime: tokio::runtime::Runtime,
    pub(super) worker: AsyncWorker,
}

impl Runtime {
    /// Where each of several workers has one event loop, a core is all that it can count on. So that loop and
    /// its tasks share a thread, which spares each wait the waking of another.
    pub(super) fn new(worker: Worker) -> Result<Self> {
        tolerate_task_panics(|| task::try_id().is_some_and(|id| !lock(&LOOP_TASKS).contains(&id)));
        match (worker.loops().len(), worker.settings().workers) {
            (1, 2..) => Self::for_test(worker),
            (loops, _) => {
                Self::build(worker, Builder::new_multi_thread().worker_threads(loops), loops)
            }
        }
    }

    /// One without threads of its own. It runs nothing yet.
    pub fn for_test(worker: Worker) -> Result<Self> {
        let runtime = Self::build(worker, &mut Builder::new_current_thread(), 0)?;
        Ok(Self { local: Some(LocalSet::new()), ..runtime })
    }

    fn build(worker: Worker, builder: &mut Builder, loop_threads: usize) -> Result<Self> {
        let runtime = builder
            .enable_all()
            .thread_stack_size(stack_size()?)
            .max_blocking_threads(worker.settings().threads + loop_threads)
            .on_thread_start(blocking::note_thread_start)
            .on_thread_park(blocking::forget_thread)
            .on_thread_stop(blocking::forget_thread)
            .build()?;
        Ok(Self {
            local: None,
            worker: AsyncWorker::new(worker, runtime.handle().clone()),
            runtime,
        })
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        match &self.local {
            Some(local) => local.block_on(&self.runtime, future),
            None => self.runtime.block_on(future),
        }
    }

    /// Runs `set_up`, and returns the context for its connections.
    pub fn set_up<F, A>(&self, set_up: impl FnOnce(AsyncWorker) -> F) -> Result<&'static App>
    where
        F: Future<Output = Result<A>>,
        A: Application,
    {
        let worker = self.worker;
        self.block_on(async { worker.blueprints(set_up(worker).await?)?.remove(0)(*worker) })
    }

    /// Calls `step` on the runtime, and then lets the tasks run for a millisecond.
    pub fn turn(&self, apps: &[&'static App], step: &mut dyn FnMut()) {
        let step = async {
            step();
            for service in apps.iter().filter_map(|app| app.service) {
                service.run_spawned(Waker::noop());
            }
        };
        self.block_on(async {
            task::unconstrained(step).await;
            self.worker.sleep(Duration::from_millis(1)).await;
        });
    }
}
