//! `ctl`: the operator's side of the control socket.

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use tine_shared::journal::OneLine;
use tine_shared::lines::{self, LineReader};

use super::{Reply, Request, Serving, requests};

/// How long the master has for its first reply, and to exit after its last.
const PATIENCE: Duration = Duration::from_secs(10);
/// Room for the status of as many workers as the scoreboard has rows.
const REPLY_LIMIT: usize = 4 << 20;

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

/// Sends a request to the master at `path`, and prints its progress and result. The error is
/// the cause of a failure, for people.
pub fn call(path: &Path, request: Request, view: View) -> Result<(), String> {
    converse(path, request, view).unwrap_or_else(|error| {
        let cause = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                format!("{error} (is the server running, with this --control?)")
            }
            ErrorKind::PermissionDenied => {
                format!("{error} (run as the master's user, or as root)")
            }
            ErrorKind::WouldBlock => format!("it did not answer within {}s", PATIENCE.as_secs()),
            _ => error.to_string(),
        };
        let text = format!("cannot talk to the master at {}: {cause}", path.display());
        match request {
            Request::Status | Request::Requests => Err(text),
            _ => conclude(false, &text, None, view),
        }
    })
}

/// Nobody may be reading, and that changes nothing about the outcome.
fn print(text: &dyn std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn conclude(
    succeeded: bool,
    text: &str,
    serving: Option<&Serving>,
    view: View,
) -> Result<(), String> {
    #[derive(serde::Serialize)]
    struct Outcome<'a> {
        succeeded: bool,
        message: &'a str,
        #[serde(flatten)]
        serving: Option<&'a Serving>,
    }
    match view {
        View::Json => print(&serde_json::json!(Outcome { succeeded, message: text, serving })),
        View::Table | View::Health if succeeded => print(&OneLine(text)),
        View::Table | View::Health => {}
    }
    if succeeded { Ok(()) } else { Err(OneLine(text).to_string()) }
}

fn converse(path: &Path, request: Request, view: View) -> io::Result<Result<(), String>> {
    let json = view == View::Json;
    let stream = UnixStream::connect(path)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // A master that refuses at once has already hung up. Its reply says why.
    let _ = lines::send(&stream, &request);
    let mut replies = LineReader::new(&stream, REPLY_LIMIT);
    loop {
        match replies
            .message()?
            .ok_or_else(|| io::Error::other("it ended before the outcome was known"))?
        {
            Reply::Accepted => stream.set_read_timeout(None)?,
            Reply::Progress { text } if json => drop(writeln!(io::stderr(), "{}", OneLine(text))),
            Reply::Progress { text } => print(&OneLine(text)),
            Reply::Status { status } if view == View::Health => {
                return Ok(status.health().map(|()| print(&"healthy")));
            }
            Reply::Status { status } => {
                let text =
                    if json { serde_json::to_string_pretty(&status)? } else { status.to_string() };
                print(&text.trim_end());
                return Ok(Ok(()));
            }
            Reply::Requests { requests } => {
                let text = if json {
                    serde_json::to_string_pretty(&requests)?
                } else {
                    requests::table(&requests)
                };
                print(&text.trim_end());
                return Ok(Ok(()));
            }
            Reply::Done { succeeded, text, serving } => {
                // After a stop, the connection ends once the master has removed its files.
                stream.set_read_timeout(Some(PATIENCE))?;
                let _ = replies.line();
                return Ok(conclude(succeeded, &text, serving.as_deref(), view));
            }
            Reply::Unknown => {}
        }
    }
}
