//! A recorder for the `metrics` crate, whose figures are those of the whole server.
//!
//! A series' key is its name, a space, its kind, a space, and its labels as Prometheus writes them. What a
//! singleton sets is in a part of the singleton's own, so it counts once, whichever workers have run it.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, PoisonError, RwLock};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata,
    SharedString, Unit,
};
use tine_shared::series::{List, SeriesId, SeriesTable};
use tine_shared::{descriptions, note, prometheus};

use crate::{Result, TaskScope, Worker};

const SERIES_LIMIT: usize = 2000;
/// Fine for seconds, and coarse for sizes. A last bucket has no bound, and behind it is the sum.
pub(super) const BOUNDS: [f64; 20] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 100.0, 1e3,
    1e4, 1e5, 1e6, 1e7,
];
pub(super) const HISTOGRAM: usize = BOUNDS.len() + 2;

type Cache<T> = RwLock<HashMap<Key, T>>;

struct Recorder {
    worker: Worker,
    counters: Cache<Counter>,
    gauges: Cache<Gauge>,
    histograms: Cache<Histogram>,
    warning: Once,
}

/// Has what the process counts with the crate `metrics` added to [`Worker::metrics`].
pub fn install_recorder(worker: Worker) -> Result<()> {
    let (counters, gauges, histograms) = Default::default();
    metrics::set_global_recorder(Recorder { worker, counters, gauges, histograms, warning: Once::new() })
        .map_err(|_| "cannot record metrics: another recorder is installed (remove it, or Server::record_metrics)".into())
}

impl Worker {
    /// The row's last worker has left its values behind.
    pub(crate) fn clear_gauges(self) {
        self.clear_gauges_of(self.0.series.row);
    }

    /// The singleton that calls this runs on another host.
    #[cfg(feature = "redis")]
    pub(crate) fn clear_singleton_gauges(self) {
        if let TaskScope::Singleton(name) = TaskScope::current() {
            self.clear_gauges_of(singleton_owner(name));
        }
    }

    fn clear_gauges_of(self, owner: u64) {
        let table = self.0.series.table;
        for gauge in table.list(List::Application).filter(|&id| split(&table.key(id)).1 == "gauge")
        {
            for (_, [value]) in table.parts(gauge).filter(|(own, _)| *own == owner) {
                value.store(0, Relaxed);
            }
        }
    }
}

/// The owner of a singleton's parts. It is no row's number.
pub(super) fn singleton_owner(name_hash: u64) -> u64 {
    name_hash | 1 << 63
}

/// The part of the singleton that is calling, if one is: its value, and the pid that last wrote that.
fn singletons_part(table: &SeriesTable, series: SeriesId) -> Option<&[AtomicU64; 2]> {
    let TaskScope::Singleton(name) = TaskScope::current() else { return None };
    table.part(series, singleton_owner(name))
}

pub(super) fn split(key: &str) -> (&str, &str, &str) {
    let (name, rest) = key.split_once(' ').unwrap_or((key, ""));
    let (kind, labels) = rest.split_once(' ').unwrap_or((rest, ""));
    (name, kind, labels)
}

/// A name that Prometheus takes, and that is none of `reserved`'s.
fn valid(name: &str, is_reserved: impl Fn(&str) -> bool) -> String {
    let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let is_fine = name.starts_with(|first: char| !first.is_ascii_digit()) && !is_reserved(&name);
    if is_fine { name } else { format!("app_{name}") }
}

pub(super) fn metric_name(name: &str) -> String {
    valid(name, |name| name.starts_with("tine_"))
}

impl Recorder {
    fn find<T: Clone>(
        &self,
        cache: &Cache<T>,
        key: &Key,
        kind: &str,
        make: impl FnOnce(SeriesId) -> Option<T>,
    ) -> Option<T> {
        if let Some(known) = cache.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return Some(known.clone());
        }
        let label_name = |name| valid(name, |name| name == "le" || name.starts_with("__"));
        // To Prometheus, an empty label is the same as none.
        let labels = key.labels().filter(|own| !own.value().is_empty());
        let labels: BTreeMap<_, _> =
            labels.map(|own| (label_name(own.key()), own.value())).collect();
        let labels: Vec<_> = labels.iter().map(|(name, value)| (&**name, value as _)).collect();
        let text = format!("{} {kind} {}", metric_name(key.name()), prometheus::join(&labels));
        let Some(made) =
            self.worker.0.series.find(List::Application, &text, SERIES_LIMIT).and_then(make)
        else {
            self.warning.call_once(|| {
                note!(Warn, "not recording a series of {}: there may be {SERIES_LIMIT}, each with up to 1 KiB of labels (keep ids out of labels)", key.name());
            });
            return None;
        };
        let mut cache = cache.write().unwrap_or_else(PoisonError::into_inner);
        // Many keys can come to one series, by characters that are replaced.
        if cache.len() >= 2 * SERIES_LIMIT {
            return Some(made);
        }
        Some(cache.entry(key.clone()).or_insert(made).clone())
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        descriptions::add(&name, &description);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        descriptions::add(&name, &description);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        descriptions::add(&name, &description);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let make = |id| {
            let ([shared], table) =
                (self.worker.0.series.shard(id, 0)?, self.worker.0.series.table);
            let counter = SharedCounter { shared, own: AtomicU64::new(0), table, id };
            Some(Counter::from_arc(Arc::new(counter)))
        };
        self.find(&self.counters, key, "counter", make).unwrap_or_else(Counter::noop)
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let series = &self.worker.0.series;
        let make = |id| {
            let [own] = series.table.part(id, series.row)?;
            Some(Gauge::from_arc(Arc::new(OwnGauge { own, table: series.table, id })))
        };
        self.find(&self.gauges, key, "gauge", make).unwrap_or_else(Gauge::noop)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let make = |id| {
            Some(Histogram::from_arc(Arc::new(SharedHistogram(self.worker.0.series.shard(id, 0)?))))
        };
        self.find(&self.histograms, key, "histogram", make).unwrap_or_else(Histogram::noop)
    }
}

struct SharedCounter {
    shared: &'static AtomicU64,
    /// What this worker has added.
    own: AtomicU64,
    table: &'static SeriesTable,
    id: SeriesId,
}

impl CounterFn for SharedCounter {
    fn increment(&self, amount: u64) {
        self.own.fetch_add(amount, Relaxed);
        self.shared.fetch_add(amount, Relaxed);
    }

    fn absolute(&self, total: u64) {
        if let Some([highest, _]) = singletons_part(self.table, self.id) {
            highest.fetch_max(total, Relaxed);
            return;
        }
        self.shared.fetch_add(total.saturating_sub(self.own.fetch_max(total, Relaxed)), Relaxed);
    }
}

struct OwnGauge {
    own: &'static AtomicU64,
    table: &'static SeriesTable,
    id: SeriesId,
}

impl OwnGauge {
    /// The value that the caller changes. A singleton's begins anew in each worker.
    fn value(&self) -> &AtomicU64 {
        let Some([value, writer]) = singletons_part(self.table, self.id) else { return self.own };
        let pid = std::process::id().into();
        if writer.swap(pid, Relaxed) != pid {
            value.store(0, Relaxed);
        }
        value
    }
}

impl GaugeFn for OwnGauge {
    fn increment(&self, amount: f64) {
        GaugeFn::increment(self.value(), amount);
    }

    fn decrement(&self, amount: f64) {
        self.value().decrement(amount);
    }

    fn set(&self, value: f64) {
        self.value().set(value);
    }
}

struct SharedHistogram(&'static [AtomicU64; HISTOGRAM]);

impl HistogramFn for SharedHistogram {
    fn record(&self, value: f64) {
        // One such value would spoil the sum for as long as the master lives.
        if value.is_finite() {
            self.0[BOUNDS.partition_point(|&bound| bound < value)].fetch_add(1, Relaxed);
            GaugeFn::increment(&self.0[HISTOGRAM - 1], value);
        }
    }
}
