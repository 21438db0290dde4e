//! The template: it reads the settings, runs `preload`, and forks workers for the master.
//!
//! It must stay on one thread, so it has no queue for log lines: the master logs what it reports.

mod before_release;
mod connections;
mod fork;
mod privileges;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use before_release::Hook;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, dup2_stderr, getppid};
use signal_hook::consts::SIGPIPE;
use socket2::Socket;
use tine_shared::journal::{self, Causes};
use tine_shared::message::{
    FromTemplate, Plan, SIGNALS, Start, TEMPLATE_MESSAGE_LIMIT, TEMPLATE_VARIABLE, ToTemplate,
    other_protocol,
};
use tine_shared::settings::{Files, Loaded, LogFormat};
use tine_shared::{PROTOCOL, lines, log_file, packet, restart, sys, title};

use crate::process::worker::shorten;
use crate::{Result, Worker, catch_handler};

/// What each worker runs on its event loop's thread: set-up, and then an event loop.
pub type Engine = Box<dyn FnOnce(Worker) -> Result<()>>;

/// A process that the master has executed to be a template.
#[derive(Debug)]
pub struct Template {
    socket: Socket,
    start: Start,
}

/// What a template knows of the application.
#[allow(missing_debug_implementations)]
pub struct Release {
    /// For the log, the status and the metrics.
    pub version: Option<String>,
    /// Runs before `preload`, in a process of its own.
    pub before_release: Option<Hook>,
    /// Returns what each worker will run.
    pub preload: Box<dyn FnOnce() -> Result<Engine>>,
}

/// What a master has executed this process for.
#[derive(Debug)]
pub enum Role {
    /// To be a template.
    Template(Box<Template>),
    /// To say on the socket whether this build could take over as the master, from the snapshot.
    Trial(Socket, File),
    /// To say the same of a restart, from its manifest.
    RestartTrial(Socket, File),
}

impl Role {
    /// Reads the master's first message, if a master has executed this process.
    pub fn receive() -> Result<Option<Self>> {
        let Ok(descriptor) = std::env::var(TEMPLATE_VARIABLE) else { return Ok(None) };
        let socket = Socket::from(sys::adopt_inherited(descriptor.parse()?)?);
        let mut packet =
            packet::receive(&socket, TEMPLATE_MESSAGE_LIMIT)?.ok_or("the master is gone")?;
        if let Some(manifest) = packet.descriptors.pop_if(|_| packet.payload == restart::TRIAL[0]) {
            return Ok(Some(Self::RestartTrial(socket, manifest.into())));
        }
        if other_protocol(&packet.payload).is_some() {
            // The master says what that means.
            send(&socket, &FromTemplate::Mismatch { version: PROTOCOL })?;
            sys::exit_now(1);
        }
        match (serde_json::from_slice(&packet.payload)?, packet.descriptors.pop()) {
            (ToTemplate::Start(start), _) => {
                Ok(Some(Self::Template(Box::new(Template { socket, start }))))
            }
            (ToTemplate::TrySnapshot, Some(snapshot)) => {
                Ok(Some(Self::Trial(socket, snapshot.into())))
            }
            _ => Err("the master's first message is not a start".into()),
        }
    }
}

impl Template {
    /// Serves the master until it is gone. `load` reads the settings with full privileges, given systemd's sockets;
    /// `preload` runs without. The logger comes between them, so that the env file can set `RUST_LOG`.
    pub fn run(
        mut self,
        load: impl FnOnce(&[String], &mut Files) -> Result<Loaded>,
        install_logger: impl FnOnce(),
        release: Release,
    ) -> ! {
        let prepared = catch_handler(|| {
            let Loaded { settings, .. } = self.prepare(load, release.version)?;
            journal::set_json(settings.log_format == LogFormat::Json);
            install_logger();
            while self.start.must_wait
                && !matches!(next_message(&self.socket)?.0, ToTemplate::Proceed)
            {}
            if let Some(hook) = release.before_release.filter(|_| !self.start.skips_hook) {
                self.run_hook(hook, &settings)?;
            }
            let engine = (release.preload)()?;
            sys::require_one_thread(sys::Checkpoint::AfterPreload)?;
            connections::require_none(&self.socket)?;
            Result::<_>::Ok((settings, engine))
        });
        match prepared.flatten().and_then(|prepared| Ok((prepared, self.fork_workers()?))) {
            Ok(((settings, engine), forked)) => {
                // A worker must not be able to speak for the template.
                drop(self.socket);
                forked.run(&self.start, settings, engine)
            }
            Err(error) => self.fail(&Causes(&*error).to_string()),
        }
    }

    fn fail(&self, cause: &str) -> ! {
        let _ = send(&self.socket, &FromTemplate::Failed { cause: shorten(cause) });
        sys::exit_now(1)
    }

    fn prepare(
        &mut self,
        load: impl FnOnce(&[String], &mut Files) -> Result<Loaded>,
        version: Option<String>,
    ) -> Result<Loaded> {
        title::set_name(&self.start.program, "template");
        journal::set_identity("template", self.start.generation);
        self.restore_stderr()?;
        sys::close_inherited_on_exec()?;
        sys::require_one_thread(sys::Checkpoint::BeforeRun)?;
        // A signal that is sent to every process of the server must act once, through the master.
        // These are handled, not ignored, because a subprocess would inherit an ignored one.
        for signal in SIGNALS.into_iter().chain([SIGPIPE]) {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        sys::set_variables([(TEMPLATE_VARIABLE, None)])?;

        let mut files = std::mem::take(&mut self.start.files).in_template();
        let loaded = load(&self.start.socket_names, &mut files)?;
        let Loaded { settings, variables, warnings } = &loaded;
        send(
            &self.socket,
            &FromTemplate::Hello {
                version: PROTOCOL,
                plan: Box::new(Plan {
                    version,
                    client_authorities: files.hash_of_client_authorities(),
                    ..(&loaded).into()
                }),
                files,
                warnings: warnings.clone(),
            },
        )?;

        privileges::drop_to(settings.user.as_deref(), settings.group.as_deref())?;
        sys::set_variables(
            variables.iter().map(|(name, value)| (name.as_str(), Some(OsStr::new(value)))),
        )?;
        // A change of user clears this, and the master may have died while it was clear.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != Pid::from_raw(self.start.master) {
            return Err(
                "the template is not the master's child (a wrapper script must `exec` the binary)"
                    .into(),
            );
        }
        Ok(loaded)
    }

    fn restore_stderr(&self) -> Result<()> {
        if let Some(captured) = self.start.captured_stderr {
            let original = sys::adopt_inherited(captured.original)?;
            if nix::sys::stat::fstat(io::stderr())?.st_ino == captured.inode {
                dup2_stderr(original)?;
            }
        }
        Ok(())
    }
}

fn send(socket: &Socket, message: &FromTemplate) -> io::Result<()> {
    packet::send(socket, &lines::encode(message), &[])
}

/// Waits for the master's next message, with its descriptors. That of a new log file is dealt with here.
fn next_message(socket: &Socket) -> Result<(ToTemplate, Vec<OwnedFd>)> {
    loop {
        let packet =
            packet::receive(socket, TEMPLATE_MESSAGE_LIMIT)?.ok_or("the master is gone")?;
        match (serde_json::from_slice(&packet.payload)?, packet.descriptors.first()) {
            (ToTemplate::ReopenLog, Some(file)) => log_file::switch_to(file)?,
            (message, _) => return Ok((message, packet.descriptors)),
        }
    }
}
