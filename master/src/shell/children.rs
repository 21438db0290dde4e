//! Killing and reaping. The master signals only children that it has not reaped, and their
//! groups, so a pid can never have become a stranger's.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tine_shared::sys;

use super::Shell;
use super::upgrade::TRIAL;
use crate::supervisor::{Event, WorkerId};

/// How long the master's exit waits for killed subprocesses to be gone.
const GROUP_PATIENCE: Duration = Duration::from_millis(200);

/// Kills a child and the process group that it leads.
pub(super) fn kill(pid: i32) {
    let pid = Pid::from_raw(pid);
    let _ = signal::killpg(pid, Signal::SIGKILL);
    let _ = signal::kill(pid, Signal::SIGKILL);
}

pub(super) fn is_child(pid: i32) -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    pid > 1 && waitid(Id::Pid(Pid::from_raw(pid)), peek) != Err(Errno::ECHILD)
}

fn reap(pid: i32) {
    // nix fails on a status that it has no name for, but the child is reaped all the same.
    let _ = waitpid(Pid::from_raw(pid), Some(WaitPidFlag::WNOHANG));
}

/// The process groups that were killed and may still have members.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Groups(Vec<i32>);

impl Groups {
    fn forget_empty(&mut self) {
        self.0.retain(|&group| signal::killpg(Pid::from_raw(group), None).is_ok());
    }

    pub fn await_empty(&mut self) {
        let deadline = Instant::now() + GROUP_PATIENCE;
        while Instant::now() < deadline {
            std::iter::from_fn(sys::peek_exited).for_each(|(pid, _)| reap(pid));
            self.forget_empty();
            if self.0.is_empty() {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Shell {
    pub(super) fn worker_with(&self, pid: i32) -> Option<WorkerId> {
        self.workers.iter().find(|(_, worker)| worker.pid == Some(pid)).map(|(&id, _)| id)
    }

    pub(super) fn template_with(&self, pid: i32) -> Option<u64> {
        self.templates
            .iter()
            .find(|(_, template)| template.pid == pid)
            .map(|(&generation, _)| generation)
    }

    /// Reaps every child that has exited, orphans that the master adopted among them.
    pub(super) fn reap(&mut self) {
        while let Some((pid, status)) = sys::peek_exited() {
            let status = ExitStatus::from_raw(status);
            // It may be a worker whose first report is still unread.
            let nameless = self.workers.iter().filter(|(_, worker)| worker.pid.is_none());
            for id in nameless.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.read_reports(id);
            }

            if let Some(id) = self.worker_with(pid) {
                self.read_reports(id);
                self.reap_with_group(pid);
                self.bury_worker(id, Some(status));
            } else if let Some(generation) = self.template_with(pid) {
                self.read_template(generation);
                self.reap_with_group(pid);
                let template = self.templates.remove(&generation).filter(|own| !own.is_dismissed);
                match template.map(|template| template.cause_of_exit(status)) {
                    Some(cause) if generation == TRIAL => self.on_trial_exit(&cause),
                    Some(cause) => self.dispatch(Event::TemplateExited(generation, cause)),
                    None => {}
                }
            } else {
                reap(pid);
            }
        }
        self.groups.forget_empty();
    }

    fn reap_with_group(&mut self, leader: i32) {
        kill(leader);
        reap(leader);
        self.groups.0.push(leader);
    }
}
