//! Starting real servers, talking to them, and cleaning up after them.

mod client;
mod daemon;
mod load;
mod process;
mod release;
mod server;
#[cfg(feature = "full")]
mod tls;
mod transport;
mod websocket;

use std::time::{Duration, Instant};

pub use client::{Connection, Reply};
pub use daemon::Daemon;
pub use load::{Load, Tally};
pub use nix::sys::signal::Signal;
pub use process::{Process, raise_descriptor_limit};
pub use release::released;
pub use server::{Output, Server, Site};
pub use transport::{Target, Transport};
pub use websocket::WebSocket;

/// How long a test waits for anything. It is generous, because nothing here measures speed.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `probe` gives a value, and panics if it has not within [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Polls until `condition` holds. See [`wait_for`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Asserts that a text holds another, and shows it if not.
#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}

/// Has the code compiled that the manual shows with other crates.
#[cfg(all(doctest, feature = "full"))]
#[doc = include_str!("../../docs/axum.md")]
#[doc = include_str!("../../docs/store.md")]
#[doc = include_str!("../../README.md")]
mod manual {}
