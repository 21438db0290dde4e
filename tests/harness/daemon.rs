//! Another program that a test needs beside its server, such as a proxy or Redis.

use std::fs::File;
use std::process::{Child, Command};
use std::sync::Arc;

use crate::{Process, Site, wait_until};

/// It is killed when it is dropped.
#[derive(Debug)]
pub struct Daemon {
    child: Child,
    site: Arc<Site>,
}

impl Site {
    /// Like [`command`](Self::command), for a program that Debian keeps out of an ordinary user's PATH.
    pub fn system_command(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command
    }

    /// Starts a program with its output in the file `daemon.log`, and waits until it `is_ready`.
    pub fn daemon(self: &Arc<Self>, command: &mut Command, is_ready: impl Fn() -> bool) -> Daemon {
        let log = File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot run {:?}: {error} (see .ci/install)", command.get_program())
        });
        let mut daemon = Daemon { child, site: Arc::clone(self) };
        wait_until("a daemon to start", || {
            assert!(
                daemon.child.try_wait().unwrap().is_none(),
                "{}",
                daemon.site.read("daemon.log")
            );
            is_ready()
        });
        daemon
    }
}

impl Daemon {
    /// Its process.
    pub fn process(&self) -> Process {
        Process(self.child.id().cast_signed())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
