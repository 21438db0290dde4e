//! The tests of connections that move, once more over TLS.

mod browser;
mod chaos;
mod chromium;
mod clients;
mod hand_off;
mod pressure;
mod raw;
mod site;
mod streams;

use site::{fixture, site_of};

const DEMO: &str = env!("CARGO_BIN_EXE_test-demo");
const FIXTURE: &str = env!("CARGO_BIN_EXE_fixture");
const LINES: &str = env!("CARGO_BIN_EXE_test-lines");
/// Whether every site has a certificate.
const HAS_TLS: bool = true;
/// Whether the fixture is the axum application.
const IS_TOWER: bool = false;
