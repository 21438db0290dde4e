//! The demo's `/live` page in Chromium.

use serde::Deserialize;
use serde_json::Value;
use tine_tests::wait_for;

use crate::chromium::{Chromium, Tab};
use crate::{DEMO, site_of};

impl Tab {
    /// Waits until the page shows an answer from this generation.
    fn await_generation(&mut self, generation: u64) -> Shown {
        let script = "{
            const text = (id) => document.getElementById(id)?.innerText;
            ({ state: text('state'), generation: +text('generation'), pid: +text('pid'), count: +text('count') })
        }";
        wait_for(&format!("the page to show generation {generation}"), || {
            let value = self.evaluate(script);
            assert_eq!(self.events("Network.webSocketClosed").count(), 0, "closed at {value}");
            // Until the first answer, the page has no numbers.
            Shown::deserialize(value).ok().filter(|shown| shown.generation == generation)
        })
    }
}

/// What a visitor reads on the page.
#[derive(Debug, Deserialize)]
struct Shown {
    state: String,
    generation: u64,
    pid: i32,
    count: u64,
}

#[test]
#[ignore = "needs chromium"]
fn the_live_page_keeps_one_websocket_over_reloads_and_shows_each_generation() {
    let server = site_of(DEMO).start("");
    let mut chromium = Chromium::start(&server.site);
    let mut tab = chromium.open(&server.url("/live"));
    let mut before = tab.await_generation(1);
    for generation in 2..=4 {
        let old = server.workers();
        server.reload();
        let new = server.await_workers(2, &old);
        let shown = tab.await_generation(generation);
        assert_eq!(shown.state, "open");
        assert!(new.iter().any(|worker| worker.0 == shown.pid), "{shown:?} is not of {new:?}");
        assert!(shown.count > before.count, "the count did not go on: {before:?}, then {shown:?}");
        before = shown;
    }

    assert_eq!(tab.events("Network.webSocketCreated").count(), 1);
    let counts = tab.events("Network.webSocketFrameReceived").map(|frame| {
        let answer = frame["response"]["payloadData"].as_str().unwrap();
        serde_json::from_str::<Value>(answer).unwrap()["count"].as_u64().unwrap()
    });
    let counts: Vec<_> = counts.take(before.count as usize).collect();
    assert_eq!(counts, Vec::from_iter(1..=before.count));
}
