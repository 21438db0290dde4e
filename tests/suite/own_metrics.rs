//! An application's own metrics, where workers and generations could make one figure two.

use std::collections::BTreeSet;

use tine_tests::{assert_contains, wait_until};

use crate::fixture;

#[test]
fn what_a_singleton_sets_counts_once_beside_the_worker_that_ran_it_before() {
    let server = fixture("measuring").start("--workers 1");
    let mut lasting = Vec::new();
    for generation in 1..=3 {
        let measured = format!("measured in gen {generation}");
        wait_until(&measured, || server.site.read("events").contains(&measured));
        assert_eq!(["queue_length", "rows_total"].map(|name| server.metric(name)), [7.0, 100.0]);
        // It keeps this worker alive.
        lasting.push(server.connect());
        lasting[generation - 1].ask("/gated");
        server.await_total("active_requests", generation as u64);
        server.reload();
    }
}

#[test]
fn a_description_from_main_is_kept_and_no_series_is_written_twice() {
    let server = fixture("").start("");
    server.connect().post("/measure", b"a").unwrap();
    let page = server.get("/metrics");
    assert_contains(page.text(), "# HELP own_count Described in main.");
    assert_eq!(["unlabelled", "app_jobs_count"].map(|name| server.metric(name)), [2.0, 1.0]);
    let mut seen = BTreeSet::new();
    for sample in page.text().lines().filter(|line| !line.starts_with('#')) {
        assert!(seen.insert(sample.rsplit_once(' ').unwrap().0), "{sample}");
    }
}
