//! Simulated processes that obey the supervisor, or fail to, and the rules that must always hold.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::{Command, Plan, Report, Summary};
use tine_shared::settings::Settings;

use super::traffic::{Server, Traffic};
use crate::identity::Identity;
use crate::supervisor::{Action, Aftermath, Event, Exit, Notice, Supervisor, WorkerId};

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn exit_with(wait_status: i32) -> Option<Exit> {
    Some(Exit { status: ExitStatus::from_raw(wait_status), ..Exit::default() })
}

/// How the build on disk behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Build {
    Good,
    SlowWorkers,
    TemplateExits,
    TemplateHangs,
    WorkersExit,
    WorkersHang,
    WorkersCrashAfter(u64),
    StatesMisfit,
    /// Its `before_release` outlasts `start-timeout`, and heeds its token or does not.
    SlowHook,
    DeafHook,
    /// Every response is a 500.
    Errors,
}

#[derive(Debug)]
pub struct Process {
    pub generation: u64,
    pub serving: bool,
    /// Stopped or stuck: it obeys nothing but SIGKILL.
    pub frozen: bool,
    /// It has a long request, which it finishes only at its deadline.
    pub is_busy: bool,
    /// It has been told to retire, and accepts connections until it has heard that.
    hears_at: Moment,
    beats: u64,
    future: Vec<(Moment, Event)>,
}

pub struct World {
    pub supervisor: Supervisor,
    pub now: Moment,
    pub on_disk: (Build, Plan),
    pub workers: BTreeMap<WorkerId, Process>,
    pub templates: BTreeMap<u64, Process>,
    pub releases: BTreeMap<u64, Build>,
    pub notices: Vec<Notice>,
    pub spawned: usize,
    pub smoke_tested: usize,
    pub traffic: Traffic,
    /// With a fixed seed, so that every run of a test is the same.
    pub random: fastrand::Rng,
    /// The worker that the queue is directed to, and how many connections have been given to such a one.
    receiver: Option<WorkerId>,
    pub given: u64,
    pub exit: Option<bool>,
    /// Whether the receivers are full, so that connections wait on the hand-off queue.
    pub is_queue_stuck: bool,
    /// The generations of which a serving worker has failed.
    failed: BTreeSet<u64>,
}

pub fn plan(workers: usize) -> Plan {
    let mut plan = Plan::from(&Settings::default());
    plan.workers = workers;
    plan.start_timeout = millis(15_000);
    plan.retire_timeout = millis(40_000);
    plan
}

impl World {
    pub fn start(build: Build, plan: Plan) -> Self {
        let now = Moment::default() + millis(1);
        let mut world = Self {
            supervisor: Supervisor::new(plan.clone(), now),
            now,
            on_disk: (build, plan),
            workers: BTreeMap::new(),
            templates: BTreeMap::new(),
            releases: BTreeMap::new(),
            notices: Vec::new(),
            spawned: 0,
            smoke_tested: 0,
            traffic: Traffic::default(),
            random: fastrand::Rng::with_seed(0),
            receiver: None,
            given: 0,
            exit: None,
            is_queue_stuck: false,
            failed: BTreeSet::new(),
        };
        world.send(Event::Tick);
        world
    }

    pub fn serving(plan: Plan) -> Self {
        let mut world = Self::start(Build::Good, plan);
        world.run(millis(2000));
        world
    }

    /// The generation of each worker that accepts connections.
    pub fn generations(&self) -> Vec<u64> {
        self.workers
            .values()
            .filter(|worker| worker.serving)
            .map(|worker| worker.generation)
            .collect()
    }

    /// Lets the clients catch up, and returns the workers that serve.
    pub fn advance_traffic(&mut self) -> Vec<Server> {
        let describe = |(&id, &Process { generation, .. }): (_, &Process)| Server {
            id,
            generation,
            fails_everything: self.releases[&generation] == Build::Errors,
        };
        let serving: Vec<_> =
            self.workers.iter().filter(|(_, worker)| worker.serving).map(describe).collect();
        self.traffic.advance(self.now, &serving, self.supervisor.generation(), &mut self.random);
        serving
    }

    /// Jumps from each event or deadline to the next.
    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        for _ in 0..1_000_000 {
            let deadline = self.supervisor.next_deadline();
            let processes = self.workers.values_mut().chain(self.templates.values_mut());
            let next = processes
                .filter(|process| !process.future.is_empty())
                .min_by_key(|process| process.future[0].0);
            let (when, event) = match next {
                _ if self.exit.is_some() => return,
                Some(process) if process.future[0].0 <= deadline.min(end) => {
                    process.future.remove(0)
                }
                _ if deadline <= end => (deadline, Event::Tick),
                _ => return self.now = end,
            };
            self.now = self.now.max(when);
            self.send(event);
        }
        panic!("the supervisor spins");
    }

    pub fn send(&mut self, event: Event) {
        match &event {
            _ if self.exit.is_some() => return,
            Event::WorkerExited(id, _) => {
                self.note_failure(*id);
                self.workers.remove(id);
            }
            Event::WorkerReported(id, Report::Replace { reason, .. }) if reason.is_failure() => {
                self.note_failure(*id)
            }
            Event::TemplateExited(generation, _) => drop(self.templates.remove(generation)),
            Event::WorkerReported(id, Report::Ready) => {
                self.workers.get_mut(id).unwrap().serving = true
            }
            _ => {}
        }
        let actions = self.supervisor.handle(event, self.now);
        assert!(self.supervisor.next_deadline() > self.now, "a deadline in the past would spin");
        let follow_ups: Vec<_> =
            actions.into_iter().filter_map(|action| self.carry_out(action)).collect();
        follow_ups.into_iter().for_each(|event| self.send(event));
    }

    fn note_failure(&mut self, id: WorkerId) {
        let worker = self.workers.get(&id).filter(|worker| worker.serving);
        self.failed.extend(worker.map(|worker| worker.generation));
    }

    /// What is reported is what serves.
    fn check(&self, notice: &Notice) {
        let is_accepting =
            |worker: &&Process| worker.serving || (worker.hears_at > self.now && !worker.frozen);
        let accepting = self.workers.values().filter(is_accepting).map(|worker| worker.generation);
        let accepting: Vec<_> = accepting.collect();
        match *notice {
            Notice::ReloadSucceeded { generation } => {
                assert!(self.generations().iter().all(|&own| own == generation), "{accepting:?}");
                assert!(!self.failed.contains(&generation), "a failure was confirmed");
            }
            Notice::ReloadFailed {
                generation, serving, aftermath: Aftermath::RolledBack, ..
            } => {
                assert!(
                    !accepting.contains(&generation),
                    "gen {generation} is among {accepting:?}"
                );
                assert!(self.generations().iter().all(|&own| own <= serving));
                assert!(self.generations().len() >= self.supervisor.wanted());
            }
            Notice::ReloadFailed { serving, aftermath: Aftermath::Incomplete { left }, .. } => {
                assert_eq!(self.generations().iter().filter(|&&own| own > serving).count(), left);
            }
            _ => {}
        }
    }

    pub fn crash(&mut self, id: WorkerId) {
        self.send(Event::WorkerExited(id, exit_with(11)));
    }

    pub fn freeze(&mut self, id: WorkerId) {
        let worker = self.workers.get_mut(&id).unwrap();
        worker.frozen = true;
        worker.future.retain(|(_, event)| matches!(event, Event::WorkerExited(..)));
    }

    fn process(&self, generation: u64, future: Vec<(u64, Event)>) -> Process {
        let future =
            future.into_iter().map(|(delay, event)| (self.now + millis(delay), event)).collect();
        Process {
            generation,
            serving: false,
            frozen: false,
            is_busy: false,
            hears_at: Moment::default(),
            beats: 0,
            future,
        }
    }

    fn carry_out(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::LaunchTemplate(generation) => self.launch(generation),
            Action::KillTemplate(generation) => {
                let dying = self.process(
                    generation,
                    vec![(1, Event::TemplateExited(generation, "killed".into()))],
                );
                assert!(
                    self.templates.insert(generation, dying).is_some(),
                    "killed a reaped template"
                );
            }
            Action::ForgetGeneration(generation) => drop(self.releases.remove(&generation)),
            Action::Spawn { id, generation, is_smoke_tested, .. } => {
                self.smoke_tested += usize::from(is_smoke_tested);
                self.spawn(id, generation);
            }
            Action::StopHook(generation) if self.releases[&generation] == Build::SlowHook => {
                let ending = self.process(generation, vec![(30, Event::HookEnded(generation))]);
                self.templates.insert(generation, ending);
            }
            Action::Revive { previous } => {
                self.releases.insert(self.supervisor.newest(), self.releases[&previous]);
            }
            Action::ReadResponses => {
                self.advance_traffic();
                return Some(Event::Responses(self.traffic.take_responses(self.now)));
            }
            Action::ReadLoads => {
                let serving = self.advance_traffic();
                return Some(Event::Loads(self.traffic.loads(&serving)));
            }
            Action::DirectQueue(receiver) => self.receiver = receiver.map(|id| id.worker),
            Action::Tell(id, command) => self.tell(id, command),
            Action::Kill(id) => {
                let exit = Event::WorkerExited(id, exit_with(9));
                let dying = self.process(self.workers[&id].generation, vec![(1, exit)]);
                self.workers.insert(id, Process { frozen: true, ..dying });
            }
            Action::ReadHeartbeats => {
                let beats = self.workers.iter_mut().map(|(&id, worker)| {
                    worker.beats += u64::from(!worker.frozen);
                    (id, worker.beats)
                });
                return Some(Event::Heartbeats(beats.collect()));
            }
            Action::CheckQueue => return (!self.is_queue_stuck).then_some(Event::QueueEmpty),
            Action::CheckRequests { .. } => return Some(Event::RequestsFinished),
            Action::Announce(notice) => {
                self.check(&notice);
                self.notices.push(notice);
            }
            Action::Exit(summary) => {
                assert!(
                    self.workers.is_empty() && self.templates.is_empty(),
                    "a process was left behind"
                );
                self.exit = Some(summary.is_clean());
            }
            Action::MakeCurrent(_)
            | Action::StopHook(_)
            | Action::LookAtDisk
            | Action::ReopenLog
            | Action::ApplySettings
            | Action::TryUpgrade(_)
            | Action::LetProceed(_)
            | Action::Pause
            | Action::Unpark
            | Action::ExecuteUpgrade
            | Action::EndTrial
            | Action::ClearSamples
            | Action::KeepListeners(_)
            | Action::StopListening => {}
        }
        None
    }

    fn launch(&mut self, generation: u64) {
        let mut future = Vec::new();
        let is_new = !self.releases.contains_key(&generation);
        self.supervisor.note_identity(generation, Identity(generation));
        if is_new {
            future.push((5, Event::TemplatePlanned(generation, Box::new(self.on_disk.1.clone()))));
        }
        match self.releases.entry(generation).or_insert(self.on_disk.0) {
            Build::TemplateExits => {
                future.push((10, Event::TemplateExited(generation, "no database".into())))
            }
            Build::TemplateHangs => {}
            Build::SlowHook | Build::DeafHook if is_new => future.extend([
                (8, Event::HookBegan(generation)),
                (50_000, Event::HookEnded(generation)),
                (50_010, Event::TemplateReady(generation)),
            ]),
            _ => future.push((10, Event::TemplateReady(generation))),
        }
        let template = self.process(generation, future);
        assert!(
            self.templates.insert(generation, template).is_none(),
            "two templates of one generation"
        );
    }

    fn spawn(&mut self, id: WorkerId, generation: u64) {
        assert!(self.templates.contains_key(&generation), "spawned from a reaped template");
        self.spawned += 1;
        let report = |report| Event::WorkerReported(id, report);
        let exit = || Event::WorkerExited(id, exit_with(1 << 8));
        let mut future = vec![(2, report(Report::Adopted { pid: self.spawned as i32 }))];
        match self.releases[&generation] {
            Build::WorkersExit => future.push((3, exit())),
            Build::WorkersHang => {}
            Build::WorkersCrashAfter(delay) => {
                future.extend([(3, report(Report::Ready)), (3 + delay, exit())])
            }
            Build::SlowWorkers => future.push((10_000, report(Report::Ready))),
            _ => future.push((3 + self.spawned as u64 % 7, report(Report::Ready))),
        }
        let worker = self.process(generation, future);
        assert!(self.workers.insert(id, worker).is_none(), "two workers in one row");
    }

    fn tell(&mut self, id: WorkerId, command: Command) {
        let serving = self.generations().len();
        let receiver =
            self.advance_traffic().into_iter().find(|server| Some(server.id) == self.receiver);
        let worker = self.workers.get_mut(&id).expect("told a reaped worker");
        let mut reports = match command {
            Command::Give(transfer) if !worker.frozen => {
                let count = receiver.map_or(0, |to| self.traffic.give(id, to, transfer.selection));
                self.given += count;
                vec![Report::Given { until: transfer.until, count }]
            }
            Command::Ping => vec![Report::Pong],
            Command::Sample => vec![Report::Sampled],
            Command::Try => {
                let misfits = self.releases[&worker.generation] == Build::StatesMisfit;
                vec![Report::Tried { misfit: misfits.then(|| "missing field".into()) }]
            }
            _ => Vec::new(),
        };
        if matches!(command, Command::Retire(_)) && worker.serving {
            assert!(
                serving > self.supervisor.wanted(),
                "a retirement took the ready workers below N"
            );
        }
        let soon = self.now + millis(20);
        if let Command::Retire(deadline) | Command::Park(deadline) | Command::Drain(deadline) =
            command
        {
            if std::mem::take(&mut worker.serving) {
                worker.hears_at = soon;
            }
            if !worker.frozen {
                let done = if worker.is_busy { deadline.cut_at.max(soon) } else { soon };
                let summary = Event::WorkerReported(id, Report::Drained(Summary::default()));
                worker.future = vec![
                    (done, summary),
                    (done + millis(1), Event::WorkerExited(id, exit_with(0))),
                ];
            }
        }
        if worker.frozen {
            return;
        }
        worker
            .future
            .extend(reports.drain(..).map(|report| (soon, Event::WorkerReported(id, report))));
        worker.future.sort_by_key(|(when, _)| *when);
    }
}
