//! The application's own metrics, as the [recorder](super::recorder) has left them, in Prometheus' text format.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tine_shared::descriptions;
use tine_shared::prometheus::Page;
use tine_shared::series::{List, SeriesId};

use super::recorder::{BOUNDS, HISTOGRAM, metric_name, singleton_owner, split};
use crate::{Worker, lock};

/// The series of one name.
struct Family {
    kind: String,
    by_labels: BTreeMap<String, SeriesId>,
}

impl Worker {
    pub(super) fn write_own_metrics(self, page: &mut Page) {
        let families = self.own_families();
        let described = descriptions::all().clone();
        let helps: HashMap<_, _> =
            described.iter().map(|(name, help)| (metric_name(name), help.as_str())).collect();
        for (name, Family { kind, by_labels }) in &families {
            page.begin(
                unambiguous(name, &families),
                kind,
                helps.get(name).unwrap_or(&"The application's own."),
            );
            for (labels, id) in by_labels {
                self.write_series(page, kind, labels, *id);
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

    fn write_series(self, page: &mut Page, kind: &str, labels: &str, id: SeriesId) {
        let series = &self.0.series;
        match kind {
            "counter" => page.line("", labels, series.sum::<1>(id, 0)),
            "gauge" => {
                let parts = series.table.parts(id).filter(|(owner, _)| self.is_alive(*owner));
                page.line("", labels, sum(parts.map(|(_, [value])| value)));
            }
            _ => {
                let sums = series.table.parts::<HISTOGRAM>(id).map(|(_, [.., sum])| sum);
                page.histogram(
                    labels,
                    &BOUNDS,
                    |bucket| series.sum::<HISTOGRAM>(id, bucket),
                    sum(sums),
                );
            }
        }
    }

    /// Whether the owner of a gauge's part is a worker that lives, or a singleton that this release has.
    fn is_alive(self, owner: u64) -> bool {
        match self.scoreboard().rows.get(owner as usize) {
            Some(row) => {
                owner == self.0.series.row
                    || (row.generation.get() != 0 && row.is_further_loop.get() == 0)
            }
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
