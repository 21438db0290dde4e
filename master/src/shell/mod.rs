//! The master's loop: it turns signals, exits and messages into events, and carries out actions.

mod announce;
mod broadcaster;
mod children;
mod deploys;
mod figures;
mod leaving;
mod logging;
mod memory;
mod operator;
mod releases;
mod restart;
mod snapshot;
mod start;
mod template;
mod token;
mod upgrade;
mod watch;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use mio::{Events, Poll};
use serde::Serialize;
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tine_shared::message::{Binding, Command, RESTART_SIGNAL, Spawn, ToTemplate};
use tine_shared::scoreboard::Row;
use tine_shared::{Moment, Region, journal, note};

use self::announce::Progress;
use self::broadcaster::Broadcaster;
use self::children::Groups;
use self::leaving::Leaving;
use self::logging::LogSockets;
use self::memory::SharedFiles;
use self::restart::Arrival;
pub use self::snapshot::try_snapshot;
pub use self::start::{Master, StartError};
use self::template::Template;
pub(crate) use self::token::Source;
use self::watch::Watch;
use self::worker::Worker;
use crate::carried::Carried;
use crate::control::{ControlServer, control_group};
use crate::history::History;
use crate::owned_file::OwnedFile;
use crate::release::{Binary, Launch, Release};
use crate::sockets::{Access, Sockets};
use crate::supervisor::{
    Action, Event, Notice, ReloadKind, Scale, StopSignal, Supervisor, WorkerId,
};
use crate::systemd::{self, Notifier};
use crate::traffic::Counts;

type Signals = SignalDelivery<UnixStream, WithRawSiginfo>;

/// The most messages taken from one process in one turn, so that none can keep the loop to itself.
const READ_BUDGET: usize = 64;

/// How the master's loop ends.
enum Ending {
    Stopped {
        is_clean: bool,
    },
    /// What a restart has brought is for another master.
    GiveBack {
        carried: Box<Carried>,
        cause: String,
        is_clean: bool,
    },
}

/// What it serializes is its [snapshot](snapshot::Snapshot).
#[derive(Serialize)]
struct Shell {
    supervisor: Supervisor,
    launch: Launch,
    releases: BTreeMap<u64, Release>,
    templates: BTreeMap<u64, Template>,
    workers: BTreeMap<WorkerId, Worker>,
    /// What each generation has answered, and the supervisor has yet to hear.
    unreported: BTreeMap<u64, Counts>,
    groups: Groups,
    sockets: Sockets,
    files: SharedFiles,
    log: LogSockets,
    broadcaster: Broadcaster,
    history: History,
    deploys: deploys::Deploys,
    /// The release that an upgrade or a restart tries, or has tried. It becomes the next master's `own`.
    successor: Option<Release>,
    #[serde(skip)]
    poll: Poll,
    #[serde(skip)]
    signals: Signals,
    #[serde(skip)]
    region: &'static Region,
    #[serde(skip)]
    notifier: Notifier,
    #[serde(skip)]
    program: String,
    /// What the master itself runs.
    #[serde(skip)]
    own: Binary,
    /// What has happened, and the supervisor has yet to hear.
    #[serde(skip)]
    events: VecDeque<Event>,
    /// The binary that was last seen on disk, if it had to be hashed to be told from the running one.
    #[serde(skip)]
    on_disk: Option<Binary>,
    #[serde(skip)]
    watch: Watch,
    #[serde(skip)]
    progress: Progress,
    #[serde(skip)]
    arrival: Option<Arrival>,
    #[serde(skip)]
    leaving: Leaving,
    pidfile: Option<OwnedFile>,
    /// Last, so that when `ctl stop` sees its connection end, the other files are gone.
    control: ControlServer,
}

impl Shell {
    /// Has the loop woken for all that the master has begun with.
    fn watch_all(&mut self) -> io::Result<()> {
        let registry = self.poll.registry();
        Source::Signals.watch(registry, self.signals.get_read())?;
        self.templates.iter().try_for_each(|(&number, own)| own.watch(number, registry))?;
        self.workers.iter_mut().try_for_each(|(&id, own)| own.watch(id, self.region, registry))?;
        self.broadcaster.watch(registry)?;
        self.control.watch(registry)
    }

    fn run(&mut self) -> io::Result<Ending> {
        let mut ready = Events::with_capacity(256);
        loop {
            self.dispatch(Event::Tick);
            if let Some(ending) = self.try_to_leave(Moment::now()) {
                self.control.deliver(None, None);
                return Ok(ending);
            }
            self.answer_scale_requests();
            let now = Moment::now();
            let chores = [
                self.watch_binary(now),
                self.send_spawn_requests(now),
                self.advance_sockets(now),
                self.conclude_restart(now),
                self.extend_start_timeout(now),
                self.notifier.advance(now),
                self.name_builds(now),
                self.answer_operators(now),
                self.control.advance(now),
                self.advance_upgrade(now),
                self.leave_at(),
                match self.give_way(now) {
                    Ok(ending) => return Ok(ending),
                    Err(due) => due,
                },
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
                    Source::Publishers => self.broadcaster.advance(self.poll.registry()),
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
            // Whoever asks again does not want to wait for Redis.
            if matches!(signal, SIGINT | SIGQUIT) && self.leave_at().is_some() {
                self.leaving.limit_to(Moment::now());
            }
            match signal {
                SIGTERM => self.dispatch(Event::Stop(StopSignal::Term)),
                SIGINT => self.dispatch(Event::Stop(StopSignal::Int)),
                SIGQUIT => self.dispatch(Event::Stop(StopSignal::Quit)),
                SIGHUP | SIGUSR2 => self.dispatch(Event::Reload(ReloadKind::Plain)),
                SIGTTIN => self.dispatch(Event::Scale(Scale::Up)),
                SIGTTOU => self.dispatch(Event::Scale(Scale::Down)),
                SIGUSR1 => {
                    self.reopen_log();
                    self.look_at_disk();
                    for line in self.status().to_string().lines().filter(|line| !line.is_empty()) {
                        note!(Info, "{line}");
                    }
                }
                RESTART_SIGNAL if systemd::has_descriptor_store() => self.dispatch(Event::Leave),
                RESTART_SIGNAL => self.dispatch(Event::Stop(StopSignal::Term)),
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
            self.region.scoreboard.header.workers.set(self.supervisor.wanted() as u64);
            for action in actions {
                self.carry_out(action);
            }
        }
    }

    /// The queue is asked twice, since a worker may send between the two looks.
    fn is_queue_idle(&self) -> bool {
        self.sockets.is_queue_empty()
            && !self.region.scoreboard.used_rows().iter().any(Row::is_handing_off)
            && self.sockets.is_queue_empty()
    }

    fn apply_settings(&mut self) {
        if let (Some(member), Some(fleet)) =
            (&self.broadcaster.member, &self.supervisor.plan().fleet)
        {
            member.set_password(fleet.clone());
        }
        let access =
            Access::of(self.supervisor.plan()).and_then(|access| self.sockets.set_access(access));
        for cause in [access, self.admit_control_group()].into_iter().filter_map(Result::err) {
            self.warn(&cause);
        }
    }

    fn admit_control_group(&mut self) -> Result<(), String> {
        let group = control_group(self.supervisor.plan())?;
        self.control
            .set_group(group)
            .map_err(|error| format!("cannot apply --control-group: {error}"))
    }

    fn keep_listeners(&mut self, bindings: &[Binding]) {
        for id in self.sockets.keep(bindings, self.supervisor.generation(), Moment::now()) {
            self.workers.values().for_each(|worker| worker.tell(Command::CloseListener { id }));
        }
    }

    fn tell_template(&self, generation: u64, message: &ToTemplate) {
        if let Some(template) = self.templates.get(&generation) {
            template.tell(message, &[]);
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::LaunchTemplate(generation) => self.launch_template(generation),
            Action::KillTemplate(generation) => {
                if let Some(template) = self.templates.get(&generation) {
                    template.kill();
                }
            }
            Action::LetProceed(generation) => self.tell_template(generation, &ToTemplate::Proceed),
            Action::StopHook(generation) => self.tell_template(generation, &ToTemplate::StopHook),
            Action::Revive { previous } => self.announce_return(previous),
            Action::LookAtDisk => self.events.push_back(Event::OnDisk(self.launch.placement())),
            Action::ReopenLog => self.reopen_log(),
            Action::ApplySettings => self.apply_settings(),
            Action::TryUpgrade(kind) => {
                let failure = self.begin_trial(kind).err();
                self.events.extend(failure.map(Event::UpgradeFailed));
            }
            Action::EndTrial => self.end_trial(),
            Action::ExecuteUpgrade => {
                self.events.extend(self.replace_process().map(Event::UpgradeFailed))
            }
            Action::ForgetGeneration(generation) => drop(self.releases.remove(&generation)),
            Action::MakeCurrent(generation) => {
                self.region.scoreboard.header.generation.set(generation);
                journal::set_identity("master", generation);
            }
            Action::Spawn { id, loops, generation, index, is_smoke_tested } => {
                let (rows, listeners) = (id.0..id.0 + loops, Vec::new());
                self.spawn_worker(id, generation, Spawn { index, rows, listeners, is_smoke_tested })
            }
            Action::Tell(id, command) => {
                if let Some(worker) = self.workers.get(&id) {
                    worker.tell(command);
                }
            }
            Action::Kill(id) => _ = self.workers.entry(id).and_modify(Worker::kill),
            Action::ReadHeartbeats => {
                let beats = self
                    .workers
                    .iter_mut()
                    .filter_map(|(&id, worker)| Some((id, worker.heartbeat()?)));
                self.events.push_back(Event::Heartbeats(beats.collect()));
            }
            Action::ReadResponses => self.read_responses(),
            Action::ReadLoads if self.is_queue_idle() => {
                let loads = self.workers.iter().flat_map(|(&id, worker)| worker.loads(id));
                self.events.push_back(Event::Loads(loads.collect()));
            }
            Action::CheckQueue if self.is_queue_idle() => self.events.push_back(Event::QueueEmpty),
            Action::ReadLoads | Action::CheckQueue => {}
            Action::DirectQueue(receiver) => {
                let row = receiver.map_or(0, |id| id.worker.0 + id.number + 1);
                self.region.scoreboard.header.receiver.set(row as u64);
            }
            Action::ClearSamples => {
                let _ = self.files.samples.set_len(0);
                self.region.scoreboard.probes.iter().for_each(|count| count.set(0));
            }
            Action::CheckRequests { begun_by, with_streams } => {
                self.check_requests(begun_by, with_streams)
            }
            Action::Pause => {
                self.sockets.pause();
                self.region.scoreboard.header.is_paused.set(1);
            }
            Action::Unpark => self.unpark(),
            Action::KeepListeners(bindings) => self.keep_listeners(&bindings),
            Action::StopListening => self.sockets.close_all(Moment::now()),
            Action::Announce(notice) => {
                if let Notice::Draining { timeout, .. } = notice {
                    self.leaving.limit_to(Moment::now() + timeout);
                }
                self.announce(&notice);
            }
            Action::Exit(summary) => self.begin_leaving(summary),
        }
    }
}
