//! How a master comes to be: at the server's start, after a restart, or by an upgrade.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tine_shared::message::{Plan, SIGNALS};
use tine_shared::restart::{Manifest, STORED_NAME};
use tine_shared::settings::Files;
use tine_shared::{Moment, Region, note, sys};

use super::broadcaster::Broadcaster;
use super::logging::LogSockets;
use super::memory::SharedFiles;
use super::restart::Arrival;
use super::snapshot::Snapshot;
use super::{Ending, Shell, Signals};
use crate::carried::{self, Carried};
use crate::control::ControlServer;
use crate::inherited::SNAPSHOT_VARIABLE;
use crate::owned_file::OwnedFile;
use crate::release::{Launch, Origin, Release};
use crate::sockets::Sockets;
use crate::supervisor::Supervisor;
use crate::systemd::{ActivatedSocket, Notifier, take_passed};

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
#[derive(Debug)]
pub struct Master {
    signals: Signals,
    version: Option<String>,
    activated: Vec<ActivatedSocket>,
    carried: Option<Carried>,
    /// For the log, once there is one.
    warnings: Vec<String>,
}

impl Master {
    /// From here on a signal waits for [`run`](Self::run) instead of killing the process.
    /// `version` is the application's.
    pub fn new(version: Option<String>) -> Result<Self, StartError> {
        let all = SIGNALS.into_iter().chain([SIGCHLD]);
        let signals = UnixStream::pair()
            .and_then(|(read, write)| Signals::with_pipe(read, write, WithRawSiginfo, all));
        let signals = attempt("handle signals", signals)?;
        attempt("unblock signals", SigSet::empty().thread_set_mask())?;
        // If this fails, the lower limit merely stays.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        let carried = attempt("read what the restart has brought", Carried::from_exec())?;
        let mut master =
            Self { signals, version, activated: Vec::new(), carried, warnings: Vec::new() };
        match &master.carried {
            Some(carried) => {
                master.activated = attempt("take systemd's sockets", carried.activated())?
            }
            None if Self::is_upgrade() => {}
            None => attempt("take systemd's descriptors", master.take_passed())?,
        }
        Ok(master)
    }

    fn take_passed(&mut self) -> io::Result<()> {
        let (sockets, stored) = take_passed()?;
        self.activated = sockets;
        for ActivatedSocket { name, socket } in stored {
            // If systemd keeps it all the same, there is nothing left in it.
            let _ = Notifier::from_environment(Moment::now())?.remove_stored(&name);
            let is_known = name == STORED_NAME && self.carried.is_none();
            match is_known.then(|| Carried::open(socket.0.into())) {
                Some(Ok(carried)) => self.carried = carried,
                Some(Err(error)) => self
                    .warnings
                    .push(format!("letting go of what the last master has left: {error}")),
                None => self.warnings.push(format!(
                    "letting go of systemd's descriptor {name:?}, which this build does not know"
                )),
            }
        }
        Ok(())
    }

    /// The sockets that the settings may name.
    pub fn systemd_sockets(&self) -> Vec<String> {
        self.activated.iter().map(|socket| socket.name.clone()).collect()
    }

    /// What the settings are to be read from, in place of the disk.
    pub fn files(&self) -> Files {
        self.carried.as_ref().map(Carried::files).unwrap_or_default()
    }

    /// The settings are bad. After `ctl restart`, the build that ran before then takes over, and this does not return.
    pub fn give_up(self, cause: &str) {
        if let Some(carried) = self.carried {
            carried.give_back(cause);
        }
    }

    /// Runs the server until it has stopped, and says whether the stop was clean. `files` are
    /// those that `plan` came from.
    pub fn run(mut self, program: String, plan: Plan, files: Files) -> Result<bool, StartError> {
        let (carried, mut obsolete) = (self.carried.take(), Vec::new());
        match (Shell::new(self, program, plan, files, carried.as_ref(), &mut obsolete), carried) {
            (Ok(mut shell), carried) => {
                shell.arrival = carried.map(|carried| Arrival::new(carried, obsolete));
                shell.announce_start();
                serve(shell)
            }
            (Err(error), carried) => {
                if let Some(carried) = carried {
                    carried.give_back(&error.to_string());
                }
                Err(error)
            }
        }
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
    // Reading the flags has taken more than the master will need again.
    sys::trim_heap();
    let outcome = attempt("wait for events", shell.run());
    shell.groups.await_empty();
    // With it go the files that only this master has made.
    drop(shell);
    Ok(match outcome? {
        Ending::Stopped { is_clean } => is_clean,
        Ending::GiveBack { carried, cause, is_clean } => {
            carried.give_back(&cause);
            is_clean
        }
    })
}

/// How the server was launched, and what its first generation runs.
fn first_release(carried: Option<&Carried>) -> io::Result<(Launch, Release)> {
    let process = carried.and_then(Carried::process);
    let launch =
        process.map_or_else(Launch::detect, |process| Ok(Launch::of(process.launch.clone())))?;
    let release = match carried.filter(|carried| carried.failure.is_some()).zip(process) {
        Some((carried, process)) => launch.revive(carried, &process.previous)?,
        None => match carried.zip(process.and_then(|process| process.next.as_ref())) {
            Some((carried, next)) => {
                let mut release = launch.revive(carried, next)?;
                release.binary.origin = Origin::Deploy { over: launch.placement() };
                release.skips_hook = false;
                release
            }
            None => launch.resolve(1, [].into_iter()).map_err(io::Error::other)?,
        },
    };
    Ok((launch, release))
}

impl Shell {
    fn new(
        Master { signals, version, activated, warnings, .. }: Master,
        program: String,
        plan: Plan,
        files: Files,
        carried: Option<&Carried>,
        obsolete: &mut Vec<OwnedFile>,
    ) -> Result<Self, StartError> {
        let now = Moment::now();
        attempt("list the open descriptors", sys::close_inherited_on_exec())?;
        attempt("adopt workers", nix::sys::prctl::set_child_subreaper(true))?;
        if let Some((carried, process)) = carried.and_then(|own| Some((own, own.process()?))) {
            attempt("restart", carried::objection(process, &plan).map_err(io::Error::other))?;
            let return_to =
                |home| Ok::<_, io::Error>(nix::unistd::fchdir(carried.copy::<File>(home)?)?);
            attempt("return to the working directory", process.home.map(return_to).transpose())?;
        }

        let log = attempt("create the log's sockets", LogSockets::new())?;
        attempt("begin the log", log.apply(&plan).map_err(io::Error::other))?;
        warnings.iter().for_each(|warning| note!(Warn, "{warning}"));

        let (mut pidfile, mut control) = (None, ControlServer::default());
        if let Some(carried) = carried {
            if let Some(old) = carried.process().and_then(|process| process.pidfile.as_ref()) {
                let kept = OwnedFile::take_up(carried, old, plan.pidfile.as_deref(), obsolete);
                pidfile = attempt("keep the pidfile", kept)?;
            }
            let kept = control.take_up(carried, plan.control.as_deref(), obsolete);
            attempt("keep the control socket", kept)?;
        }
        if let (None, Some(path)) = (&pidfile, &plan.pidfile) {
            let what = format!("use the pidfile {}", path.display());
            pidfile = Some(attempt(what, OwnedFile::pidfile(path))?);
        }
        attempt("open the control socket", control.open(plan.control.as_deref()))?;
        let group = crate::control_group(&plan).map_err(io::Error::other);
        attempt("apply --control-group", group.and_then(|group| control.set_group(group)))?;

        let mut shared = attempt("create the shared memory", SharedFiles::new())?;
        let region: &Region = attempt("map the shared memory", sys::map_shared(&shared.region))?;
        let scoreboard = &region.scoreboard;
        scoreboard.header.set_started(now);
        scoreboard.header.generation.set(1);
        let nothing = Manifest::default();
        let manifest = carried.map_or(&nothing, |carried| &carried.manifest);
        let (broadcaster, membership) =
            attempt("create the broadcast log", Broadcaster::begin(&plan, manifest, region))?;
        for &(hash, due) in &manifest.schedules {
            region
                .singletons
                .claim_hash(hash)
                .inspect(|(_, singleton)| singleton.set_last_due(due));
        }

        let (launch, mut first) = attempt("find the binary", first_release(carried))?;
        let mut sockets = attempt("create the hand-off queue", Sockets::new(activated))?;
        let mut supervisor = Supervisor::new(plan, now);
        if let Some(carried) = carried {
            attempt("keep the store", shared.take_up(carried))?;
            attempt("keep the listeners", sockets.take_up(carried, &supervisor.plan().bindings))?;
            scoreboard.header.is_paused.set(1);
            supervisor.expect_parked();
            supervisor
                .note_failed_restart(launch.placement().filter(|_| carried.failure.is_some()));
        }
        first.files = files;
        first.binary.build.version = version;
        let own = first.binary.clone();
        let (templates, workers, unreported, groups, history, deploys) = Default::default();
        let fresh = Snapshot {
            supervisor,
            launch,
            releases: BTreeMap::from([(1, first)]),
            templates,
            workers,
            unreported,
            groups,
            sockets,
            files: shared,
            log,
            broadcaster,
            membership,
            history,
            deploys,
            successor: None,
            pidfile,
            control,
        };
        attempt("set the master up", Self::of_snapshot(fresh, region, signals, program, own))
    }
}
