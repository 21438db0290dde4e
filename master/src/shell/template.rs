//! Template processes: executing one, and hearing what it says.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use mio::Registry;
use mio::unix::pipe;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::lines::{self, LineReader};
use tine_shared::message::{
    CapturedStderr, FromTemplate, Plan, Start, TEMPLATE_MESSAGE_LIMIT, TEMPLATE_VARIABLE,
    ToTemplate, other_protocol,
};
use tine_shared::settings::Files;
use tine_shared::{PROTOCOL, note, packet, restart, title};

use super::upgrade::TRIAL;
use super::{READ_BUDGET, Shell, Source, children};
use crate::inherited::Kept;
use crate::sockets::Access;
use crate::supervisor::Event;
use crate::systemd;

/// How many of a failed release's last lines on standard error are quoted, and how long each may be.
const QUOTED_LINES: usize = 30;
const QUOTED_LINE_LIMIT: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Template {
    pub pid: i32,
    pub socket: Kept<Socket>,
    /// Only its first message is trusted: privileges are dropped after it.
    pub has_spoken: bool,
    /// Set for a trial whose outcome is of no more interest.
    pub is_dismissed: bool,
    failure: Option<String>,
    stderr: Option<LineReader<Kept<pipe::Receiver>>>,
    last_words: VecDeque<String>,
}

impl Template {
    pub fn watch(&self, generation: u64, registry: &Registry) -> io::Result<()> {
        let stderr = self.stderr.iter().map(|lines| lines.stream().as_fd());
        let mut both = stderr.chain([self.socket.as_fd()]);
        both.try_for_each(|descriptor| Source::Template(generation).watch(registry, descriptor))
    }

    pub fn tell(&self, message: &ToTemplate, descriptors: &[BorrowedFd<'_>]) {
        // A template that does not hear is killed at its deadline.
        let _ = packet::send(&self.socket, &lines::encode(message), descriptors);
    }

    /// Kills it, for this cause.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        self.kill();
    }

    pub fn kill(&self) {
        children::kill(self.pid);
    }

    /// Why it ended, to follow its name in a sentence.
    pub fn cause_of_exit(self, status: ExitStatus) -> String {
        match self.failure {
            Some(failure) => format!("failed: {failure}"),
            None if self.has_spoken => format!("ended with {status}"),
            None if self.last_words.is_empty() => {
                format!(
                    "ended with {status} before it spoke to the master (is the binary whole, and built with tine?)"
                )
            }
            None => {
                format!("ended with {status}, saying: {}", Vec::from(self.last_words).join(" "))
            }
        }
    }
}

impl Shell {
    pub(super) fn launch_template(&mut self, generation: u64) {
        match self.try_launch(generation) {
            Ok(template) => drop(self.templates.insert(generation, template)),
            Err(cause) => {
                self.events.push_back(Event::TemplateExited(generation, format!("failed: {cause}")))
            }
        }
    }

    fn try_launch(&mut self, generation: u64) -> Result<Template, String> {
        if !self.releases.contains_key(&generation) {
            self.restore_files();
            self.watch.tried = self.launch.placement().map(|placement| placement.stamp);
            let release = self.release_for(generation)?;
            self.progress.build = release.binary.build.clone();
            self.releases.insert(generation, release);
        }
        self.supervisor.note_binary(generation, self.releases[&generation].binary.placement);
        if let Some(warning) = self.releases[&generation].directory_warning() {
            self.warn(&warning);
        }
        let path = self.releases[&generation].binary.path.display().to_string();
        let template = self.execute(generation).map_err(|error| {
            // Its writer has not closed it yet, which will change nothing that `watch` could see.
            self.watch.tried.take_if(|_| error.kind() == ErrorKind::ExecutableFileBusy);
            // Nor would a `chmod`.
            self.supervisor.excuse_binary(generation);
            format!("cannot execute {path}: {error}")
        })?;
        note!(Info, "template[{}] gen {generation} runs {path}", template.pid);
        Ok(template)
    }

    fn execute(&self, generation: u64) -> io::Result<Template> {
        let release = &self.releases[&generation];
        let (socket, theirs) = packet::pair()?;
        let original = io::stderr().as_fd().try_clone_to_owned()?;
        // The first generation has just got past `run()` as the master, so has nothing to capture.
        let capture = (generation > 1).then(pipe::new).transpose()?;
        let inode =
            capture.as_ref().map(|(pipe, _)| fstat(pipe)).transpose()?.map(|stat| stat.st_ino);

        let start = ToTemplate::Start(Start {
            version: PROTOCOL,
            master: Pid::this().as_raw(),
            program: self.program.clone(),
            generation,
            files: release.files.clone(),
            socket_activated: !self.sockets.activated().is_empty(),
            socket_names: self.sockets.activated(),
            skips_hook: release.skips_hook,
            must_wait: !release.is_planned,
            captured_stderr: inode
                .map(|inode| CapturedStderr { inode, original: original.as_raw_fd() }),
        });
        packet::send(&socket, &lines::encode(&start), &[])?;

        let mut command = release
            .command(inode.map(|_| original.as_fd()).into_iter().chain([theirs.as_fd()]).collect());
        command.arg0(title::of_template(&self.program, generation));
        self.spawn_template(command, (socket, &theirs), capture, generation)
    }

    /// Executes a binary just as an upgrade would, but as a child that is only asked `question` about `file`.
    pub(super) fn execute_trial(&self, question: &[u8], file: &File) -> io::Result<Template> {
        let release = self.successor.as_ref().ok_or(ErrorKind::NotFound)?;
        let (socket, theirs) = packet::pair()?;
        packet::send(&socket, question, &[file.as_fd()])?;
        let mut command = release.command_by(&release.pinned_path(), &[theirs.as_fd()]);
        command.arg0(std::env::args_os().next().unwrap_or_default());
        self.spawn_template(command, (socket, &theirs), Some(pipe::new()?), TRIAL)
    }

    fn spawn_template(
        &self,
        mut command: Command,
        (socket, theirs): (Socket, &Socket),
        capture: Option<(pipe::Sender, pipe::Receiver)>,
        generation: u64,
    ) -> io::Result<Template> {
        socket.set_nonblocking(true)?;
        let (captured, stderr) = capture.unzip();
        if let Some(captured) = captured {
            captured.set_nonblocking(false)?;
            command.stderr(OwnedFd::from(captured));
        }
        for variable in systemd::VARIABLES {
            command.env_remove(variable);
        }
        let child = command
            .args(std::env::args_os().skip(1))
            .env(TEMPLATE_VARIABLE, theirs.as_raw_fd().to_string())
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()?;
        let template = Template {
            pid: child.id().cast_signed(),
            socket: Kept(socket),
            has_spoken: false,
            is_dismissed: false,
            failure: None,
            stderr: stderr.map(|pipe| LineReader::new(Kept(pipe), QUOTED_LINE_LIMIT)),
            last_words: VecDeque::new(),
        };
        template.watch(generation, self.poll.registry()).inspect_err(|_| template.kill())?;
        Ok(template)
    }

    pub(super) fn read_template(&mut self, generation: u64) {
        self.relay_stderr(generation);
        for _ in 0..READ_BUDGET {
            let Some(template) = self.templates.get(&generation) else { return };
            let outcome = match packet::receive(&template.socket, TEMPLATE_MESSAGE_LIMIT) {
                Ok(Some(packet)) => self.on_template_message(generation, &packet.payload),
                Ok(None) => return,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // It exited with a message of the master's unread. What it sent is still to come.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(()),
                Err(error) => Err(format!("cannot read its message: {error}")),
            };
            if let (Err(failure), Some(template)) = (outcome, self.templates.get_mut(&generation)) {
                return template.fail(failure);
            }
        }
        if let Some(template) = self.templates.get(&generation) {
            Source::Template(generation).watch_again(self.poll.registry(), &template.socket);
        }
    }

    fn relay_stderr(&mut self, generation: u64) {
        let Some(Template { pid, stderr: Some(stderr), last_words, .. }) =
            self.templates.get_mut(&generation)
        else {
            return;
        };
        for _ in 0..READ_BUDGET {
            let Ok(Some(line)) = stderr.line() else { return };
            let line = String::from_utf8_lossy(&line).trim().to_owned();
            if generation != TRIAL {
                note!(Info, "template[{pid}] gen {generation} says: {line}");
            }
            // A backtrace would crowd out the message that it belongs to.
            if last_words.len() == QUOTED_LINES {
                last_words.remove(QUOTED_LINES / 2);
            }
            last_words.push_back(line);
        }
        Source::Template(generation).watch_again(self.poll.registry(), stderr.stream());
    }

    fn on_template_message(&mut self, generation: u64, payload: &[u8]) -> Result<(), String> {
        let Some(template) =
            self.templates.get_mut(&generation).filter(|template| template.failure.is_none())
        else {
            return Ok(());
        };
        let is_first = !std::mem::replace(&mut template.has_spoken, true);
        if generation == TRIAL && payload == restart::TRIAL[1] {
            self.on_snapshot_fits();
            return Ok(());
        }
        if let Some(version) = other_protocol(payload).filter(|_| is_first) {
            self.supervisor.excuse_binary(generation);
            self.control.tell_of_other_protocol();
            return Err(format!(
                "it speaks protocol {version} and the master {PROTOCOL} (use ctl restart to run this release)"
            ));
        }
        match serde_json::from_slice(payload)
            .map_err(|error| format!("the master cannot understand it: {error}"))?
        {
            FromTemplate::Hello { plan, files, warnings, .. } if is_first => self
                .on_hello(generation, plan, files, warnings)
                .inspect_err(|_| self.supervisor.excuse_binary(generation))?,
            FromTemplate::HookBegan => self.dispatch(Event::HookBegan(generation)),
            FromTemplate::HookEnded => self.dispatch(Event::HookEnded(generation)),
            FromTemplate::Ready => self.dispatch(Event::TemplateReady(generation)),
            FromTemplate::Failed { cause } => {
                // It has not got past its settings.
                if is_first {
                    self.supervisor.excuse_binary(generation);
                }
                return Err(cause);
            }
            FromTemplate::Hello { .. } | FromTemplate::Mismatch { .. } => {}
        }
        Ok(())
    }

    fn on_hello(
        &mut self,
        generation: u64,
        plan: Box<Plan>,
        files: Files,
        mut warnings: Vec<String>,
    ) -> Result<(), String> {
        let release = self.releases.get_mut(&generation).filter(|release| !release.is_planned);
        // A template that was given up on may still get its first message out.
        let Some(release) = release.filter(|_| self.supervisor.awaits_template(generation)) else {
            return Ok(());
        };
        self.supervisor.objection_to(&plan).map_or(Ok(()), Err)?;
        crate::control_group(&plan)?;
        if plan.log_file != self.supervisor.plan().log_file {
            super::logging::open(&plan)?;
        }
        let opened = self.sockets.open(&plan.bindings, Access::of(&plan)?, generation);
        warnings.extend(opened.map_err(|error| error.to_string())?);
        release.files = files;
        release.is_planned = true;
        release.skips_hook = true;
        release.binary.build.version = plan.version.clone();
        self.note_build(generation);
        warnings.iter().for_each(|warning| self.warn(warning));
        self.dispatch(Event::TemplatePlanned(generation, plan));
        Ok(())
    }
}
