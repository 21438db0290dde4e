//! A recorder for the `metrics` crate, whose figures are those of the whole server.
//!
//! A series' key is its name, a space, its kind, a space, and its labels as Prometheus writes them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata,
    SharedString, Unit,
};
use tine_shared::note;
use tine_shared::prometheus::{escape, label};
use tine_shared::series::{List, SeriesId};

use crate::{Result, Worker, lock};

const SERIES_LIMIT: usize = 2000;
/// Fine for seconds, and coarse for sizes. A last bucket has no bound, and behind it is the sum.
const BOUNDS: [f64; 20] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 100.0, 1e3,
    1e4, 1e5, 1e6, 1e7,
];
const HISTOGRAM: usize = BOUNDS.len() + 2;

static DESCRIPTIONS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

type Cache<T> = RwLock<HashMap<Key, T>>;

struct Recorder {
    worker: Worker,
    counters: Cache<Counter>,
    gauges: Cache<Gauge>,
    histograms: Cache<Histogram>,
    warning: Once,
}

impl Worker {
    /// A recorder that adds to [`metrics`](Self::metrics).
    #[doc(hidden)]
    pub fn recorder(self) -> impl metrics::Recorder + Send + Sync + 'static {
        let (counters, gauges, histograms) = Default::default();
        Recorder { worker: self, counters, gauges, histograms, warning: Once::new() }
    }

    /// Makes that the process's recorder.
    #[doc(hidden)]
    pub fn install_recorder(self) -> Result<()> {
        if !self.0.series.is_shared {
            note!(
                Warn,
                "the running master is too old to sum the application's metrics, so each worker shows its own (restart the server)"
            );
        }
        metrics::set_global_recorder(self.recorder())
            .map_err(|_| "cannot record metrics: another recorder is installed (remove it, or Server::record_metrics)".into())
    }

    /// The row's last worker has left its values behind.
    pub(crate) fn clear_gauges(self) {
        let series = &self.0.series;
        for gauge in series
            .table
            .list(List::Application)
            .filter(|&id| split(&series.table.key(id)).1 == "gauge")
        {
            for (_, [value]) in series.table.parts(gauge).filter(|(owner, _)| *owner == series.row)
            {
                value.store(0, Relaxed);
            }
        }
    }

    pub(super) fn write_own_metrics(self, page: &mut String) {
        let series = &self.0.series;
        let mut all: Vec<_> =
            series.table.list(List::Application).map(|id| (series.table.key(id), id)).collect();
        // The newest kind of a name stands, since a release may have changed it.
        let kinds: HashMap<_, _> = all
            .iter()
            .rev()
            .map(|(key, _)| (split(key).0.to_owned(), split(key).1.to_owned()))
            .collect();
        all.retain(|(key, _)| kinds[split(key).0] == split(key).1);
        all.sort_by(|(first, _), (second, _)| first.cmp(second));
        for family in all.chunk_by(|(first, _), (second, _)| split(first).0 == split(second).0) {
            let (name, kind, _) = split(&family[0].0);
            let help = lock(&DESCRIPTIONS)
                .get(name)
                .map_or_else(|| "The application's own.".to_owned(), |help| escape(help));
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (key, id) in family {
                self.write_series(page, key, *id);
            }
        }
    }

    fn write_series(self, page: &mut String, key: &str, id: SeriesId) {
        let ((name, kind, labels), series) = (split(key), &self.0.series);
        let mut line = |suffix: &str, more: &str, value: String| {
            let labels = [labels, more]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(",");
            let braces = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(page, "{name}{suffix}{braces} {value}");
        };
        match kind {
            "counter" => line("", "", series.sum::<1>(id, 0).to_string()),
            "gauge" => {
                let is_alive = |row: u64| {
                    row == series.row
                        || self
                            .scoreboard()
                            .rows
                            .get(row as usize)
                            .is_some_and(|row| row.generation.get() != 0)
                };
                let parts = series.table.parts(id).filter(|(row, _)| is_alive(*row));
                line("", "", sum(parts.map(|(_, [value])| value)));
            }
            _ => {
                let mut count = 0_u64;
                let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                for (bucket, bound) in bounds.enumerate() {
                    count = count.wrapping_add(series.sum::<HISTOGRAM>(id, bucket));
                    line("_bucket", &label("le", &bound), count.to_string());
                }
                line(
                    "_sum",
                    "",
                    sum(series.table.parts::<HISTOGRAM>(id).map(|(_, [.., sum])| sum)),
                );
                line("_count", "", count.to_string());
            }
        }
    }
}

fn sum<'a>(floats: impl Iterator<Item = &'a AtomicU64>) -> String {
    floats
        .fold(0.0, |sum, bits| sum + f64::from_bits(bits.load(Relaxed)))
        .to_string()
        .replace("inf", "Inf")
}

fn split(key: &str) -> (&str, &str, &str) {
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

fn metric_name(name: &str) -> String {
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
        let labels: BTreeMap<_, _> =
            key.labels().map(|own| (label_name(own.key()), own.value())).collect();
        let labels: Vec<_> = labels.iter().map(|(name, value)| label(name, value)).collect();
        let text = format!("{} {kind} {}", metric_name(key.name()), labels.join(","));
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

fn describe(name: &KeyName, description: &str) {
    let mut all = lock(&DESCRIPTIONS);
    if all.len() < SERIES_LIMIT {
        all.insert(metric_name(name.as_str()), description.to_owned());
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        describe(&name, &description);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        describe(&name, &description);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        describe(&name, &description);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let make = |id| {
            let [shared] = self.worker.0.series.shard(id)?;
            Some(Counter::from_arc(Arc::new(SharedCounter { shared, own: AtomicU64::new(0) })))
        };
        self.find(&self.counters, key, "counter", make).unwrap_or_else(Counter::noop)
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let series = &self.worker.0.series;
        let make = |id| {
            series.table.part(id, series.row).map(|[own]| Gauge::from_arc(Arc::new(OwnGauge(own))))
        };
        self.find(&self.gauges, key, "gauge", make).unwrap_or_else(Gauge::noop)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let make = |id| {
            Some(Histogram::from_arc(Arc::new(SharedHistogram(self.worker.0.series.shard(id)?))))
        };
        self.find(&self.histograms, key, "histogram", make).unwrap_or_else(Histogram::noop)
    }
}

struct SharedCounter {
    shared: &'static AtomicU64,
    /// What this worker has added.
    own: AtomicU64,
}

impl CounterFn for SharedCounter {
    fn increment(&self, amount: u64) {
        self.own.fetch_add(amount, Relaxed);
        self.shared.fetch_add(amount, Relaxed);
    }

    fn absolute(&self, total: u64) {
        self.shared.fetch_add(total.saturating_sub(self.own.fetch_max(total, Relaxed)), Relaxed);
    }
}

struct OwnGauge(&'static AtomicU64);

impl GaugeFn for OwnGauge {
    fn increment(&self, amount: f64) {
        GaugeFn::increment(self.0, amount);
    }

    fn decrement(&self, amount: f64) {
        self.0.decrement(amount);
    }

    fn set(&self, value: f64) {
        self.0.set(value);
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
