//! An application's real binary, with its master and workers.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, mkdtemp};
use serde_json::{Value, json};

use super::client::expect;
use super::{Client, PATIENCE};

/// A running server, with two workers on a free port. It has the methods of a [`Client`], and is
/// stopped when it is dropped. Its log goes to standard error. Its clients do not speak TLS.
///
/// ```no_run
/// # macro_rules! env { ($name:literal) => { "" } }
/// let server = tine::test::Process::start(env!("CARGO_BIN_EXE_shop"));
/// let mut socket = server.websocket("/ws");
/// server.reload().unwrap();
/// assert_eq!(socket.send("still there?").text(), "yes");
/// assert!(server.stop().success());
/// ```
#[derive(Debug)]
pub struct Process {
    master: Master,
    address: SocketAddr,
    client: Client,
}

#[derive(Debug)]
struct Master {
    child: Child,
    /// It holds the control socket, and the link by which the binary is run.
    directory: PathBuf,
}

impl Process {
    /// Starts a binary, and waits until it serves.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>) -> Self {
        Self::start_with(binary, |_| ())
    }

    /// The same, with what `prepare` adds to its command: flags, or variables.
    #[track_caller]
    pub fn start_with(binary: impl AsRef<Path>, prepare: impl FnOnce(&mut Command)) -> Self {
        let attempt = format!("starting {}", binary.as_ref().display());
        let mut master = expect(Master::spawn(binary.as_ref(), prepare), &attempt);
        let address = expect(master.await_address(), &attempt);
        Self { master, address, client: client_of(address) }
    }

    /// A client that comes by the TCP listener of this name.
    #[track_caller]
    pub fn on_listener(&self, name: &str) -> Client {
        client_of(expect(self.master.address_of(name), format_args!("finding the listener {name}")))
    }

    /// Its first TCP address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Does `ctl reload`. The error is why it was rolled back.
    pub fn reload(&self) -> crate::Result<()> {
        self.master.order("reload")
    }

    /// Reloads into another binary.
    pub fn deploy(&self, binary: impl AsRef<Path>) -> crate::Result<()> {
        link(binary.as_ref(), &self.master.directory)?;
        self.reload()
    }

    /// Does `ctl rollback`.
    pub fn roll_back(&self) -> crate::Result<()> {
        self.master.order("rollback")
    }

    /// Sends SIGTERM, and waits for the master's exit.
    #[track_caller]
    pub fn stop(mut self) -> ExitStatus {
        expect(self.master.end(Signal::SIGTERM), "stopping the server")
    }
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn client_of(address: SocketAddr) -> Client {
    Client(Box::new(move || {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        Ok(Box::new(socket) as _)
    }))
}

fn link(binary: &Path, directory: &Path) -> io::Result<()> {
    symlink(fs::canonicalize(binary)?, directory.join("next"))?;
    fs::rename(directory.join("next"), directory.join("app"))
}

impl Master {
    fn spawn(binary: &Path, prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let directory = mkdtemp(&env::temp_dir().join("tine-test-XXXXXX"))?;
        let mut command = Command::new(directory.join("app"));
        command.envs([
            ("TINE_BIND", "127.0.0.1:0"),
            ("TINE_WORKERS", "2"),
            ("TINE_PROBATION", "100ms"),
        ]);
        prepare(command.env("TINE_CONTROL", directory.join("control.sock")));
        let child = link(binary, &directory).and_then(|()| command.spawn());
        Ok(Self { child: child.inspect_err(|_| drop(fs::remove_dir_all(&directory)))?, directory })
    }

    /// The master's own `start-timeout` bounds this.
    fn await_address(&mut self) -> crate::Result<SocketAddr> {
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait()?.is_none() {
            match self.ask("status") {
                Ok(reply) if reply["status"]["state"] == "serving" => {
                    let mut listeners =
                        reply["status"]["listeners"].as_array().into_iter().flatten();
                    return listeners
                        .find_map(|address| address.as_str()?.parse().ok())
                        .ok_or("it has no TCP listener".into());
                }
                Err(error) if deadline < Instant::now() => {
                    return Err(format!("its control socket does not answer: {error}").into());
                }
                Ok(_) | Err(_) => thread::sleep(Duration::from_millis(5)),
            }
        }
        Err(format!("it ended with {}; its log has the cause", self.child.wait()?).into())
    }

    fn address_of(&self, name: &str) -> crate::Result<SocketAddr> {
        let status = &self.ask("status")?["status"];
        let mut names = status["listener_names"].as_array().into_iter().flatten();
        let place = names.position(|own| own == name).ok_or("no --bind has that name")?;
        Ok(status["listeners"][place].as_str().unwrap_or_default().parse()?)
    }

    fn ask(&self, request: &str) -> crate::Result<Value> {
        let mut socket = UnixStream::connect(self.directory.join("control.sock"))?;
        socket.write_all(format!("{}\n", json!({ "type": request })).as_bytes())?;
        Ok(BufReader::new(socket).lines().last().ok_or("the master has not answered")??.parse()?)
    }

    fn order(&self, request: &str) -> crate::Result<()> {
        let outcome = self.ask(request)?;
        if outcome["succeeded"] == true {
            Ok(())
        } else {
            Err(outcome["text"].as_str().unwrap_or_default().into())
        }
    }

    fn end(&mut self, signal: Signal) -> io::Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.child.id().cast_signed()), signal)?;
        }
        self.child.wait()
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let _ = self.end(Signal::SIGQUIT);
        let _ = fs::remove_dir_all(&self.directory);
    }
}
