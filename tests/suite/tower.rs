//! The suite once more, with a tower service as the handler, and what only that has.

mod authors;
mod autobahn;
mod axum;
mod chaos;
mod chromium;
mod cluster;
mod conformance;
mod departure;
mod differential;
mod forgery;
mod frozen;
mod hand_off;
mod health;
mod http;
mod http2;
mod limits;
mod logs;
mod loops;
mod metrics;
mod mounting;
mod own_metrics;
mod own_streams;
mod ported;
mod proxies;
mod several_loops;
mod site;
mod stop;
mod streams;
mod stuck;
mod tls;

use site::fixture;

const FIXTURE: &str = env!("CARGO_BIN_EXE_tower-fixture");
/// axum's own WebSocket. Its parser, tungstenite, checks UTF-8 only at the end of a frame.
const AUTOBAHN: (&str, &str, &[&str]) = (FIXTURE, "/ws/own", &["OK", "NON-STRICT"]);
/// Whether every site has a certificate.
const HAS_TLS: bool = false;
/// Whether the fixture is the axum application.
const IS_TOWER: bool = true;
