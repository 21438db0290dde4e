//! The command line: a flag for each setting, `--config`, `--check`, and the `ctl` commands.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tine_master::{Deploy, Request, View};
use tine_shared::settings::{Form, KEYS, Key, Settings, WORKER_LIMIT, parse_time};

const AFTER_HELP: &str = "\
Each setting can also be a variable (TINE_DRAIN_TIMEOUT=20s) or a line of the --config file \
(drain-timeout = \"20s\"). A flag beats a variable, which beats the file.
TIME is written 500ms, 20s or 2m, or as seconds. SIZE is written 512MiB or 10MB, or as bytes.

Signals: TERM and INT stop gracefully, and QUIT at once. HUP and USR2 reload. TTIN and TTOU add \
and remove a worker. USR1 opens the log file again, and logs the status. Signal 35 is for \
systemd's RestartKillSignal=.";

/// The settings that have their plain names in [`Flags`]. An application may have a flag of its own
/// by any other name, and clap panics on a duplicate, so the others are `--tine-NAME` there.
const UNPREFIXED: &str = "\
bind workers threads health-path live-path access-log drain-delay drain-timeout cleanup-timeout \
close-spread idle-grace reject-while-draining start-timeout surge probation retire-timeout \
allow-state-loss worker-timeout max-requests max-memory max-age keep-alive header-timeout \
body-timeout ping-interval max-head max-body max-message max-unsent max-connections tls-cert \
tls-key plain-bind control pidfile user group env-file";

/// tine's part of the command line, for an application that has a clap parser of its own.
///
/// So that it never clashes with the application's flags, each newer setting is
/// `--tine-NAME` here, such as `--tine-queue-timeout`.
///
/// ```no_run
/// #[derive(clap::Parser)]
/// struct Arguments {
///     #[arg(long)]
///     greeting: String,
///     #[command(flatten)]
///     tine: tine::Flags,
/// }
///
/// fn main() -> tine::Exit {
///     let Arguments { greeting, tine } = clap::Parser::parse();
///     tine::Server::http(move |_request| greeting.clone()).flags(tine).run()
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// By setting. The values of a repeated flag are joined with commas.
    pub(crate) values: BTreeMap<String, String>,
    pub(crate) task: Task,
}

/// What the command line asks for.
#[derive(Clone, Debug, Default)]
pub(crate) enum Task {
    #[default]
    Serve,
    Check,
    Control {
        command: tine_master::Command,
        view: View,
    },
}

impl Flags {
    pub(crate) fn parse() -> Result<Self, clap::Error> {
        let command = Command::new(program())
            .bin_name(program())
            .max_term_width(100)
            .args_override_self(true);
        let command = add_arguments(command, Owner::Tine)
            .about("A server that reloads without losing a connection")
            .after_help(AFTER_HELP);
        Self::from_arg_matches(&command.try_get_matches()?)
    }
}

/// The name by which this process was run.
pub(crate) fn program() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().map_or("tine".into(), |name| name.to_string_lossy().into_owned())
}

/// Whose parser tine's arguments go into.
#[derive(Clone, Copy)]
enum Owner {
    Tine,
    Application,
}

/// Keeps tine's arguments apart from any of the application's that have the same field name.
fn id(name: &str) -> String {
    format!("tine-{name}")
}

fn flag(name: &str) -> Arg {
    Arg::new(id(name)).long(name.to_owned())
}

fn setting_flag(key: &Key, defaults: &Settings, owner: Owner) -> Arg {
    let mut help = key.help.trim().trim_end_matches('.').replace('`', "");
    if !help.contains("y default") && key.form != Form::Switch {
        help += &format!(" [default: {}]", (key.show)(defaults));
    }
    let name = key.name();
    let flag = flag(&name).help(help).help_heading(key.section).value_name(key.placeholder);
    let flag = match owner {
        _ if UNPREFIXED.split(' ').any(|released| released == name) => flag,
        Owner::Tine => flag.alias(id(&name)),
        Owner::Application => flag.long(id(&name)),
    };
    match key.form {
        // So that a negative number gets tine's message about its value.
        Form::Single => flag.allow_negative_numbers(true).global(name == "control"),
        Form::Switch => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
        Form::List => flag.action(ArgAction::Append),
    }
}

fn control_command() -> Command {
    let switch = |name, help| flag(name).action(ArgAction::SetTrue).help(help);
    let canary =
        switch("canary", "Start only the first new workers, and keep them beside the old ones");
    let count = Arg::new("N")
        .required(true)
        .value_parser(value_parser!(u16).range(1..=WORKER_LIMIT as i64));
    Command::new("ctl")
        .about("Control a running server, and wait for the outcome")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .arg(switch("json", "Print the answer or the outcome as JSON").global(true))
        .subcommands([
            Command::new("status").about("Show the master and its workers"),
            Command::new("requests").about("Show the requests in flight, oldest first"),
            Command::new("health")
                .about("Exit 0 if the server takes clients, for a container's health check"),
            Command::new("deploy").about("Make a binary the release: try it, and then put it in place").args([
                Arg::new("PATH").value_parser(value_parser!(PathBuf)).help("By default, the one that runs this command"),
                canary.clone(),
                flag("wait").value_name("TIME").value_parser(parse_time).help("Wait this long for a server that is not up yet, or for another deploy"),
            ]),
            Command::new("reload").about("Roll over to the binary and settings on disk").args([
                canary,
                switch(
                    "force",
                    "Take the binary on disk whatever it is, and let no errors roll it back",
                ),
            ]),
            Command::new("promote").about("Finish the reload of a canary").arg(switch(
                "force",
                "Even if it has answered nothing while the old workers were busy",
            )),
            Command::new("rollback")
                .about("End a canary or a reload, or else go back to the release before"),
            Command::new("upgrade")
                .about("Have the master execute the binary on disk, under the same pid"),
            Command::new("restart").about(
                "Start afresh from the binary and settings on disk, and keep the connections and the store",
            ),
            Command::new("scale").about("Change the number of workers").arg(count),
            Command::new("stop").about("Stop gracefully, as SIGTERM does"),
        ])
}

fn control_task(matches: &ArgMatches) -> Option<Task> {
    let (name, matches) = matches.subcommand_matches("ctl")?.subcommand()?;
    let has = |name| matches.get_flag(&id(name));
    let view = match name {
        "health" => View::Health,
        _ if has("json") => View::Json,
        _ => View::Table,
    };
    let request = match name {
        "deploy" => {
            let binary = matches.get_one("PATH").cloned();
            let wait = matches.get_one(&id("wait")).copied().unwrap_or_default();
            let deploy = Deploy { binary, is_canary: has("canary"), wait };
            return Some(Task::Control { command: tine_master::Command::Deploy(deploy), view });
        }
        "status" | "health" => Request::Status,
        "requests" => Request::Requests,
        "reload" if has("canary") => Request::Canary { is_forced: has("force") },
        "reload" if has("force") => Request::ForcedReload,
        "reload" => Request::Reload,
        "promote" if has("force") => Request::ForcedPromote,
        "promote" => Request::Promote,
        "rollback" => Request::Rollback,
        "upgrade" => Request::Upgrade,
        "restart" => Request::Restart,
        "scale" => Request::Scale { workers: (*matches.get_one::<u16>("N")?).into() },
        _ => Request::Stop,
    };
    Some(Task::Control { command: tine_master::Command::Ask(request), view })
}

fn add_arguments(command: Command, owner: Owner) -> Command {
    let defaults = Settings::default();
    command
        .arg(
            flag("config")
                .value_name("PATH")
                .global(true)
                .help("A TOML file of settings, read again at each reload"),
        )
        .arg(
            flag("check")
                .action(ArgAction::SetTrue)
                .help("Validate the settings, print them, and exit"),
        )
        .args(KEYS.iter().map(|key| setting_flag(key, &defaults, owner)))
        .subcommand(control_command())
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        add_arguments(command, Owner::Application)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for name in KEYS.iter().map(Key::name).chain(["config".to_owned()]) {
            if let Some(values) = matches.get_many::<String>(&id(&name)) {
                self.values.insert(name, values.cloned().collect::<Vec<_>>().join(","));
            }
        }
        let check = matches.get_flag(&id("check")).then_some(Task::Check);
        if let Some(task) = control_task(matches).or(check) {
            self.task = task;
        }
        Ok(())
    }
}
