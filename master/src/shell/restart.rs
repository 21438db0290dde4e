//! Giving way to the next master once all is parked, and taking up what the last one has left.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::SigSet;
use tine_shared::in_flight::Activity;
use tine_shared::restart::{self, FORMAT, Manifest, Process, RESTART_VARIABLE};
use tine_shared::scoreboard::HandOff;
use tine_shared::{Moment, journal, note};

use super::{Ending, Shell};
use crate::carried::{Carried, Descriptors};
use crate::control::Awaited;
use crate::fleet::Member;
use crate::owned_file::{OwnedFile, pin};
use crate::release::Origin;
use crate::supervisor::{Event, Purpose};

/// How long the outcome of `ctl restart` waits for the connections to arrive, so that it can count them.
const PLACING_PATIENCE: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// How long the last master waits for `ctl` and systemd to have their answers.
const ANSWER_PATIENCE: Duration = Duration::from_millis(100);

/// The first moments of a master that follows a restart.
#[derive(Debug)]
pub(super) struct Arrival {
    /// Set until the start has succeeded.
    pub carried: Option<Carried>,
    /// The last master's files that the new settings do not name.
    pub obsolete: Vec<OwnedFile>,
    summary: String,
    failure: Option<String>,
    tell_by: Moment,
}

impl Arrival {
    pub fn new(carried: Carried, obsolete: Vec<OwnedFile>) -> Self {
        let (summary, failure) = (carried.manifest.summary.clone(), carried.failure.clone());
        Self { carried: Some(carried), obsolete, summary, failure, tell_by: Moment::default() }
    }
}

impl Shell {
    pub(super) fn check_requests(&mut self, begun_by: Moment, with_streams: bool) {
        let mut running = self.region.in_flight.list(|_| true).into_iter();
        if !running.any(|own| {
            own.since <= begun_by && (with_streams || own.activity != Activity::Streaming)
        }) {
            self.events.push_back(Event::RequestsFinished);
        }
    }

    /// Goes on with the sockets, and shows the workers whether new clients may come. Says when to be called again.
    pub(super) fn advance_sockets(&mut self, now: Moment) -> Option<Moment> {
        let due = self.sockets.advance(now, !self.workers.is_empty());
        let header = &self.region.scoreboard.header;
        if !self.sockets.is_paused() && header.is_paused.get() != 0 {
            header.parked.set(0);
            header.is_paused.set(0);
        }
        due
    }

    /// From here on there is no way back to the last master's build.
    pub(super) fn unpark(&mut self) {
        self.sockets.unpark();
        let Some(arrival) = self.arrival.as_mut().filter(|arrival| arrival.carried.is_some())
        else {
            return;
        };
        let files = arrival.obsolete.iter_mut().chain(&mut self.pidfile).chain(self.control.file());
        files.for_each(|file| file.is_lent = false);
        arrival.obsolete.clear();
        arrival.carried = None;
        arrival.tell_by = Moment::now() + PLACING_PATIENCE;
        self.sockets.set_files_lent(false);
        self.broadcaster.member.iter_mut().for_each(Member::release);
        self.keep_listeners(&self.supervisor.plan().bindings.clone());
        self.apply_settings();
    }

    /// Tells the outcome once the connections have arrived. Says when to be called again.
    pub(super) fn conclude_restart(&mut self, now: Moment) -> Option<Moment> {
        let arrival = self.arrival.as_ref().filter(|arrival| arrival.carried.is_none())?;
        if now < arrival.tell_by && !self.is_queue_idle() {
            return Some(now + CHECK_INTERVAL);
        }
        let Arrival { summary, failure, .. } =
            self.arrival.take().filter(|_| !self.supervisor.is_stopping())?;
        let connections =
            format!("connections: {}; the old workers {summary}", self.describe_hand_offs());
        let text = match &failure {
            None => format!("restart complete; {connections}"),
            Some(cause) => format!(
                "restart failed, and the release before it serves again: {cause}; {connections}"
            ),
        };
        journal::push(
            if failure.is_none() { log::Level::Info } else { log::Level::Error },
            format_args!("{text}"),
        );
        self.control.finish(Awaited::Upgrade, failure.is_none(), &text);
        None
    }

    /// Once all is parked, this master ends: by an exec, or as this says. The error is when to be called again.
    pub(super) fn give_way(&mut self, now: Moment) -> Result<Ending, Option<Moment>> {
        self.supervisor.parked_for().ok_or(None)?;
        let until = *self.leaving.give_way_by.get_or_insert(now + ANSWER_PATIENCE);
        if now < until && !(self.control.has_only_waiting() && self.notifier.is_idle()) {
            return Err(Some(now + CHECK_INTERVAL));
        }
        // A blocked signal stays pending across an exec. One that has been caught would be lost.
        let _ = SigSet::all().thread_block();
        self.on_signals();
        let Some(purpose) = self.supervisor.parked_for() else {
            let _ = SigSet::empty().thread_set_mask();
            return Err(Some(now));
        };
        self.groups.await_empty();
        if let Some(carried) = self.arrival.as_mut().and_then(|arrival| arrival.carried.take()) {
            let cause = self.progress.start_failure.take().unwrap_or_default();
            return Ok(Ending::GiveBack {
                carried: carried.into(),
                cause,
                is_clean: purpose == Purpose::Leave,
            });
        }
        self.broadcaster.unsent(self.poll.registry());
        let outcome = self.sockets.gather().and_then(|()| match purpose {
            Purpose::Restart => self.exec_successor(),
            Purpose::Leave | Purpose::Replace | Purpose::Retreat => self.leave_with_systemd(),
        });
        Ok(outcome.unwrap_or_else(|error| {
            let closed = self.sockets.cut_unserved();
            journal::fatal(format_args!(
                "cannot restart, and so closes {closed} connections: {error}"
            ));
            Ending::Stopped { is_clean: false }
        }))
    }

    fn leave_with_systemd(&mut self) -> io::Result<Ending> {
        let socket = self.pack(false)?;
        self.notifier.store(&socket)?;
        self.sockets.set_files_lent(true);
        note!(
            Info,
            "stopped for a restart: {}; systemd keeps the connections",
            self.describe_parking()
        );
        Ok(Ending::Stopped { is_clean: true })
    }

    /// It returns only if the exec fails.
    fn exec_successor(&mut self) -> io::Result<Ending> {
        let (socket, release) =
            (self.pack(true)?, self.successor.as_ref().ok_or(io::ErrorKind::NotFound)?);
        note!(Info, "restarting: executing {}", release.binary.path.display());
        journal::flush();
        let cause =
            release.exec(&[(RESTART_VARIABLE, socket.as_raw_fd().to_string())], socket.as_fd());
        self.sockets.set_files_lent(true);
        self.pidfile.iter_mut().chain(self.control.file()).for_each(|file| file.is_lent = true);
        let carried = Carried::open(socket)?.ok_or(io::ErrorKind::NotFound)?.into();
        Ok(Ending::GiveBack { carried, cause, is_clean: false })
    }

    fn describe_parking(&self) -> String {
        match self.hand_offs_since_mark()[HandOff::Unmovable as usize] {
            0 => self.supervisor.summary().to_string(),
            closed => format!(
                "{}, and ended {closed} that could not be parked",
                self.supervisor.summary()
            ),
        }
    }

    fn pack(&self, is_exec: bool) -> io::Result<OwnedFd> {
        let (home, mut descriptors) = (pin(Path::new(".")).ok(), Descriptors::default());
        let (listeners, queues) = self.sockets.carry(&mut descriptors);
        let manifest = Manifest {
            format: FORMAT,
            parked_at: Moment::now(),
            summary: self.describe_parking(),
            listeners,
            queues,
            store: Some(descriptors.add(&self.files.store[0])),
            log: self.broadcaster.writer.copy_out(),
            schedules: self.region.singletons.schedules(),
            fleet: self.broadcaster.membership(),
            process: is_exec.then(|| self.carry_process(home.as_ref(), &mut descriptors)),
        };
        restart::pack(&manifest.write()?, &descriptors.0)
    }

    /// For a binary to say whether it could read the real one.
    pub(super) fn write_trial_manifest(&self) -> io::Result<File> {
        let process = Some(self.carry_process(None, &mut Descriptors::default()));
        Manifest { format: FORMAT, process, ..Manifest::default() }.write()
    }

    fn carry_process<'a>(
        &'a self,
        home: Option<&'a File>,
        descriptors: &mut Descriptors<'a>,
    ) -> Process {
        let ((control, waiting), plan) = (self.control.carry(descriptors), self.supervisor.plan());
        Process {
            launch: self.launch.paths(),
            home: home.map(|home| descriptors.add(home)),
            identity: (plan.user.clone(), plan.group.clone()),
            activated: self.sockets.carry_activated(descriptors),
            samples: Some(descriptors.add(&self.files.samples)),
            pidfile: self.pidfile.as_ref().map(|pidfile| pidfile.carry(descriptors)),
            control,
            waiting,
            previous: self.running().map(|release| release.carry(descriptors)).unwrap_or_default(),
            next: self
                .successor
                .as_ref()
                .filter(|next| next.binary.origin != Origin::Disk)
                .map(|next| next.carry(descriptors)),
        }
    }
}
