//! How a master comes to be: at the server's start, or by an upgrade.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::net::UnixStream;

use mio::Poll;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tine_shared::message::Plan;
use tine_shared::settings::Files;
use tine_shared::{Moment, Region, journal, sys};

use super::announce::Progress;
use super::broadcaster::Broadcaster;
use super::children::Groups;
use super::logging::LogSockets;
use super::memory::SharedFiles;
use super::{Shell, Signals, Source};
use crate::control::ControlServer;
use crate::history::History;
use crate::inherited::SNAPSHOT_VARIABLE;
use crate::owned_file::OwnedFile;
use crate::release::Launch;
use crate::sockets::Sockets;
use crate::supervisor::Supervisor;
use crate::systemd::{ActivatedSocket, Notifier};

/// Why the master could not set itself up.
#[derive(Debug, thiserror::Error)]
#[error("cannot {attempt}: {source}")]
pub struct StartError {
    attempt: String,
    source: io::Error,
}

fn attempt<T>(
    what: impl Into<String>,
    result: Result<T, impl Into<io::Error>>,
) -> Result<T, StartError> {
    result.map_err(|source| StartError { attempt: what.into(), source: source.into() })
}

/// A master that has taken over the process's signals, and has yet to start anything.
pub struct Master {
    signals: Signals,
    version: Option<String>,
}

impl std::fmt::Debug for Master {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Master").finish_non_exhaustive()
    }
}

impl Master {
    /// From here on a signal waits for [`run`](Self::run) instead of killing the process.
    /// `version` is the application's.
    pub fn new(version: Option<String>) -> Result<Self, StartError> {
        let orders = [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGTTIN, SIGTTOU];
        // With SIGXFSZ handled, a write past `ulimit -f` gives an error that can be reported.
        let all = orders.into_iter().chain([SIGCHLD, SIGXFSZ]);
        let signals = UnixStream::pair()
            .and_then(|(read, write)| Signals::with_pipe(read, write, WithRawSiginfo, all));
        let signals = attempt("handle signals", signals)?;
        attempt("unblock signals", SigSet::empty().thread_set_mask())?;
        Ok(Self { signals, version })
    }

    /// Runs the server until it has stopped, and says whether the stop was clean. `files` are
    /// those that `plan` came from.
    pub fn run(self, program: String, plan: Plan, files: Files) -> Result<bool, StartError> {
        let mut shell = Shell::new(self, program, plan, files)?;
        shell.announce_start();
        serve(shell)
    }

    /// Whether a master has executed this binary in its own place.
    pub fn is_upgrade() -> bool {
        std::env::var_os(SNAPSHOT_VARIABLE).is_some()
    }

    /// Like [`run`](Self::run), for the server that such a master has left.
    pub fn take_over(self, program: String) -> Result<bool, StartError> {
        serve(attempt(
            "take over from the old master",
            Shell::take_over(self.signals, program, self.version),
        )?)
    }
}

fn serve(mut shell: Shell) -> Result<bool, StartError> {
    let outcome = attempt("wait for events", shell.run());
    shell.groups.await_empty();
    outcome
}

impl Shell {
    fn new(
        Master { signals, version }: Master,
        program: String,
        plan: Plan,
        files: Files,
    ) -> Result<Self, StartError> {
        let now = Moment::now();
        let activated = attempt("take systemd's sockets", ActivatedSocket::take_all())?;
        attempt("list the open descriptors", sys::close_inherited_on_exec())?;
        attempt("adopt workers", nix::sys::prctl::set_child_subreaper(true))?;
        // If this fails, the lower limit merely stays.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

        let log = attempt("create the log's sockets", LogSockets::new())?;
        attempt("begin the log", log.apply(&plan).map_err(io::Error::other))?;

        let lock = |path: &std::path::Path| {
            attempt(format!("use the pidfile {}", path.display()), OwnedFile::pidfile(path))
        };
        let pidfile = plan.pidfile.as_deref().map(lock).transpose()?;
        let poll = attempt("create an epoll instance", Poll::new())?;
        attempt("watch for signals", Source::Signals.watch(poll.registry(), signals.get_read()))?;
        let control = attempt(
            "open the control socket",
            ControlServer::new(plan.control.as_deref(), poll.registry()),
        )?;

        let shared = attempt("create the shared memory", SharedFiles::new())?;
        let region: &Region = attempt("map the shared memory", sys::map_shared(&shared.region))?;
        let scoreboard = &region.scoreboard;
        scoreboard.header.set_started(now);
        journal::count_losses_in(&scoreboard.header.lost_log_lines);
        scoreboard.header.generation.set(1);
        let broadcaster =
            attempt("create the broadcast log", Broadcaster::new(&plan, region, poll.registry()))?;

        let launch = attempt("find the binary", Launch::detect())?;
        let mut first = attempt(
            "find the binary",
            launch.resolve(1, [].into_iter()).map_err(io::Error::other),
        )?;
        first.files = files;
        first.binary.build.version = version;
        Ok(Self {
            supervisor: Supervisor::new(plan, now),
            events: VecDeque::new(),
            poll,
            signals,
            program,
            own: first.binary.clone(),
            launch,
            unreported: BTreeMap::new(),
            on_disk: None,
            releases: BTreeMap::from([(1, first)]),
            templates: BTreeMap::new(),
            workers: BTreeMap::new(),
            groups: Groups::default(),
            sockets: attempt("create the hand-off queue", Sockets::new(activated))?,
            region,
            files: shared,
            log,
            watch: Default::default(),
            broadcaster,
            notifier: attempt("use NOTIFY_SOCKET", Notifier::from_environment(now))?,
            progress: Progress::default(),
            history: History::default(),
            successor: None,
            leaving: Default::default(),
            pidfile,
            control,
        })
    }
}
