//! Choosing what this process is: a master, a template, `--check` or `ctl`.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::{ExitCode, Termination};

use tine_master::{Command, Master, View, systemd_sockets};
use tine_shared::message::Plan;
use tine_shared::settings::{BufferLimit, Files, Loaded};
use tine_shared::{journal, sys, title};
use tine_worker::{Role, Template};

use crate::flags::{Task, program};
use crate::loader::Loader;
use crate::server::Logging;
use crate::{Result, Server, logger};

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
    let trial = match Role::receive() {
        Ok(Some(Role::Template(template))) => run_template(*template, server),
        Ok(Some(Role::Trial(socket, snapshot))) => tine_master::try_snapshot(&socket, &snapshot),
        Ok(Some(Role::RestartTrial(socket, manifest))) => {
            tine_master::try_restart(&socket, &manifest, |sockets, files| {
                Ok((&server.loader.load(sockets, files)?).into())
            })
        }
        Ok(None) if Master::is_upgrade() => return run_master(&server),
        Ok(None) => return run_task(server),
        Err(error) => {
            return Exit::FAILURE.because(format_args!("cannot act as a template: {error}"));
        }
    };
    // What `main` does once its server has stopped is not for now.
    sys::exit_now(trial.map_err(journal::print_error).is_err().into())
}

fn run_task(mut server: Server) -> Exit {
    // The loader keeps the flags, so that the command line is parsed once.
    match server.loader.flags().map(|flags| server.loader.flags.insert(flags).task.clone()) {
        Ok(Task::Serve) => run_master(&server),
        Ok(Task::Check) => check(&server.loader),
        Ok(Task::Control { command, view }) => control(&server.loader, &command, view),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { Exit::BAD_USAGE } else { Exit::SUCCESS }
        }
    }
}

fn run_template(template: Template, server: Server) -> ! {
    let install_logger = || match server.logging {
        Logging::AtOnce => logger::install(),
        Logging::OnceServing => logger::defer(),
        Logging::Never => {}
    };
    template.run(
        |sockets, files| server.loader.load(sockets, files),
        install_logger,
        server.release,
    )
}

fn run_master(server: &Server) -> Exit {
    if let Err(error) = sys::require_one_thread(sys::Checkpoint::BeforeRun) {
        return Exit::FAILURE.because(error);
    }
    let master = match Master::new(server.release.version.clone()) {
        Ok(master) => master,
        Err(error) => return Exit::FAILURE.because(error),
    };
    let mut files = master.files();
    // The first template finds the same warnings, and reports them.
    let load = || -> Result<Plan> {
        let plan = Plan::from(&server.loader.load(&master.systemd_sockets(), &mut files)?);
        Ok(tine_master::control_group(&plan).map(|_| plan)?)
    };
    // After an upgrade, the snapshot has the plan.
    let plan = match (!Master::is_upgrade()).then(load).transpose() {
        Ok(plan) => plan,
        Err(cause) => {
            let exit = Exit::BAD_USAGE.because(&cause);
            master.give_up(&cause.to_string());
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

fn check(loader: &Loader) -> Exit {
    match loader.load(&systemd_sockets(), &mut Files::default()) {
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

fn control(loader: &Loader, command: &Command, view: View) -> Exit {
    let found = loader.with_sources(&systemd_sockets(), |sources| sources.control_path());
    match found.unwrap_or_default() {
        (Some(path), mistake) => {
            mistake.inspect(|mistake| warn(mistake));
            tine_master::call(&path, command, view)
                .map_or_else(|cause| Exit::FAILURE.because(cause), |()| Exit::SUCCESS)
        }
        (None, None) => Exit::BAD_USAGE.because(
            "no control socket is set (give --control PATH, TINE_CONTROL or --config, here and to the server)",
        ),
        (None, Some(error)) => Exit::FAILURE.because(error),
    }
}
