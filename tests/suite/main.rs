//! tine from outside: real processes, signals and sockets.
//!
//! A test that needs more than Rust is ignored by default, with the reason. `.ci/run` runs those too.

mod authors;
mod autobahn;
mod balancer;
mod browser;
#[cfg(feature = "full")]
mod certificates;
mod chaos;
mod chat;
mod chromium;
mod clients;
mod cluster;
mod conformance;
mod consumer;
mod container;
mod control;
mod deploys;
#[cfg(feature = "full")]
mod fleet;
mod forgery;
mod hand_off;
mod health;
mod http;
mod inheritance;
mod limits;
mod logs;
mod manual;
mod metrics;
mod own_metrics;
mod pressure;
mod proxies;
mod raw;
mod release;
mod reload;
mod restarts;
mod rollback;
mod settings;
mod site;
mod sockets;
mod standard_streams;
mod start;
mod stop;
mod store;
mod streams;
mod stuck;
mod supervision;
mod switch_release;
mod systemd;
#[cfg(feature = "full")]
mod tls;
mod watch;

use site::{fixture, site_of};

const DEMO: &str = env!("CARGO_BIN_EXE_test-demo");
const FIXTURE: &str = env!("CARGO_BIN_EXE_fixture");
const LINES: &str = env!("CARGO_BIN_EXE_test-lines");
/// The echo that Autobahn judges, and the verdicts that pass.
const AUTOBAHN: (&str, &str, &[&str]) = (DEMO, "/ws/echo", &["OK"]);
/// Whether every site has a certificate.
#[cfg(feature = "full")]
const HAS_TLS: bool = false;
/// Whether the fixture is the axum application.
const IS_TOWER: bool = false;
