//! What `ctl requests` shows.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use tine_shared::journal::OneLine;

/// One request in flight. This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestStatus {
    pub pid: i32,
    pub generation: u64,
    pub method: String,
    pub route: String,
    pub seconds: f64,
    pub state: String,
}

/// The requests, for people.
pub fn table(requests: &[RequestStatus]) -> String {
    let mut table = format!(
        "{:>7} {:>5} {:>9}  {:<10}  {:<7}  ROUTE\n",
        "PID", "GEN", "SECONDS", "STATE", "METHOD"
    );
    for RequestStatus { pid, generation, method, route, seconds, state } in requests {
        let [state, method, route] = [state, method, route].map(|text| OneLine(text).to_string());
        let _ = writeln!(
            table,
            "{pid:>7} {generation:>5} {seconds:>9.1}  {state:<10}  {method:<7}  {route}"
        );
    }
    table
}
