//! `/metrics`: the whole server, whichever worker answers.

use std::collections::BTreeMap;
use std::fs::File;

use tine_tests::Signal::SIGKILL;
use tine_tests::{Load, Server};

use crate::fixture;

fn counters(server: &Server) -> BTreeMap<String, f64> {
    let page = server.get("/metrics");
    let samples = page.text().lines().filter(|line| {
        !line.starts_with('#') && (line.contains("_total") || line.contains("_duration_"))
    });
    samples
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
        .collect()
}

#[test]
fn requests_are_counted_by_class_and_latency_over_all_workers() {
    let server = fixture("").start("--workers 3");
    let mut clients: Vec<_> = (0..30).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.get("/"));
    ["/nowhere", "/nowhere", "/panic", "/sleep?ms=300"]
        .into_iter()
        .for_each(|path| _ = server.get(path));
    let counters = counters(&server);
    assert_eq!(
        ["2xx", "4xx", "5xx"]
            .map(|class| counters[&format!("tine_requests_total{{class=\"{class}\"}}")]),
        [31.0, 2.0, 1.0]
    );
    assert_eq!(counters["tine_request_duration_seconds_count"], 34.0);
    assert!(
        counters["tine_request_duration_seconds_bucket{le=\"0.25\"}"] < 34.0
            && counters["tine_request_duration_seconds_sum"] >= 0.3
    );
    assert_eq!(server.metric("tine_workers{state=\"serving\"}"), 3.0);
    assert!(server.metric("tine_connections") >= 31.0);
}

#[test]
fn counters_never_fall_over_reloads_and_crashes() {
    let server = fixture("").start("");
    let _load = Load::start(server.address, 8, 2);
    let mut before = counters(&server);
    for round in 0..12 {
        let old = server.workers();
        server.site.deploy(if round % 3 == 1 { "set-up-fails" } else { "" });
        match round % 3 {
            0 => _ = server.reload(),
            1 => _ = server.try_reload().unwrap_err(),
            _ => old.iter().for_each(|worker| worker.signal(SIGKILL)),
        }
        server.await_workers(2, if round % 3 == 1 { &[] } else { &old });
        let after = counters(&server);
        // A generation's own series end with it.
        let has_ended = |name: &String| name.contains("generation=") && !after.contains_key(name);
        assert!(
            before.iter().all(|(name, value)| has_ended(name) || after[name] >= *value),
            "{before:?} fell to {after:?}"
        );
        before = after;
    }
    assert_eq!(
        ["success", "failure"]
            .map(|outcome| before[&format!("tine_reloads_total{{outcome=\"{outcome}\"}}")]),
        [4.0, 4.0]
    );
    assert!(before["tine_handoffs_total{outcome=\"moved\"}"] > 0.0);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_page() {
    let server = fixture("").start("");
    server.site.write("page", server.get("/metrics").body);
    let page = File::open(server.site.path("page")).unwrap();
    let output =
        server.site.run(server.site.command("promtool").args(["check", "metrics"]).stdin(page));
    assert_eq!((output.code, output.text.as_str()), (0, ""));
}
