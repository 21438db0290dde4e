//! The application's own metrics, as the [recorder](super::recorder) has left them, in Prometheus' text format.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tine_shared::descriptions;
use tine_shared::prometheus::{escape, label};
use tine_shared::series::{List, SeriesId};

use super::recorder::{BOUNDS, HISTOGRAM, metric_name, singleton_owner, split};
use crate::{Worker, lock};

/// The series of one name.
struct Family {
    kind: String,
    by_labels: BTreeMap<String, SeriesId>,
}

impl Worker {
    pub(super) fn write_own_metrics(self, page: &mut String) {
        let families = self.own_families();
        let described = descriptions::all().clone();
        let helps: HashMap<_, _> =
            described.iter().map(|(name, help)| (metric_name(name), escape(help))).collect();
        for (name, Family { kind, by_labels }) in &families {
            let help = helps.get(name).map_or("The application's own.", String::as_str);
            let name = unambiguous(name, &families);
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (labels, id) in by_labels {
                self.write_series(page, &name, kind, labels, *id);
            }
        }
    }

    fn own_families(self) -> BTreeMap<String, Family> {
        let (table, mut families) = (self.0.series.table, BTreeMap::new());
        for id in table.list(List::Application) {
            let key = table.key(id);
            let (name, kind, labels) = split(&key);
            // The newest kind of a name comes first, and stands, since a release may have changed it.
            let new = || Family { kind: kind.to_owned(), by_labels: BTreeMap::new() };
            let family = families.entry(name.to_owned()).or_insert_with(new);
            if family.kind == kind {
                family.by_labels.insert(labels.to_owned(), id);
            }
        }
        families
    }

    fn write_series(self, page: &mut String, name: &str, kind: &str, labels: &str, id: SeriesId) {
        let series = &self.0.series;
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
                let parts = series.table.parts(id).filter(|(owner, _)| self.is_alive(*owner));
                line("", "", sum(parts.map(|(_, [value])| value)));
            }
            _ => {
                let mut count = 0_u64;
                let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                for (bucket, bound) in bounds.enumerate() {
                    count = count.wrapping_add(series.sum::<HISTOGRAM>(id, bucket));
                    line("_bucket", &label("le", &bound), count.to_string());
                }
                let sums = series.table.parts::<HISTOGRAM>(id).map(|(_, [.., sum])| sum);
                line("_sum", "", sum(sums));
                line("_count", "", count.to_string());
            }
        }
    }

    /// Whether the owner of a gauge's part is a worker that lives, or a singleton that this release has.
    fn is_alive(self, owner: u64) -> bool {
        match self.scoreboard().rows.get(owner as usize) {
            Some(row) => owner == self.0.series.row || row.generation.get() != 0,
            None => lock(&self.0.cluster.singleton_names)
                .iter()
                .any(|&name| singleton_owner(name) == owner),
        }
    }
}

/// A counter `jobs_count` beside a histogram `jobs` would be taken for a part of that.
fn unambiguous(name: &str, families: &BTreeMap<String, Family>) -> String {
    let is_of_histogram = |name: &str| {
        let mut stems =
            ["_bucket", "_count", "_sum"].into_iter().filter_map(|end| name.strip_suffix(end));
        stems.any(|stem| families.get(stem).is_some_and(|family| family.kind == "histogram"))
    };
    let mut free = name.to_owned();
    while is_of_histogram(&free) || (free != name && families.contains_key(&free)) {
        free = format!("app_{free}");
    }
    free
}

fn sum<'a>(floats: impl Iterator<Item = &'a AtomicU64>) -> String {
    floats
        .fold(0.0, |sum, bits| sum + f64::from_bits(bits.load(Relaxed)))
        .to_string()
        .replace("inf", "Inf")
}
