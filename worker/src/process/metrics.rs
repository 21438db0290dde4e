//! The scoreboard in Prometheus' text format.

use tine_shared::Moment;
use tine_shared::message::Restart;
use tine_shared::prometheus::Page;
use tine_shared::scoreboard::{
    ConnectionKind, Feature, GRPC_STATUSES, HAND_OFF_LABELS, Row, Stage,
};

use crate::Worker;

pub(super) const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

impl Worker {
    /// The metrics of the whole server, in Prometheus' text format. Its counters never fall while
    /// the master lives.
    pub fn metrics(self) -> String {
        let (board, mut page) = (self.scoreboard(), Page::default());
        let header = &board.header;

        page.family("requests_total", "Responses, by status class.");
        page.each("class", &CLASSES, |class| board.sum(|row| row.responses[class].get()));

        page.family(
            "request_duration_seconds",
            "Time from a request's head to the end of its response.",
        );
        let bucket = |bucket: usize| board.sum(|row| row.latencies[bucket].get());
        page.latencies(&[], bucket, board.sum(|row| row.latency_sum.get()));

        page.single(
            "active_requests",
            "Requests that are being handled.",
            board.sum(|row| row.active_requests.get()),
        );
        page.single(
            "queued_requests",
            "Requests and other work that wait for a thread.",
            board.sum(|row| row.queued.get()),
        );
        page.single("connections", "Open connections.", board.sum(|row| row.connections.get()));
        page.family("protocol_connections", "Open connections, by protocol.");
        page.each("protocol", &ConnectionKind::LABELS, |kind| {
            board.sum(|row| row.kinds[kind].get())
        });
        page.sample(&[("protocol", &"other")], board.sum(other_connections));
        page.single(
            "memory_bytes",
            "Proportional set size of all workers.",
            board.sum(|row| row.memory.get()),
        );
        page.single("generation", "The current generation.", header.generation.get());
        page.single("uptime_seconds", "Age of the master.", header.uptime(Moment::now()).as_secs());

        page.family("workers", "Workers, by state.");
        page.each("state", &Stage::ALL.map(Stage::label), |stage| {
            let stage = Some(Stage::ALL[stage]);
            board.sum(|row| (row.stage() == stage && row.is_further_loop.get() == 0).into())
        });
        page.family("worker_restarts_total", "Workers replaced outside a reload, by cause.");
        page.each("cause", &Restart::LABELS, |cause| header.restarts[cause].get());
        page.single(
            "task_panics_total",
            "Panics in the application's own tokio tasks.",
            board.sum(|row| row.task_panics.get()),
        );
        if board.common_features() & Feature::Http2 as u64 != 0 {
            page.family("grpc_responses_total", "gRPC calls, by status.");
            page.each("status", &GRPC_STATUSES, |status| {
                board.sum(|row| row.grpc_responses[status].get())
            });
            page.single(
                "http2_streams_cut_total",
                "Streams whose worker had gone.",
                board.sum(|row| row.cut_streams.get()),
            );
        }
        if self.settings().tls_cert.is_some() {
            page.single(
                "tls_handshake_failures_total",
                "TLS handshakes that failed.",
                board.sum(|row| row.failed_handshakes.get()),
            );
        }
        page.family("reloads_total", "Reloads, by outcome.");
        page.each("outcome", &["success", "failure"], |outcome| {
            [&header.reloads_succeeded, &header.reloads_failed][outcome].get()
        });
        page.family("handoffs_total", "Connections of retiring workers, by outcome.");
        page.each("outcome", &HAND_OFF_LABELS, |outcome| {
            board.sum(|row| row.hand_offs[outcome].get())
        });
        page.single(
            "spread_connections_total",
            "Connections that were moved to even things out.",
            board.sum(|row| row.spread.get()),
        );
        page.single(
            "session_errors_total",
            "Sessions that panicked, or whose states could not be restored.",
            board.sum(|row| row.session_errors.get()),
        );
        page.single(
            "log_lines_lost_total",
            "Log lines that were dropped, or could not be written.",
            board.sum(|row| row.lost_log_lines.get()).wrapping_add(header.lost_log_lines.get()),
        );
        if header.fleet.host.get() != 0 {
            page.single(
                "fleet_up",
                "Whether the fleet's Redis takes and gives messages.",
                header.fleet.is_up.get(),
            );
            page.single(
                "fleet_queued_bytes",
                "Published messages that wait for Redis.",
                header.fleet.queued.get(),
            );
            page.single(
                "fleet_gaps_total",
                "Losses in the fleet's stream that subscribers were told of.",
                header.fleet.gaps.get(),
            );
        }
        if let size @ 1.. = header.store.size.get() {
            page.single("store_entries", "Entries in the store.", header.store.entries.get());
            page.single("store_used_bytes", "What they take of its size.", header.store.used.get());
            page.single("store_size_bytes", "The setting store-size.", size);
        }
        self.write_route_metrics(&mut page);
        self.write_own_metrics(&mut page);
        page.text + &self.region().master_metrics.read()
    }
}

/// Those in a handshake, of a raw protocol, or in an engine that does not tell them apart.
fn other_connections(row: &Row) -> u64 {
    row.kinds.iter().map(|kind| kind.get()).fold(row.connections.get(), u64::saturating_sub)
}
