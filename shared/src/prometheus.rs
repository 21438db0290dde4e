//! Prometheus' text format.

use std::fmt::{Display, Write};

use crate::scoreboard::LATENCY_BOUNDS;

/// The names and values of a sample's labels.
pub type Labels<'a> = [(&'a str, &'a dyn Display)];

/// `name="value"`, for any value.
pub fn label(name: &str, value: &dyn Display) -> String {
    format!("{name}=\"{}\"", escape(&value.to_string()).replace('"', "\\\""))
}

/// Keeps a text on its line.
pub fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n").replace(['\r', '\0'], " ")
}

/// A page of tine's metrics.
#[derive(Debug, Default)]
pub struct Page {
    /// What has been written.
    pub text: String,
    family: &'static str,
}

impl Page {
    /// Begins the metric `tine_NAME`.
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP tine_{name} {help}\n# TYPE tine_{name} {kind}");
    }

    /// Adds a sample to the metric that was begun last.
    pub fn sample(&mut self, labels: &Labels<'_>, value: impl Display) {
        self.line("", labels, value);
    }

    /// A whole metric of one sample.
    pub fn gauge(&mut self, name: &'static str, help: &str, value: u64) {
        self.family(name, "gauge", help);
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
        let mut count = 0_u64;
        let bounds = LATENCY_BOUNDS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
        for (place, bound) in bounds.chain(["+Inf".to_owned()]).enumerate() {
            count = count.wrapping_add(bucket(place));
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.line("_sum", labels, micros as f64 / 1e6);
        self.line("_count", labels, count);
    }

    fn line(&mut self, suffix: &str, labels: &Labels<'_>, value: impl Display) {
        let labels =
            labels.iter().map(|(name, value)| label(name, value)).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        let _ = writeln!(self.text, "tine_{}{suffix}{labels} {value}", self.family);
    }
}
