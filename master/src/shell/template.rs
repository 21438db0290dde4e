//! Template processes: executing one, and hearing what it says.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};

use mio::unix::pipe;
use nix::unistd::Pid;
use socket2::Socket;
use tine_shared::lines::{self, LineReader};
use tine_shared::message::{
    CapturedStderr, FORMAT_VERSION, FromTemplate, Plan, Start, TEMPLATE_MESSAGE_LIMIT,
    TEMPLATE_VARIABLE, ToTemplate,
};
use tine_shared::settings::Files;
use tine_shared::{Ability, note, packet, title};

use super::{READ_BUDGET, Shell, Source, children};
use crate::supervisor::Event;
use crate::systemd;

/// How many of a failed release's last lines on standard error are quoted, and how long each may be.
const QUOTED_LINES: usize = 30;
const QUOTED_LINE_LIMIT: usize = 1024;

#[derive(Debug)]
pub(super) struct Template {
    pub pid: Pid,
    pub socket: Socket,
    /// Only its first message is trusted: privileges are dropped after it.
    has_spoken: bool,
    failure: Option<String>,
    stderr: Option<LineReader<pipe::Receiver>>,
    last_words: VecDeque<String>,
}

impl Template {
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
            self.releases.insert(generation, self.launch.resolve(Files::default())?);
        }
        if let Some(warning) = self.releases[&generation].directory_warning() {
            self.warn(&warning);
        }
        let path = self.releases[&generation].path.display();
        let template =
            self.execute(generation).map_err(|error| format!("cannot execute {path}: {error}"))?;
        note!(Info, "template[{}] gen {generation} runs {path}", template.pid);
        Ok(template)
    }

    fn execute(&self, generation: u64) -> io::Result<Template> {
        let release = &self.releases[&generation];
        let (socket, theirs) = packet::pair()?;
        socket.set_nonblocking(true)?;
        Source::Template(generation).watch(self.poll.registry(), &socket)?;

        let original = io::stderr().as_fd().try_clone_to_owned()?;
        // The first generation has just got past `run()` as the master, so has nothing to capture.
        let capture = if generation > 1 { Some(self.stderr_pipe(generation)?) } else { None };
        let (stderr, captured) = capture.unzip();
        let inode =
            captured.as_ref().map(nix::sys::stat::fstat).transpose()?.map(|stat| stat.st_ino);

        let socket_names = systemd::socket_names();
        let start = ToTemplate::Start(Start {
            version: FORMAT_VERSION,
            master: Pid::this().as_raw(),
            program: self.program.clone(),
            generation,
            files: release.files.clone(),
            socket_activated: !socket_names.is_empty(),
            socket_names,
            abilities: Ability::ALL.into(),
            captured_stderr: inode
                .map(|inode| CapturedStderr { inode, original: original.as_raw_fd() }),
        });
        packet::send(&socket, &lines::encode(&start), &[])?;

        let mut command = release
            .command(inode.map(|_| original.as_fd()).into_iter().chain([theirs.as_fd()]).collect());
        for variable in systemd::VARIABLES {
            command.env_remove(variable);
        }
        let child = command
            .arg0(title::of_template(&self.program, generation))
            .args(std::env::args_os().skip(1))
            .env(TEMPLATE_VARIABLE, theirs.as_raw_fd().to_string())
            .stdin(Stdio::null())
            .stderr(captured.map_or_else(Stdio::inherit, Stdio::from))
            .process_group(0)
            .spawn()?;
        let pid = Pid::from_raw(child.id().cast_signed());
        Ok(Template {
            pid,
            socket,
            has_spoken: false,
            failure: None,
            stderr,
            last_words: VecDeque::new(),
        })
    }

    fn stderr_pipe(&self, generation: u64) -> io::Result<(LineReader<pipe::Receiver>, OwnedFd)> {
        let (theirs, ours) = pipe::new()?;
        theirs.set_nonblocking(false)?;
        Source::Template(generation).watch(self.poll.registry(), &ours)?;
        Ok((LineReader::new(ours, QUOTED_LINE_LIMIT), theirs.into()))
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
                template.failure.get_or_insert(failure);
                return template.kill();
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
            note!(Info, "template[{pid}] gen {generation} says: {line}");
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
        if is_first {
            check_version(payload)?;
        }
        match serde_json::from_slice(payload).map_err(|error| {
            format!(
                "the master cannot understand it (restart the server to run this release): {error}"
            )
        })? {
            FromTemplate::Hello { plan, files, warnings, .. } if is_first => {
                self.on_hello(generation, plan, files, warnings)?
            }
            FromTemplate::Ready => self.dispatch(Event::TemplateReady(generation)),
            FromTemplate::Failed { cause } => return Err(cause),
            FromTemplate::Hello { .. } | FromTemplate::Unknown => {}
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
        let running = self.supervisor.plan();
        let fixed = [
            ("user", plan.user != running.user),
            ("group", plan.group != running.group),
            ("control", plan.control != running.control),
            ("pidfile", plan.pidfile != running.pidfile),
        ];
        if let Some((setting, _)) = fixed.into_iter().find(|(_, has_changed)| *has_changed) {
            return Err(format!("the setting {setting} has changed, which needs a restart"));
        }
        let opened = self.sockets.open(&plan.bindings, generation);
        warnings.extend(opened.map_err(|error| error.to_string())?);
        release.files = files;
        release.is_planned = true;
        warnings.iter().for_each(|warning| self.warn(warning));
        self.dispatch(Event::TemplatePlanned(generation, plan));
        Ok(())
    }
}

/// Looks at the version alone, since in another version the rest may have any shape.
fn check_version(payload: &[u8]) -> Result<(), String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice(payload) {
        Ok(Versioned { version }) if version != FORMAT_VERSION => Err(format!(
            "it speaks format {version} and the master format {FORMAT_VERSION} (restart the server to run this release)"
        )),
        Ok(_) | Err(_) => Ok(()),
    }
}
