//! The suite once more, against the tower engine, and what only that engine has.

mod axum;
mod chaos;
mod cluster;
mod conformance;
mod forgery;
mod frozen;
mod hand_off;
mod http;
mod http2;
mod limits;
mod metrics;
mod reload;
mod rollback;
mod site;
mod stop;
mod streams;
mod supervision;
mod tls;

use site::fixture;

const FIXTURE: &str = env!("CARGO_BIN_EXE_tower-fixture");
