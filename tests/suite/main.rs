//! tine from outside: real processes, signals and sockets.
//!
//! A test that needs more than Rust is ignored by default, with the reason. `.ci/run` runs those too.

mod autobahn;
mod balancer;
mod browser;
mod clients;
mod consumer;
mod container;
mod control;
mod hand_off;
mod http;
mod metrics;
mod reload;
mod settings;
mod sockets;
mod stop;
mod streams;
mod supervision;
mod systemd;

use std::sync::Arc;

use tine_tests::Site;

const DEMO: &str = env!("CARGO_BIN_EXE_test-demo");
const FIXTURE: &str = env!("CARGO_BIN_EXE_fixture");
const LINES: &str = env!("CARGO_BIN_EXE_test-lines");

/// A site whose `app` is the fixture, with these traits.
fn fixture(traits: &str) -> Arc<Site> {
    let site = Site::new(FIXTURE);
    if !traits.is_empty() {
        site.deploy(traits);
    }
    site
}
