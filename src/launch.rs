//! Choosing what this process is: a master, a template, `--check` or `ctl`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Termination};

#[cfg(feature = "redis")]
use tine_fleet::check as check_fleet;
use tine_master::{Command, Master, View};
use tine_shared::message::{Fleet, Plan};
use tine_shared::settings::{
    BufferLimit, Files, Handlers, Loaded, SettingsError, Sources, SystemdSockets,
};
use tine_shared::{journal, sys, title};
#[cfg(feature = "tls")]
use tine_worker::tls::load as load_tls;
use tine_worker::{Role, Template};

use crate::flags::Task;
use crate::server::{Configure, Logging};
use crate::{Flags, Server, Settings, logger};

/// How a server ended. Return it from `main`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "return this from `main`, so that it becomes the exit status"]
pub struct Exit(u8);

impl Exit {
    const SUCCESS: Self = Self(0);
    const FAILURE: Self = Self(1);
    const BAD_USAGE: Self = Self(2);

    /// The exit status: 0 after a stop that cut nothing and whose hooks succeeded, 1 after any
    /// other stop or a failed start, and 2 for bad usage or settings.
    pub fn code(self) -> u8 {
        self.0
    }

    /// For an error that comes before there is a log.
    fn because(self, cause: impl Display) -> Self {
        journal::print_error(cause);
        self
    }
}

impl Termination for Exit {
    fn report(self) -> ExitCode {
        self.0.into()
    }
}

pub(crate) fn run(server: Server) -> Exit {
    match Role::receive() {
        Ok(Some(Role::Template(template))) => run_template(*template, server),
        Ok(Some(Role::Trial(socket, snapshot))) => {
            let outcome =
                tine_master::try_snapshot(&socket, &snapshot).map_err(journal::print_error);
            // What `main` does once its server has stopped is not for now.
            sys::exit_now(outcome.is_err().into())
        }
        Ok(Some(Role::RestartTrial(socket, manifest))) => {
            let outcome = tine_master::try_restart(&socket, &manifest, |sockets, files| {
                let flags = flags_of(&server).map_err(|error| error.to_string())?;
                let loaded = Loader::new(&server, &flags, sockets).load(files);
                loaded.map(|loaded| (&loaded).into()).map_err(|error| error.to_string())
            });
            sys::exit_now(outcome.map_err(journal::print_error).is_err().into())
        }
        Ok(None) => {}
        Err(error) => {
            return Exit::FAILURE.because(format_args!("cannot act as a template: {error}"));
        }
    }
    if Master::is_upgrade() {
        return run_master(&server, None);
    }
    let flags = match flags_of(&server) {
        Ok(flags) => flags,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { Exit::BAD_USAGE } else { Exit::SUCCESS };
        }
    };
    let loader = Loader::new(&server, &flags, tine_master::systemd_sockets());
    match &flags.task {
        Task::Serve => run_master(&server, Some(&flags)),
        Task::Check => check(&loader),
        Task::Control { command, view } => control(&loader, command, *view),
    }
}

fn flags_of(server: &Server) -> Result<Flags, clap::Error> {
    server.flags.clone().map_or_else(|| Flags::parse(&program()), Ok)
}

fn program() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().map_or("tine".into(), |name| name.to_string_lossy().into_owned())
}

struct Loader<'a> {
    flags: &'a BTreeMap<String, String>,
    changes: &'a [Configure],
    handlers: Handlers,
    systemd_sockets: SystemdSockets,
}

impl<'a> Loader<'a> {
    fn new(server: &'a Server, flags: &'a Flags, systemd_sockets: SystemdSockets) -> Self {
        Self {
            flags: &flags.values,
            changes: &server.changes,
            handlers: server.handlers,
            systemd_sockets,
        }
    }

    fn with_sources<T>(&self, action: impl FnOnce(Sources<'_>) -> T) -> T {
        let text = |string: std::ffi::OsString| string.to_string_lossy().into_owned();
        action(Sources {
            flags: self.flags,
            environment: std::env::vars_os()
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
            builder: &|settings: &mut Settings| {
                self.changes.iter().for_each(|change| change(settings))
            },
            handlers: self.handlers,
            systemd_sockets: &self.systemd_sockets,
        })
    }

    fn load(&self, files: &mut Files) -> Result<Loaded, SettingsError> {
        let loaded = self.with_sources(|sources| sources.load(files));
        let mut loaded = loaded.map_err(|error| match error {
            // Mending the rest would be in vain.
            SettingsError::Invalid { place, .. } if place == "--fleet" && !HAS_REDIS => {
                SettingsError::Invalid { place, cause: NO_REDIS.to_owned() }
            }
            other => other,
        })?;
        loaded.warnings.extend(load_tls(&loaded.settings, files)?);
        if let Some(fleet) = Fleet::of(&loaded.settings) {
            check_fleet(&fleet)
                .map_err(|cause| SettingsError::Invalid { place: "--fleet".to_owned(), cause })?;
        }
        Ok(loaded)
    }
}

const HAS_REDIS: bool = cfg!(feature = "redis");
const NO_REDIS: &str = "this binary has no Redis client (build it with tine's feature `redis`)";

#[cfg(not(feature = "redis"))]
fn check_fleet(_: &Fleet) -> Result<(), String> {
    Err(NO_REDIS.to_owned())
}

#[cfg(not(feature = "tls"))]
fn load_tls(settings: &Settings, _: &mut Files) -> Result<Vec<String>, SettingsError> {
    if settings.tls_file().is_none() {
        return Ok(Vec::new());
    }
    let cause = "this binary has no TLS (build it with tine's feature `tls`)".to_owned();
    Err(SettingsError::Invalid { place: "--tls-cert".to_owned(), cause })
}

fn run_template(template: Template, server: Server) -> ! {
    let systemd_sockets = template.systemd_sockets();
    let load = |files: &mut Files| {
        let flags = server.flags.map_or_else(|| Flags::parse(&program()), Ok)?;
        let (changes, handlers) = (&server.changes, server.handlers);
        Ok(Loader { flags: &flags.values, changes, handlers, systemd_sockets }.load(files)?)
    };
    let install_logger = || match server.logging {
        Logging::AtOnce => logger::install(),
        Logging::OnceServing => logger::defer(),
        Logging::Never => {}
    };
    template.run(load, install_logger, server.release)
}

/// Without flags, the master takes over from the one that has executed it.
fn run_master(server: &Server, flags: Option<&Flags>) -> Exit {
    if let Err(error) = sys::require_one_thread(sys::Checkpoint::BeforeRun) {
        return Exit::FAILURE.because(error);
    }
    let master = match Master::new(server.release.version.clone()) {
        Ok(master) => master,
        Err(error) => return Exit::FAILURE.because(error),
    };
    let mut files = master.files();
    let loader = flags.map(|flags| Loader::new(server, flags, master.systemd_sockets()));
    // The first template finds the same warnings, and reports them.
    let load = |loader: Loader<'_>| {
        let plan = Plan::from(&loader.load(&mut files).map_err(|error| error.to_string())?);
        tine_master::control_group(&plan).map(|_| plan)
    };
    let plan = match loader.map(load).transpose() {
        Ok(plan) => plan,
        Err(cause) => {
            let exit = Exit::BAD_USAGE.because(&cause);
            master.give_up(&cause);
            return exit;
        }
    };

    let program = program();
    title::set_name(&program, "master");
    journal::set_identity("master", 1);
    if server.logging != Logging::Never {
        logger::install();
    }
    let outcome = match plan {
        Some(plan) => master.run(program, plan, files),
        None => master.take_over(program),
    };
    let outcome = outcome.inspect_err(|error| journal::fatal(error));
    journal::flush();
    if let Ok(true) = outcome { Exit::SUCCESS } else { Exit::FAILURE }
}

fn warn(warning: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {warning}");
}

fn check(loader: &Loader<'_>) -> Exit {
    match loader.load(&mut Files::default()) {
        Ok(Loaded { mut settings, variables, warnings }) => {
            warnings.iter().for_each(warn);
            settings.max_buffered = Some(BufferLimit::new(&settings).among(settings.workers));
            // Their values may be secrets.
            let names = variables.keys().map(|name| format!("# the env file sets {name}\n"));
            let _ = write!(io::stdout(), "{settings}{}", names.collect::<String>());
            Exit::SUCCESS
        }
        Err(error) => Exit::BAD_USAGE.because(error),
    }
}

fn control(loader: &Loader<'_>, command: &Command, view: View) -> Exit {
    let call = |path: &Path| {
        tine_master::call(path, command, view)
            .map_or_else(|cause| Exit::FAILURE.because(cause), |()| Exit::SUCCESS)
    };
    match loader.with_sources(|sources| sources.control_path()) {
        (Some(path), mistake) => {
            if let Some(mistake) = mistake {
                warn(mistake);
            }
            call(&path)
        }
        (None, None) => Exit::BAD_USAGE.because("no control socket is set (give --control PATH, TINE_CONTROL or --config, here and to the server)"),
        (None, Some(error)) => Exit::FAILURE.because(error),
    }
}
