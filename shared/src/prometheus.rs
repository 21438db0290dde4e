//! Prometheus' text format.

use std::fmt::{Display, Write};

use crate::scoreboard::LATENCY_BOUNDS;

/// The names and values of a sample's labels.
pub type Labels<'a> = [(&'a str, &'a dyn Display)];

/// `name="value",…`, for any values.
pub fn join(labels: &Labels<'_>) -> String {
    let label = |(name, value): &(&str, &dyn Display)| {
        format!("{name}=\"{}\"", escape(&value.to_string()).replace('"', "\\\""))
    };
    labels.iter().map(label).collect::<Vec<_>>().join(",")
}

/// Keeps a text on its line.
fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n").replace(['\r', '\0'], " ")
}

/// A page of metrics.
#[derive(Debug, Default)]
pub struct Page {
    /// What has been written.
    pub text: String,
    family: String,
}

impl Page {
    /// Begins the metric `tine_NAME`, whose ending tells its kind.
    pub fn family(&mut self, name: &str, help: &str) {
        let kinds = [("_total", "counter"), ("_duration_seconds", "histogram")];
        let kind =
            kinds.iter().find(|(ending, _)| name.ends_with(ending)).map_or("gauge", |own| own.1);
        self.begin(format!("tine_{name}"), kind, help);
    }

    /// Begins a metric of any name.
    pub fn begin(&mut self, name: String, kind: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP {name} {}\n# TYPE {name} {kind}", escape(help));
        self.family = name;
    }

    /// Adds a sample to the metric that was begun last.
    pub fn sample(&mut self, labels: &Labels<'_>, value: impl Display) {
        self.line("", &join(labels), value);
    }

    /// A whole metric of one sample.
    pub fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help);
        self.sample(&[], value);
    }

    /// Adds a sample for each of a label's `values`, by its place among them.
    pub fn each(&mut self, label: &str, values: &[&str], sample: impl Fn(usize) -> u64) {
        for (place, value) in values.iter().enumerate() {
            self.sample(&[(label, value)], sample(place));
        }
    }

    /// Adds a histogram with the scoreboard's buckets.
    pub fn latencies(&mut self, labels: &Labels<'_>, bucket: impl Fn(usize) -> u64, micros: u64) {
        let bounds = LATENCY_BOUNDS.map(|micros| micros as f64 / 1e6);
        self.histogram(&join(labels), &bounds, bucket, micros as f64 / 1e6);
    }

    /// Adds a histogram, whose last bucket has no bound. Its `labels` have been [joined](join).
    pub fn histogram(
        &mut self,
        labels: &str,
        bounds: &[f64],
        bucket: impl Fn(usize) -> u64,
        sum: impl Display,
    ) {
        let (mut count, comma) = (0_u64, if labels.is_empty() { "" } else { "," });
        for (place, bound) in
            bounds.iter().map(f64::to_string).chain(["+Inf".to_owned()]).enumerate()
        {
            count = count.wrapping_add(bucket(place));
            self.line("_bucket", &format!("{labels}{comma}le=\"{bound}\""), count);
        }
        self.line("_sum", labels, sum);
        self.line("_count", labels, count);
    }

    /// Adds a sample whose `labels` have been [joined](join).
    pub fn line(&mut self, suffix: &str, labels: &str, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        let _ = writeln!(self.text, "{}{suffix}{open}{labels}{close} {value}", self.family);
    }
}
