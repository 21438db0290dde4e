//! `ctl`: what each command prints, and whether it has succeeded.

use std::path::Path;

use tine_shared::journal::OneLine;

use super::remote::{Outcome, Remote, print};
use super::{Request, requests};
use crate::deploy::{self, Deploy};

/// What `ctl` is asked to do.
#[derive(Clone, Debug)]
pub enum Command {
    /// Pass this on to the master.
    Ask(Request),
    /// `ctl deploy`.
    Deploy(Deploy),
}

/// What to make of the master's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// A table, for people.
    Table,
    /// One JSON value, for programs. Progress then goes to standard error.
    Json,
    /// Only whether the server takes clients. If it does not, that is a failure.
    Health,
}

/// Carries a command out with the master at `path`, and prints its progress and result. The error is
/// the cause of a failure, for people.
pub fn call(path: &Path, command: &Command, view: View) -> Result<(), String> {
    let master = Remote { path, view };
    let outcome = match command {
        Command::Ask(Request::Status) if view == View::Health => {
            return master.status()?.health().map(|()| print(&"healthy"));
        }
        Command::Ask(Request::Status) => return show(&master.status()?, ToString::to_string, view),
        Command::Ask(Request::Requests) => {
            return show(&master.requests()?[..], requests::table, view);
        }
        Command::Ask(request @ (Request::Promote | Request::ForcedPromote | Request::Rollback)) => {
            deploy::order_and_follow(&master, request)
        }
        Command::Ask(request) => master.order(request),
        Command::Deploy(order) => deploy::deploy(&master, order).or_else(|cause| {
            master.status().map(|status| Outcome::failure(&cause, status.serving())).or(Err(cause))
        }),
    };
    conclude(outcome.unwrap_or_else(|text| Outcome { text, ..Outcome::default() }), view)
}

fn show<T: serde::Serialize + ?Sized>(
    value: &T,
    table: fn(&T) -> String,
    view: View,
) -> Result<(), String> {
    let text = match view {
        View::Json => serde_json::to_string_pretty(value).map_err(|error| error.to_string())?,
        View::Table | View::Health => table(value),
    };
    print(&text.trim_end());
    Ok(())
}

fn conclude(outcome: Outcome, view: View) -> Result<(), String> {
    let text = OneLine(&outcome.text);
    match view {
        View::Json => print(&serde_json::json!(outcome)),
        View::Table | View::Health if outcome.succeeded => print(&text),
        View::Table | View::Health => {}
    }
    if outcome.succeeded { Ok(()) } else { Err(text.to_string()) }
}
