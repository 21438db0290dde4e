//! The scoreboard in Prometheus' text format.

use std::fmt::{Display, Write};

use tine_shared::Moment;
use tine_shared::message::Restart;
use tine_shared::scoreboard::{HandOff, LATENCY_BOUNDS, Stage};

use crate::Worker;

impl Worker {
    /// The metrics of the whole server, in Prometheus' text format. Its counters never fall while
    /// the master lives.
    pub fn metrics(self) -> String {
        let (board, mut page) = (self.scoreboard(), Page::default());
        let header = &board.header;

        page.family("requests_total", "counter", "Responses, by status class.");
        page.labelled("class", ["1xx", "2xx", "3xx", "4xx", "5xx"], |class| {
            board.sum(|row| row.responses[class].get())
        });

        page.family(
            "request_duration_seconds",
            "histogram",
            "Time from a request's head to the end of its response.",
        );
        let mut count = 0_u64;
        let bounds = LATENCY_BOUNDS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
        for (bucket, bound) in bounds.chain(["+Inf".to_owned()]).enumerate() {
            count = count.wrapping_add(board.sum(|row| row.latencies[bucket].get()));
            page.sample(format_args!("_bucket{{le=\"{bound}\"}}"), count);
        }
        page.sample("_sum", board.sum(|row| row.latency_sum.get()) as f64 / 1e6);
        page.sample("_count", count);

        page.gauge(
            "active_requests",
            "Requests that are being handled.",
            board.sum(|row| row.active_requests.get()),
        );
        page.gauge(
            "queued_requests",
            "Requests and other work that wait for a thread.",
            board.sum(|row| row.queue_length().unwrap_or(0)),
        );
        page.gauge("connections", "Open connections.", board.sum(|row| row.connections.get()));
        page.gauge(
            "memory_bytes",
            "Proportional set size of all workers.",
            board.sum(|row| row.memory.get()),
        );
        page.gauge("generation", "The current generation.", header.generation.get());
        page.gauge("uptime_seconds", "Age of the master.", header.uptime(Moment::now()).as_secs());

        page.family("workers", "gauge", "Workers, by state.");
        page.labelled("state", Stage::ALL.map(Stage::label), |stage| {
            board.sum(|row| (row.stage() == Some(Stage::ALL[stage])).into())
        });
        page.family(
            "worker_restarts_total",
            "counter",
            "Workers replaced outside a reload, by cause.",
        );
        page.labelled("cause", Restart::LABELS, |cause| header.restarts[cause].get());
        page.family("task_panics_total", "counter", "Panics in the application's own tokio tasks.");
        page.sample("", board.sum(|row| row.task_panics.get()));
        page.family("reloads_total", "counter", "Reloads, by outcome.");
        page.labelled("outcome", ["success", "failure"], |outcome| {
            [&header.reloads_succeeded, &header.reloads_failed][outcome].get()
        });
        page.family("handoffs_total", "counter", "Connections of retiring workers, by outcome.");
        page.labelled("outcome", HandOff::LABELS, |outcome| {
            board.sum(|row| row.hand_offs[outcome].get())
        });
        page.text
    }
}

/// Every name and label on it is one of tine's own constants, so nothing needs escaping.
#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP tine_{name} {help}\n# TYPE tine_{name} {kind}");
    }

    fn sample(&mut self, suffix: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "tine_{}{suffix} {value}", self.family);
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: u64) {
        self.family(name, "gauge", help);
        self.sample("", value);
    }

    fn labelled<const N: usize>(
        &mut self,
        label: &str,
        names: [&str; N],
        value: impl Fn(usize) -> u64,
    ) {
        for (index, name) in names.into_iter().enumerate() {
            self.sample(format_args!("{{{label}=\"{name}\"}}"), value(index));
        }
    }
}
