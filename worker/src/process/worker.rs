//! The handle through which an application and its engine know their worker.

use std::fmt;
use std::fs::File;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use socket2::Socket;
use tine_shared::journal::Causes;
use tine_shared::message::{ListenerInfo, Report, Restart, Spawn};
use tine_shared::scoreboard::{Cell, Row, Scoreboard};
use tine_shared::settings::Settings;
use tine_shared::store::StoreFiles;
use tine_shared::{Moment, Region, lines, note, sys};

use crate::cluster::Cluster;
use crate::process::lifecycle::{Callback, Cut, Lifecycle, Line, Order, StopToken};
use crate::process::routes::RouteMeters;
use crate::process::series::Series;
use crate::{Result, catch_handler, lock};

/// The longest cause that is reported to the master, in bytes.
const CAUSE_LIMIT: usize = 4096;
const READINESS_INTERVAL: Duration = Duration::from_millis(100);

type Check = Box<dyn FnMut() -> Result<()> + Send>;

/// The worker process that this code runs in. Set-up gets one; it can be copied to any thread.
///
/// A worker exits without dropping what its set-up made. What must be closed or flushed needs
/// an [`on_stop`](Self::on_stop) hook.
#[derive(Clone, Copy)]
pub struct Worker(pub(crate) &'static Loop);

/// What each of a worker's event loops has for itself. The first also stands for the worker as a whole.
pub(crate) struct Loop {
    pub number: usize,
    pub row: &'static Row,
    pub routes: RouteMeters,
    /// Its sets of threads of which none is free.
    pub full_pools: Cell,
    /// Jobs that are out for connections which have closed.
    pub orphaned_jobs: Cell,
    pub orders: Line<Order>,
    /// What it has cut at the deadline, once it has said so.
    pub cut: Mutex<Option<Cut>>,
    pub has_ended: AtomicBool,
    process: &'static Process,
}

impl Deref for Loop {
    type Target = Process;

    #[inline]
    fn deref(&self) -> &Process {
        self.process
    }
}

/// What they share.
pub(crate) struct Process {
    settings: Settings,
    generation: u64,
    index: usize,
    pub rows: &'static [Row],
    loops: OnceLock<Vec<Loop>>,
    pub series: Series,
    pub is_smoke_tested: bool,
    earlier_requests: u64,
    reports: Mutex<File>,
    /// Whether it has asked for a successor: at a limit, and for a failure.
    has_asked: [AtomicBool; 2],
    checks: Mutex<Vec<(String, Check)>>,
    pub supply: Mutex<Option<Supply>>,
    pub lifecycle: Lifecycle,
    pub cluster: Cluster,
}

/// The descriptors that an intake is made from.
#[derive(Clone, Debug)]
pub(crate) struct Supply {
    pub listeners: Vec<(ListenerInfo, Arc<Socket>)>,
    pub queue_sender: Arc<Socket>,
    pub queue_receiver: Arc<Socket>,
    pub parking: Arc<Socket>,
    pub samples: Arc<File>,
    pub broadcast_bell: Arc<File>,
}

/// A worker without a master, for tests.
pub fn detached_worker(settings: Settings) -> Result<Worker> {
    let region = sys::shared_file::<Region>("tine-detached")?;
    let cluster = Cluster::new(region, None, StoreFiles::new()?)?;
    cluster.region.scoreboard.header.rows_used.set(1);
    let spawn = Spawn { index: 0, rows: 0..1, listeners: Vec::new(), is_smoke_tested: false };
    Worker::new(settings, 1, &spawn, File::create("/dev/null")?, cluster)
}

impl Worker {
    pub(crate) fn new(
        settings: Settings,
        generation: u64,
        spawn: &Spawn,
        reports: File,
        cluster: Cluster,
    ) -> Result<Self> {
        let rows = &cluster.region.scoreboard.rows[spawn.rows.clone()];
        let process: &Process = Box::leak(Box::new(Process {
            settings,
            generation,
            index: spawn.index,
            rows,
            loops: OnceLock::new(),
            series: Series::new(&cluster.region.series, spawn.rows.start),
            is_smoke_tested: spawn.is_smoke_tested,
            earlier_requests: rows.iter().map(Row::requests).fold(0, u64::wrapping_add),
            reports: Mutex::new(reports),
            has_asked: Default::default(),
            checks: Mutex::default(),
            supply: Mutex::default(),
            lifecycle: Lifecycle::new()?,
            cluster,
        }));
        let mut loops = Vec::new();
        for (number, row) in rows.iter().enumerate() {
            row.is_further_loop.set((number > 0).into());
            let (routes, full_pools, orphaned_jobs, cut, has_ended) = Default::default();
            loops.push(Loop {
                number,
                row,
                routes,
                full_pools,
                orphaned_jobs,
                orders: Line::new()?,
                cut,
                has_ended,
                process,
            });
        }
        Ok(Self(&process.loops.get_or_init(|| loops)[0]))
    }

    /// This worker as each of its event loops sees it.
    pub(crate) fn loops(self) -> impl ExactSizeIterator<Item = Self> {
        self.0.process.loops.get().map_or(&[][..], Vec::as_slice).iter().map(Self)
    }

    /// Adds up one number over its event loops.
    #[inline]
    pub(crate) fn sum(self, number: impl Fn(&Row) -> u64) -> u64 {
        self.0.rows.iter().map(number).fold(0, u64::wrapping_add)
    }

    /// Gives each event loop an order.
    pub(crate) fn order_all(self, order: Order) {
        self.loops().for_each(|each| each.0.orders.send(order));
    }

    /// The generation that this worker belongs to: 1 at first, and higher with each reload.
    pub fn generation(self) -> u64 {
        self.0.generation
    }

    /// This worker's number within its generation, from 0. Its successor has the same one, and
    /// the two overlap for a moment.
    pub fn index(self) -> usize {
        self.0.index
    }

    /// The settings of this worker's generation.
    #[inline]
    pub fn settings(self) -> &'static Settings {
        &self.0.settings
    }

    /// A token that tells when this worker has begun to drain or to retire.
    #[inline]
    pub fn stop_token(self) -> StopToken {
        StopToken(&self.0.lifecycle.stop)
    }

    /// Runs `hook` when the worker is about to exit, after its requests and tasks have finished
    /// or were cut.
    ///
    /// The hook that was registered last runs first. Each has an equal share of what is left of
    /// `cleanup-timeout`. One that fails or hangs makes a stop's exit status 1.
    ///
    /// To close a pool that has no `close`, keep it in a `Mutex<Option<_>>` that the hook empties.
    pub fn on_stop(
        self,
        name: impl Into<String>,
        hook: impl FnOnce() -> Result<()> + Send + 'static,
    ) {
        self.0.lifecycle.add_hook(name.into(), Box::new(hook));
    }

    /// Runs `task` on a thread of its own, once this worker's generation has passed probation.
    ///
    /// It should return soon after its token says so; the drain waits for it. If it fails or
    /// panics, the worker is replaced.
    pub fn task(
        self,
        name: impl Into<String>,
        task: impl FnOnce(StopToken) -> Result<()> + Send + 'static,
    ) {
        let task: Callback = Box::new(move || task(self.stop_token()));
        self.0.lifecycle.add_task(format!("task {:?}", name.into()), task);
    }

    /// Calls `tick` once per `period`, as a [`task`](Self::task), until the drain begins.
    ///
    /// Calls never overlap, and those that were missed are not made up for.
    pub fn every(self, period: Duration, mut tick: impl FnMut() + Send + 'static) {
        let period = period.max(Duration::from_millis(1));
        let timer = move || {
            let mut due = Moment::now() + period;
            while !self.stop_token().wait(due - Moment::now()) {
                tick();
                let late = Moment::now() - due;
                due = due + (period + if late > period { late } else { Duration::ZERO });
            }
            Ok(())
        };
        self.0.lifecycle.add_task(format!("the timer of every {period:?}"), Box::new(timer));
    }

    /// Keeps this worker from serving until `check` succeeds. It is tried every 100 ms, after
    /// set-up. If `start-timeout` passes first, its last error is the cause of the failed start.
    pub fn ready_when(
        self,
        name: impl Into<String>,
        check: impl FnMut() -> Result<()> + Send + 'static,
    ) {
        lock(&self.0.checks).push((name.into(), Box::new(check)));
    }

    /// Warns of what looks like a slip in a name: routes without their listener, beside a named listener
    /// without routes. `routed` has the names that have routes.
    pub(crate) fn check_listener_names(self, routed: &[String]) {
        let supply = lock(&self.0.supply);
        let listeners = supply.iter().flat_map(|supply| &supply.listeners);
        let bound: Vec<_> = listeners.filter_map(|(info, _)| info.name.as_deref()).collect();
        if self.index() == 0
            && let Some(unbound) = routed.iter().find(|name| !bound.contains(&name.as_str()))
            && let Some(other) = bound.iter().find(|name| routed.iter().all(|own| own != *name))
        {
            note!(
                Warn,
                "there are routes for a listener {unbound}, but none has that name; the listener {other} serves the public routes (see --bind)"
            );
        }
    }

    /// Whether [`await_readiness`](Self::await_readiness) has anything to wait for.
    pub(crate) fn has_readiness_checks(self) -> bool {
        !lock(&self.0.checks).is_empty()
    }

    /// Waits for the readiness checks, on this thread.
    pub(crate) fn await_readiness(self) -> Result<()> {
        #[cfg(feature = "tls")]
        crate::tls::provider::offer_provider();
        let checks = std::mem::take(&mut *lock(&self.0.checks));
        for (name, mut check) in checks {
            while let Err(error) = catch_handler(&mut check).flatten() {
                let cause = format!("the readiness check {name:?} fails: {}", Causes(&*error));
                self.report_trouble(&cause);
                if self.stop_token().wait(READINESS_INTERVAL) {
                    return Err(cause.into());
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn region(self) -> &'static Region {
        self.0.cluster.region
    }

    #[inline]
    pub(crate) fn scoreboard(self) -> &'static Scoreboard {
        &self.region().scoreboard
    }

    /// How many workers the server is meant to have, whatever a reload adds for a while.
    pub(crate) fn wanted_workers(self) -> usize {
        self.scoreboard().header.workers.get().max(1) as usize
    }

    /// Whether the whole server has got its stop signal. A worker that merely retires has not.
    #[inline]
    pub fn is_server_stopping(self) -> bool {
        self.scoreboard().header.stopping.get() != 0
    }

    /// Whether its connections are to be parked, and not to go to another worker at once.
    pub(crate) fn is_parking(self) -> bool {
        self.0.lifecycle.is_parking.load(Relaxed)
    }

    /// The responses that this worker has sent.
    pub(crate) fn requests(self) -> u64 {
        self.sum(Row::requests).wrapping_sub(self.0.earlier_requests)
    }

    pub(crate) fn report(self, report: &Report) {
        // If the master is gone, the command pipe says so.
        let _ = lines::send(&*lock(&self.0.reports), report);
    }

    /// Tells the master what this event loop has cut at [`Phase::Cleanup`](crate::Phase::Cleanup).
    pub(crate) fn report_cut(self, cut: Cut) {
        let mut reported = lock(&self.0.cut);
        *reported = Some(reported.unwrap_or_default().plus(cut));
    }

    pub(crate) fn report_trouble(self, cause: &str) {
        self.report(&Report::Trouble { cause: shorten(cause) });
    }

    pub(crate) fn ask_for_successor(self, reason: Restart, cause: &str) {
        // A failure can roll a reload back, so it is reported even after a limit.
        if !self.0.has_asked[usize::from(reason.is_failure())].swap(true, Relaxed) {
            self.report(&Report::Replace { reason, cause: shorten(cause) });
        }
    }
}

/// Cuts an error's text to what a report may carry.
pub(crate) fn shorten(cause: &str) -> String {
    cause[..cause.floor_char_boundary(CAUSE_LIMIT)].to_owned()
}

impl fmt::Debug for Worker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Worker")
            .field("generation", &self.0.generation)
            .field("index", &self.0.index)
            .finish()
    }
}
