//! The master as `ctl` sees it: one connection for each request.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use tine_shared::journal::OneLine;
use tine_shared::lines::{self, LineReader};
use tine_shared::packet;

use super::{Reply, Request, RequestStatus, Serving, Status, View};
use crate::owned_file::path_of;

/// How long the master has for its first reply, and to exit after its last.
const PATIENCE: Duration = Duration::from_secs(10);
/// Room for the status of as many workers as the scoreboard has rows.
const REPLY_LIMIT: usize = 4 << 20;

/// How a command has ended. `--json` prints it.
#[derive(Debug, Default, serde::Serialize)]
pub(crate) struct Outcome {
    pub succeeded: bool,
    #[serde(rename = "message")]
    pub text: String,
    #[serde(flatten)]
    pub serving: Option<Serving>,
    /// Whether the release has failed only for its protocol.
    #[serde(skip)]
    pub needs_restart: bool,
}

impl Outcome {
    pub fn success(text: &str, serving: Serving) -> Self {
        Self { succeeded: true, ..Self::failure(text, serving) }
    }

    pub fn failure(text: &str, serving: Serving) -> Self {
        Self { text: format!("{text}; {serving}"), serving: Some(serving), ..Self::default() }
    }
}

/// Its errors are for people.
#[derive(Debug)]
pub(crate) struct Remote<'a> {
    pub path: &'a Path,
    pub view: View,
}

impl Remote<'_> {
    pub fn status(&self) -> Result<Status, String> {
        self.query(&Request::Status, |reply| match reply {
            Reply::Status { status } => Some(*status),
            _ => None,
        })
    }

    pub fn requests(&self) -> Result<Vec<RequestStatus>, String> {
        self.query(&Request::Requests, |reply| match reply {
            Reply::Requests { requests } => Some(requests),
            _ => None,
        })
    }

    fn query<T>(&self, request: &Request, pick: fn(Reply) -> Option<T>) -> Result<T, String> {
        let ask = || LineReader::new(self.send(request)?, REPLY_LIMIT).message();
        match ask().map_err(|error| self.explain(&error))? {
            Some(Reply::Done { text, .. }) => Err(text),
            reply => reply.and_then(pick).ok_or_else(|| self.explain(&ended_early())),
        }
    }

    /// The very file that the current generation runs, even if it is gone from the disk.
    pub fn running_binary(&self) -> Result<File, String> {
        let fetch = || {
            let packet = packet::receive(&self.send(&Request::Binary)?.into(), 0)?;
            let pinned = packet.and_then(|mut packet| packet.descriptors.pop());
            File::open(path_of(&pinned.ok_or_else(ended_early)?.into()))
        };
        fetch().map_err(|error| self.explain(&error))
    }

    /// Shows the progress, and waits for the outcome.
    pub fn order(&self, request: &Request) -> Result<Outcome, String> {
        self.follow(request).map_err(|error| self.explain(&error))
    }

    fn follow(&self, request: &Request) -> io::Result<Outcome> {
        let (stream, mut needs_restart) = (self.send(request)?, false);
        let mut replies = LineReader::new(&stream, REPLY_LIMIT);
        loop {
            match replies.message()?.ok_or_else(ended_early)? {
                Reply::Accepted => stream.set_read_timeout(None)?,
                Reply::Progress { text } => self.tell(&text),
                Reply::NeedsRestart => needs_restart = true,
                Reply::Done { succeeded, text, serving } => {
                    // After a stop, the connection ends once the master has removed its files.
                    stream.set_read_timeout(Some(PATIENCE))?;
                    let _ = replies.line();
                    let serving = serving.map(|serving| *serving);
                    return Ok(Outcome { succeeded, text, serving, needs_restart });
                }
                Reply::Status { .. } | Reply::Requests { .. } | Reply::Unknown => {}
            }
        }
    }

    /// Shows a step to the operator.
    pub fn tell(&self, text: &str) {
        match self.view {
            View::Json => drop(writeln!(io::stderr(), "{}", OneLine(text))),
            View::Table | View::Health => print(&OneLine(text)),
        }
    }

    fn send(&self, request: &Request) -> io::Result<UnixStream> {
        let stream = UnixStream::connect(self.path)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // A master that refuses at once has already hung up. Its reply says why.
        let _ = lines::send(&stream, request);
        Ok(stream)
    }

    fn explain(&self, error: &io::Error) -> String {
        let cause = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                format!("{error} (is the server running, with this --control?)")
            }
            ErrorKind::PermissionDenied => {
                format!("{error} (run as the master's user, as root, or in its --control-group)")
            }
            ErrorKind::WouldBlock => format!("it did not answer within {}s", PATIENCE.as_secs()),
            _ => error.to_string(),
        };
        format!("cannot talk to the master at {}: {cause}", self.path.display())
    }
}

fn ended_early() -> io::Error {
    io::Error::other("it ended before the outcome was known")
}

/// Nobody may be reading, and that changes nothing about the outcome.
pub(super) fn print(text: &dyn std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}
