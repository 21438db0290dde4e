//! What a [restart](tine_shared::restart) has brought to a new master, and giving that back if its start fails.
//!
//! The master works with copies until its workers are ready, so that the build before finds all as it left it.

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{env, io};

use socket2::Socket;
use tine_shared::message::Plan;
use tine_shared::restart::{self, FAILURE_VARIABLE, Index, Manifest, Process, RESTART_VARIABLE};
use tine_shared::settings::Files;
use tine_shared::{Moment, count, journal, note, packet, sys};

use crate::exec::exec;
use crate::inherited::{Kept, take_named};
use crate::release::Launch;
use crate::sockets::close_parked;
use crate::systemd::{ActivatedSocket, Notifier};

/// A start that fails under systemd lets go of connections that have been parked for longer.
const PARKING_LIMIT: Duration = Duration::from_secs(60);
/// Of a failure's cause, in bytes. The kernel limits a variable's length.
const CAUSE_LIMIT: usize = 16 << 10;

/// The descriptors that a manifest names.
#[derive(Debug, Default)]
pub struct Descriptors<'a>(pub Vec<BorrowedFd<'a>>);

impl<'a> Descriptors<'a> {
    pub fn add(&mut self, descriptor: &'a impl AsFd) -> Index {
        self.0.push(descriptor.as_fd());
        Index(self.0.len() - 1)
    }
}

#[derive(Debug)]
pub struct Carried {
    pub manifest: Manifest,
    file: File,
    descriptors: Vec<OwnedFd>,
    /// Set if this is the build that ran before: why the new one could not start.
    pub failure: Option<String>,
}

impl Carried {
    /// Gives `None` if the socket has been read before.
    pub fn open(socket: OwnedFd) -> io::Result<Option<Self>> {
        let Some((file, descriptors)) = restart::unpack(socket) else { return Ok(None) };
        Ok(Some(Self { manifest: Manifest::read(&file)?, file, descriptors, failure: None }))
    }

    /// What the master that has executed this process has left for it, if one has.
    pub fn from_exec() -> io::Result<Option<Self>> {
        let Some(socket) = take_named(RESTART_VARIABLE)? else { return Ok(None) };
        let failure = env::var(FAILURE_VARIABLE).ok();
        sys::set_variables([(FAILURE_VARIABLE, None)])?;
        let carried = Self::open(socket)?;
        Ok(carried.map(|carried| Self { failure, ..carried }))
    }

    pub fn copy<T: From<OwnedFd>>(&self, Index(index): Index) -> io::Result<Kept<T>> {
        let descriptor = self.descriptors.get(index);
        let descriptor = descriptor.ok_or_else(|| io::Error::other("a descriptor is missing"))?;
        descriptor.try_clone().map(|copy| Kept(copy.into()))
    }

    pub fn process(&self) -> Option<&Process> {
        self.manifest.process.as_ref()
    }

    pub fn activated(&self) -> io::Result<Vec<ActivatedSocket>> {
        let copy = |(name, index): &(String, Index)| {
            Ok(ActivatedSocket { name: name.clone(), socket: self.copy(*index)? })
        };
        self.process().into_iter().flat_map(|process| &process.activated).map(copy).collect()
    }

    /// What the settings are to be read from, in place of the disk.
    pub fn files(&self) -> Files {
        match self.process() {
            None => Files::default(),
            Some(process) if self.failure.is_none() => next_files(process),
            Some(process) => {
                let files = Files::of_texts(process.previous.files.clone());
                files.for_rollback(&files)
            }
        }
    }

    /// The start has failed. It returns unless the build before takes over.
    pub fn give_back(self, cause: &str) {
        let outcome = match self.process() {
            Some(_) if self.failure.is_some() => Err(io::Error::other("it has failed too")),
            Some(process) => self.exec_previous(process, cause).map(|never| match never {}),
            None => {
                if Moment::now() - self.manifest.parked_at > PARKING_LIMIT {
                    self.close_connections("that have been parked for over a minute");
                }
                self.pack()
                    .and_then(|socket| Notifier::from_environment(Moment::now())?.store(&socket))
            }
        };
        if let Err(error) = outcome {
            self.close_connections(&format!(
                "that were parked, since there is no way back: {error}"
            ));
        }
    }

    fn pack(&self) -> io::Result<OwnedFd> {
        restart::pack(&self.file, &self.descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    fn exec_previous(
        &self,
        Process { previous, .. }: &Process,
        cause: &str,
    ) -> io::Result<Infallible> {
        note!(Warn, "restart failed: going back to the binary and settings that ran before");
        journal::flush();
        let (binary, socket): (Kept<File>, _) = (self.copy(previous.binary)?, self.pack()?);
        let directory = previous.directory.map(|index| self.copy::<File>(index)).transpose()?;
        let variables = [
            (RESTART_VARIABLE, socket.as_raw_fd().to_string()),
            (FAILURE_VARIABLE, cause[..cause.floor_char_boundary(CAUSE_LIMIT)].replace('\0', "")),
        ];
        exec(&binary, directory.as_deref(), &variables, socket.as_fd())
    }

    pub fn close_connections(&self, why: &str) {
        let queues = self.manifest.queues.iter().filter_map(|&index| self.copy(index).ok());
        if let closed @ 1.. = queues.map(|queue| close_parked(&queue)).sum() {
            note!(Error, "closing {} {why}", count::<usize>(closed, "connection"));
        }
    }
}

fn next_files(process: &Process) -> Files {
    let mut files = Files::of_texts(process.previous.files.clone()).for_next_generation();
    if let Some(next) = &process.next {
        Launch::of(process.launch.clone()).redirect_files(&mut files, &next.path);
    }
    files
}

/// Why a server with this plan cannot follow the one that has left `process`, if it cannot.
pub fn objection(process: &Process, plan: &Plan) -> Result<(), String> {
    if process.identity == (plan.user.clone(), plan.group.clone()) {
        return Ok(());
    }
    Err("the setting user or group has changed, and connections and the store must not pass to another (stop and start the server)".to_owned())
}

/// Tells the master on `socket` that this build could restart from `manifest`, if it could. `load` reads the settings.
pub fn try_restart(
    socket: &Socket,
    manifest: &File,
    load: impl FnOnce(&[String], &mut Files) -> crate::Result<Plan>,
) -> crate::Result<()> {
    sys::require_one_thread(sys::Checkpoint::BeforeRun)?;
    let manifest = Manifest::read(manifest).map_err(|error| {
        format!("cannot read what would be parked: {error} (stop and start the server)")
    })?;
    let process = manifest.process.unwrap_or_default();
    let sockets: Vec<_> = process.activated.iter().map(|(name, _)| name.clone()).collect();
    let plan = load(&sockets, &mut next_files(&process).in_template())?;
    objection(&process, &plan)?;
    crate::control_group(&plan)?;
    Ok(packet::send(socket, restart::TRIAL[1], &[])?)
}
