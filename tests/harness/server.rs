//! A server under test, in a directory of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Connection, Process, Reply, Target, wait_for, wait_until};

/// Marks every process that descends from one site's commands.
const MARKER: &str = "TEST_SITE";

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// The exit status.
    pub code: i32,
    /// Standard output, and then standard error.
    pub text: String,
}

/// A directory with a binary called `app`. Dropping it kills all that was started in it.
#[derive(Debug)]
pub struct Site {
    directory: TempDir,
    binary: PathBuf,
    pub(crate) serves_tls: OnceLock<()>,
}

impl Site {
    /// Makes the directory, and [deploys](Self::deploy) `binary` without traits.
    pub fn new(binary: impl Into<PathBuf>) -> Arc<Self> {
        let site = Self {
            directory: tempfile::tempdir().unwrap(),
            binary: binary.into(),
            serves_tls: OnceLock::new(),
        };
        fs::set_permissions(&site.directory, fs::Permissions::from_mode(0o755)).unwrap();
        site.deploy("");
        Arc::new(site)
    }

    /// A path within the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The text of a file, or nothing if there is none.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Writes a file.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Replaces `app` with a new build: the binary with `traits` appended, which the fixture
    /// reads from its own file.
    pub fn deploy(&self, traits: &str) {
        self.deploy_from(&format!("cat \"$BINARY\"; printf '\\nTRAITS %s' '{traits}'"));
    }

    /// Replaces `app` with the output of a shell script. Another process writes it, since a file
    /// that any fork of this one holds open for writing cannot be executed.
    pub fn deploy_from(&self, script: &str) {
        let script = format!("({script}) > app.new && chmod 755 app.new && mv app.new app");
        assert!(
            self.command("sh")
                .args(["-c", &script])
                .env("BINARY", &self.binary)
                .status()
                .unwrap()
                .success()
        );
    }

    /// A command that runs in the directory, in a process group of its own, with a clean environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env(MARKER, self.directory.path());
        command.current_dir(&self.directory).stdin(Stdio::null()).process_group(0);
        command
    }

    /// `app` with flags that are separated by spaces. The environment supplies a free port, a
    /// control socket, two workers and a short probation, unless flags say otherwise.
    pub fn app(&self, flags: &str) -> Command {
        self.wrapped(&[self.path("app").to_str().unwrap()], flags)
    }

    /// Like [`app`](Self::app), with other first words.
    pub fn wrapped(&self, words: &[&str], flags: &str) -> Command {
        let mut command = self.command(words[0]);
        command
            .args(&words[1..])
            .args(flags.split_whitespace())
            .env("TINE_CONTROL", self.path("control.sock"));
        command.envs([
            ("TINE_BIND", "127.0.0.1:0"),
            ("TINE_WORKERS", "2"),
            ("TINE_PROBATION", "50ms"),
        ]);
        if self.serves_tls.get().is_some() {
            command.envs([("TINE_TLS_CERT", "cert.pem"), ("TINE_TLS_KEY", "key.pem")]);
        }
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, command: &mut Command) -> Output {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&output).unwrap();
        let mut child = command.stdout(file()).stderr(file()).spawn().unwrap();
        let status = wait_for("a command to end", || child.try_wait().unwrap());
        Output { code: status.code().unwrap_or(-1), text: fs::read_to_string(&output).unwrap() }
    }

    /// Starts a server, with its log in the file `log`, and does not wait for it.
    pub fn spawn(self: &Arc<Self>, command: &mut Command) -> Server {
        self.adopt(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap())
    }

    /// Takes charge of a server that the caller has spawned.
    pub fn adopt(self: &Arc<Self>, child: Child) -> Server {
        Server {
            master: Process(child.id().cast_signed()),
            child,
            site: Arc::clone(self),
            address: ([0, 0, 0, 0], 0).into(),
            target: SocketAddr::from(([0, 0, 0, 0], 0)).into(),
        }
    }

    /// Starts [`app`](Self::app), and waits until it serves.
    pub fn start(self: &Arc<Self>, flags: &str) -> Server {
        self.spawn(&mut self.app(flags)).ready()
    }

    /// Every live process that was started here.
    pub fn processes(&self) -> Vec<Process> {
        Process::with_variable(&format!("{MARKER}={}", self.directory.path().display()))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // A template may fork once more before its signal arrives.
        for _ in 0..3 {
            self.processes().into_iter().for_each(|process| process.signal(Signal::SIGKILL));
        }
    }
}

/// A running server.
#[derive(Debug)]
pub struct Server {
    /// Where it runs.
    pub site: Arc<Site>,
    /// Its master.
    pub master: Process,
    /// Its first TCP address, once it is [ready](Self::ready).
    pub address: SocketAddr,
    /// That address, with TLS if the site has a certificate.
    pub target: Target,
    child: Child,
}

impl Server {
    /// Waits until it serves.
    pub fn ready(mut self) -> Self {
        let status = wait_for("the server to start", || {
            assert!(self.child.try_wait().unwrap().is_none(), "the server has exited");
            self.try_status().filter(|status| status["state"] == "serving")
        });
        let tcp = status["listeners"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|address| address.as_str()?.parse().ok());
        self.address = tcp.unwrap_or(self.address);
        self.target = self.address.into();
        #[cfg(feature = "full")]
        if self.site.serves_tls.get().is_some() {
            let client = self.site.tls_client(rustls::ALL_VERSIONS).with_no_client_auth();
            self.target = self.target.with_tls(client);
        }
        self
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        self.site.read("log")
    }

    /// Waits for a text to be logged.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Runs `app ctl`, from the original binary.
    pub fn ctl(&self, words: &str) -> Output {
        self.site.run(&mut self.site.wrapped(&[self.site.binary.to_str().unwrap(), "ctl"], words))
    }

    /// Runs `app ctl`, which must end with this status and say this.
    #[track_caller]
    pub fn expect(&self, words: &str, code: i32, text: &str) {
        let output = self.ctl(words);
        assert_eq!(output.code, code, "{}", output.text);
        crate::assert_contains(&output.text, text);
    }

    fn try_status(&self) -> Option<Value> {
        let mut control = Connection::open_unix(&self.site.path("control.sock")).ok()?;
        let reply: Value =
            serde_json::from_str(&control.send("{\"type\":\"status\"}\n").line().ok()?).ok()?;
        Some(reply["status"].clone())
    }

    /// What `ctl status --json` would print.
    pub fn status(&self) -> Value {
        self.try_status().expect("the master answers")
    }

    /// One number of each worker in the status.
    pub fn per_worker(&self, field: &str) -> Vec<u64> {
        self.status()["workers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|worker| worker[field].as_u64().unwrap())
            .collect()
    }

    /// Waits until the sum of a number over all workers is `total`.
    #[track_caller]
    pub fn await_total(&self, field: &str, total: u64) {
        wait_until(&format!("{total} {field}"), || {
            self.per_worker(field).iter().sum::<u64>() == total
        });
    }

    /// The workers that are serving.
    pub fn workers(&self) -> Vec<Process> {
        let status = self.status();
        let serving = status["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|worker| worker["state"] == "serving");
        serving.map(|worker| Process(worker["pid"].as_i64().unwrap() as i32)).collect()
    }

    /// Its templates.
    pub fn templates(&self) -> Vec<Process> {
        self.site
            .processes()
            .into_iter()
            .filter(|process| process.read("cmdline").contains(": template"))
            .collect()
    }

    /// Waits until it has exactly `count` workers, all serving, and none of them among `old`.
    #[track_caller]
    pub fn await_workers(&self, count: usize, old: &[Process]) -> Vec<Process> {
        wait_for("new workers", || {
            let workers = self.workers();
            let is_settled = workers.len() == count && self.per_worker("pid").len() == count;
            (is_settled && workers.iter().all(|worker| !old.contains(worker))).then_some(workers)
        })
    }

    /// Sends SIGHUP, and returns the outcome: how a success was announced, or why it failed.
    pub fn try_reload(&self) -> Result<String, String> {
        let before = self.status()["last_reload"]["message"].clone();
        self.master.signal(Signal::SIGHUP);
        let outcome = wait_for("the reload to end", || {
            Some(self.status()["last_reload"].take()).filter(|last| last["message"] != before)
        });
        let message = outcome["message"].as_str().unwrap().to_owned();
        if outcome["succeeded"] == true { Ok(message) } else { Err(message) }
    }

    /// Reloads, successfully.
    #[track_caller]
    pub fn reload(&self) -> String {
        self.try_reload().unwrap()
    }

    /// The URL of a path.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.site.serves_tls.get().is_some() { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.address)
    }

    /// Opens a connection.
    pub fn connect(&self) -> Connection {
        Connection::open(self.target).unwrap()
    }

    /// Makes one request on a new connection.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.connect().get(path)
    }

    /// The value of one sample on `/metrics`.
    pub fn metric(&self, sample: &str) -> f64 {
        let page = self.get("/metrics");
        page.text()
            .lines()
            .find_map(|line| line.strip_prefix(sample)?.strip_prefix(' '))
            .expect(sample)
            .parse()
            .unwrap()
    }

    /// Signals the master's whole process group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.master.0), signal).unwrap();
    }

    /// Sends the master a stop signal, and waits until it has acted on it.
    pub fn begin_stop(&self, signal: Signal) {
        self.master.signal(signal);
        self.await_log("stopping: ");
    }

    /// Waits for the master to end, and returns its exit status, unless a signal killed it.
    pub fn await_master(&mut self) -> Option<i32> {
        wait_for("the master to exit", || self.child.try_wait().unwrap()).code()
    }

    /// Waits for the master to exit, asserts that it left no process, and returns its status.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let code = self.await_master().expect("the master was killed");
        assert_eq!(self.site.processes(), [], "processes were left behind");
        code
    }

    /// Sends SIGTERM, and returns the [`exit_code`](Self::exit_code).
    #[track_caller]
    pub fn stop(&mut self) -> i32 {
        self.master.signal(Signal::SIGTERM);
        self.exit_code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "the end of the server's log:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(6000))..]
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
