//! The master's loop: it turns signals, exits and messages into events, and carries out actions.

mod announce;
mod broadcaster;
mod children;
mod operator;
mod template;
mod token;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use mio::{Events, Poll};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tine_shared::message::{Command, Plan};
use tine_shared::scoreboard::{Row, Scoreboard, Stage};
use tine_shared::settings::Files;
use tine_shared::{Moment, journal, note, sys};

use self::announce::History;
use self::broadcaster::Broadcaster;
use self::children::Groups;
use self::template::Template;
pub(crate) use self::token::Source;
use self::worker::Worker;
use crate::control::ControlServer;
use crate::owned_file::OwnedFile;
use crate::release::{Launch, Release};
use crate::sockets::Sockets;
use crate::supervisor::{Action, Event, Notice, Scale, StopSignal, Supervisor, WorkerId};
use crate::systemd::{ActivatedSocket, Notifier};

type Signals = SignalDelivery<UnixStream, WithRawSiginfo>;

/// The most messages taken from one process in one turn, so that none can keep the loop to itself.
const READ_BUDGET: usize = 64;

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
}

impl std::fmt::Debug for Master {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Master").finish_non_exhaustive()
    }
}

impl Master {
    /// From here on a signal waits for [`run`](Self::run) instead of killing the process.
    pub fn new() -> Result<Self, StartError> {
        let orders = [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGTTIN, SIGTTOU];
        // With SIGXFSZ handled, a write past `ulimit -f` gives an error that can be reported.
        let all = orders.into_iter().chain([SIGCHLD, SIGXFSZ]);
        let signals = UnixStream::pair()
            .and_then(|(read, write)| Signals::with_pipe(read, write, WithRawSiginfo, all));
        let signals = attempt("handle signals", signals)?;
        attempt("unblock signals", SigSet::empty().thread_set_mask())?;
        Ok(Self { signals })
    }

    /// Runs the server until it has stopped, and says whether the stop was clean. `files` are
    /// those that `plan` came from.
    pub fn run(self, program: String, plan: Plan, files: Files) -> Result<bool, StartError> {
        let mut shell = Shell::new(self.signals, program, plan, files)?;
        let outcome = attempt("wait for events", shell.run());
        shell.groups.await_empty();
        outcome
    }
}

struct Shell {
    supervisor: Supervisor,
    /// What has happened, and the supervisor has yet to hear.
    events: VecDeque<Event>,
    poll: Poll,
    signals: Signals,
    program: String,
    launch: Launch,
    releases: BTreeMap<u64, Release>,
    templates: BTreeMap<u64, Template>,
    workers: BTreeMap<WorkerId, Worker>,
    groups: Groups,
    sockets: Sockets,
    scoreboard: &'static Scoreboard,
    scoreboard_file: File,
    samples: File,
    broadcaster: Broadcaster,
    notifier: Notifier,
    history: History,
    exit: Option<bool>,
    pidfile: Option<OwnedFile>,
    /// Last, so that when `ctl stop` sees its connection end, the other files are gone.
    control: ControlServer,
}

impl Shell {
    fn new(
        signals: Signals,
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

        let scoreboard_file =
            attempt("create the scoreboard", sys::shared_file::<Scoreboard>("tine-scoreboard"))?;
        let scoreboard: &Scoreboard =
            attempt("map the scoreboard", sys::map_shared(&scoreboard_file))?;
        scoreboard.header.set_started(now);
        scoreboard.header.generation.set(1);
        let samples =
            attempt("create the sample file", memfd_create("tine-samples", MFdFlags::MFD_CLOEXEC))?;
        attempt("set up the sample file", fcntl(&samples, FcntlArg::F_SETFL(OFlag::O_APPEND)))?;

        let broadcaster = attempt("create the broadcast log", Broadcaster::new(poll.registry()))?;

        let launch = attempt("find the binary", Launch::detect())?;
        let first = attempt("find the binary", launch.resolve(files).map_err(io::Error::other))?;
        Ok(Self {
            supervisor: Supervisor::new(plan, now),
            events: VecDeque::new(),
            poll,
            signals,
            program,
            launch,
            releases: BTreeMap::from([(1, first)]),
            templates: BTreeMap::new(),
            workers: BTreeMap::new(),
            groups: Groups::default(),
            sockets: attempt("create the hand-off queue", Sockets::new(activated))?,
            scoreboard,
            scoreboard_file,
            samples: samples.into(),
            broadcaster,
            notifier: attempt("use NOTIFY_SOCKET", Notifier::from_environment(now))?,
            history: History::default(),
            exit: None,
            pidfile,
            control,
        })
    }

    fn run(&mut self) -> io::Result<bool> {
        let mut ready = Events::with_capacity(256);
        self.announce_start();
        loop {
            self.dispatch(Event::Tick);
            if let Some(clean) = self.exit {
                return Ok(clean);
            }
            self.answer_scale_requests();
            let now = Moment::now();
            let chores = [
                self.send_spawn_requests(now),
                self.sockets.advance(now),
                self.extend_start_timeout(now),
                self.notifier.advance(now),
                self.control.advance(now),
            ];
            let wake_at =
                chores.into_iter().flatten().fold(self.supervisor.next_deadline(), Moment::min);
            match self.poll.poll(&mut ready, Some(wake_at - now)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                Ok(()) | Err(_) => {}
            }
            for event in &ready {
                match event.token().into() {
                    Source::Signals => self.on_signals(),
                    Source::Publishers => self.broadcaster.append_published(self.poll.registry()),
                    Source::Template(generation) => self.read_template(generation),
                    Source::Worker(id) => self.read_reports(id),
                    Source::ControlListener => self.control.accept(self.poll.registry()),
                    Source::ControlClient(client) => self.serve_operator(client),
                }
            }
        }
    }

    /// Makes the control socket and the pidfile again, if something has deleted them.
    fn restore_files(&mut self) {
        if let Err(error) = self.control.restore(self.poll.registry()) {
            self.warn(&format!("the control socket has been deleted: {error}"));
        }
        let Some(path) = self.pidfile.as_ref().and_then(OwnedFile::lost_path) else { return };
        match OwnedFile::pidfile(path) {
            Ok(pidfile) => self.pidfile = Some(pidfile),
            Err(error) => {
                self.warn(&format!("cannot make the pidfile {} again: {error}", path.display()))
            }
        }
    }

    fn on_signals(&mut self) {
        // A terminal sends these two to a process group in the background. They are no orders.
        let is_job_control = |info: &nix::libc::siginfo_t| {
            matches!(info.si_signo, SIGTTIN | SIGTTOU) && info.si_code == nix::libc::SI_KERNEL
        };
        let pending = self.signals.pending().filter(|info| !is_job_control(info));
        for signal in pending.map(|info| info.si_signo).collect::<BTreeSet<_>>() {
            match signal {
                SIGTERM => self.dispatch(Event::Stop(StopSignal::Term)),
                SIGINT => self.dispatch(Event::Stop(StopSignal::Int)),
                SIGQUIT => self.dispatch(Event::Stop(StopSignal::Quit)),
                SIGHUP | SIGUSR2 => self.dispatch(Event::Reload),
                SIGTTIN => self.dispatch(Event::Scale(Scale::Up)),
                SIGTTOU => self.dispatch(Event::Scale(Scale::Down)),
                SIGUSR1 => self
                    .status()
                    .to_string()
                    .lines()
                    .filter(|line| !line.is_empty())
                    .for_each(|line| note!(Info, "{line}")),
                SIGCHLD => self.reap(),
                _ => {}
            }
        }
    }

    /// Tells the supervisor of an event, and of all that follow from its actions.
    fn dispatch(&mut self, event: Event) {
        self.events.push_back(event);
        while let Some(event) = self.events.pop_front() {
            let actions = self.supervisor.handle(event, Moment::now());
            self.scoreboard.header.workers.set(self.supervisor.wanted() as u64);
            for action in actions {
                self.carry_out(action);
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::LaunchTemplate(generation) => self.launch_template(generation),
            Action::KillTemplate(generation) => {
                self.templates.get(&generation).into_iter().for_each(Template::kill)
            }
            Action::ForgetGeneration(generation) => drop(self.releases.remove(&generation)),
            Action::MakeCurrent(generation) => {
                self.scoreboard.header.generation.set(generation);
                journal::set_identity("master", generation);
            }
            Action::Spawn { id, generation, index } => self.spawn_worker(id, generation, index),
            Action::Tell(id, command) => {
                self.workers.get(&id).into_iter().for_each(|worker| worker.tell(command))
            }
            Action::Kill(id) => self.workers.get_mut(&id).into_iter().for_each(Worker::kill),
            Action::ReadHeartbeats => {
                let rows = self.workers.keys().map(|&id| (id, &self.scoreboard.rows[id.0]));
                let turning = rows.filter(|(_, row)| row.stage() != Some(Stage::Cleanup));
                self.events.push_back(Event::Heartbeats(
                    turning.map(|(id, row)| (id, row.heartbeat.get())).collect(),
                ));
            }
            Action::CheckQueue => {
                // The queue is asked twice, since a worker may send between the two looks.
                let is_empty = self.sockets.is_queue_empty()
                    && !self.scoreboard.used_rows().iter().any(Row::is_handing_off)
                    && self.sockets.is_queue_empty();
                self.events.extend(is_empty.then_some(Event::QueueEmpty))
            }
            Action::ClearSamples => drop(self.samples.set_len(0)),
            Action::KeepListeners(bindings) => {
                for id in self.sockets.keep(&bindings, self.supervisor.generation(), Moment::now())
                {
                    self.workers
                        .values()
                        .for_each(|worker| worker.tell(Command::CloseListener { id }));
                }
            }
            Action::StopListening => self.sockets.close_all(Moment::now()),
            Action::Announce(notice) => self.announce(&notice),
            Action::Exit(mut summary) => {
                if let unserved @ 1.. = self.sockets.cut_unserved() {
                    summary.failures.push(format!(
                        "{unserved} clients were cut before a worker could serve them"
                    ));
                }
                self.exit = Some(summary.is_clean());
                self.announce(&Notice::Stopped(summary));
            }
        }
    }
}
