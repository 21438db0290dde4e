//! Opening `log-file`, and having every process write to it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::message::{Command, Plan, ToTemplate};
use tine_shared::{journal, log_file};

use super::Shell;
use crate::inherited::{Kept, packet_pair};

/// Where the workers find the file.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LogSockets {
    sender: Kept<Socket>,
    pub receiver: Kept<Socket>,
}

impl LogSockets {
    pub fn new() -> io::Result<Self> {
        packet_pair().map(|(sender, receiver)| Self { sender, receiver })
    }

    /// Has the master log as `plan` says. Returns whether there is another file for the others.
    pub fn apply(&self, plan: &Plan) -> Result<bool, String> {
        journal::set_json(plan.logs_json);
        let opened = open(plan)?;
        let Some(file) = opened.as_ref().or(log_file::original()) else { return Ok(false) };
        log_file::share(file, &self.sender, &self.receiver)
            .map_err(|error| format!("cannot pass the log file on: {error}"))?;
        Ok(true)
    }

    /// Like [`apply`](Self::apply), with the file that is open already.
    pub fn resume(&self, plan: &Plan) {
        journal::set_json(plan.logs_json);
        // This fails only for want of a descriptor, and then the next USR1 mends it.
        let _ = plan.log_file.as_ref().map(|_| log_file::resume(&self.receiver));
    }
}

/// The file that `plan` names, if it names one.
pub(super) fn open(plan: &Plan) -> Result<Option<File>, String> {
    let open = |path| {
        log_file::open(path)
            .map_err(|error| format!("cannot open the --log-file {}: {error}", path.display()))
    };
    plan.log_file.as_deref().map(open).transpose()
}

impl Shell {
    /// If this fails, all write on to the file that they have.
    pub(super) fn reopen_log(&mut self) {
        match self.log.apply(self.supervisor.plan()) {
            Ok(false) => {}
            Ok(true) => {
                self.workers.values().for_each(|worker| worker.tell(Command::ReopenLog));
                for template in self.templates.values().filter(|template| template.has_spoken) {
                    // One that does not hear only keeps the old file open: its workers look for themselves.
                    template.tell(&ToTemplate::ReopenLog, &[io::stderr().as_fd()]);
                }
            }
            Err(cause) => self.warn(&cause),
        }
    }
}
