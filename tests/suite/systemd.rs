//! What systemd hears from the master and passes to it, and the files in `deploy/` that go with it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use tine_tests::Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use tine_tests::{Connection, PATIENCE, Server, Site, assert_contains, wait_until};

use crate::fixture;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// The assignments of one datagram.
type Notification = BTreeMap<String, String>;

/// The receiving end of `$NOTIFY_SOCKET`.
struct Manager {
    socket: UnixDatagram,
    address: String,
}

impl Manager {
    fn on_path(site: &Site) -> Self {
        let path = site.path("notify");
        Self { socket: UnixDatagram::bind(&path).unwrap(), address: path.display().to_string() }
    }

    fn on_abstract_name(site: &Site) -> Self {
        let name = site.path("notify").display().to_string();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
        Self { socket: socket.unwrap(), address: format!("@{name}") }
    }

    fn spawn(&self, site: &Arc<Site>, command: &mut Command) -> Server {
        site.spawn(command.env("NOTIFY_SOCKET", &self.address))
    }

    fn receive(&self, patience: Duration) -> Option<Notification> {
        self.socket.set_read_timeout(Some(patience)).unwrap();
        let mut buffer = [0; 8192];
        let length = self.socket.recv(&mut buffer).ok()?;
        assert!(length < 4096, "systemd ignores a longer datagram");
        let assignments = str::from_utf8(&buffer[..length]).unwrap().lines();
        let split = |line: &str| line.split_once('=').map(|(k, v)| (k.into(), v.into())).unwrap();
        Some(assignments.map(split).collect())
    }

    /// Those that have already arrived.
    fn pending(&self) -> Vec<Notification> {
        std::iter::from_fn(|| self.receive(Duration::from_micros(1))).collect()
    }

    /// Waits for `key=1`, and asserts that no other change of state comes first.
    #[track_caller]
    fn next(&self, key: &str) -> Notification {
        self.up_to(key).pop().unwrap()
    }

    /// Like [`next`](Self::next), with the notifications on the way.
    #[track_caller]
    fn up_to(&self, key: &str) -> Vec<Notification> {
        let (deadline, mut seen) = (Instant::now() + PATIENCE, Vec::new());
        while Instant::now() < deadline {
            let Some(notification) = self.receive(PATIENCE) else { continue };
            let is_awaited = notification.get(key).is_some_and(|value| value == "1");
            assert!(is_awaited || !changes_state(&notification), "{notification:?} before {key}");
            seen.push(notification);
            if is_awaited {
                return seen;
            }
        }
        panic!("gave up waiting for {key} after {seen:?}");
    }
}

fn changes_state(notification: &Notification) -> bool {
    ["READY", "RELOADING", "STOPPING"].iter().any(|key| notification.contains_key(*key))
}

fn micros(notification: &Notification, key: &str) -> Duration {
    Duration::from_micros(notification[key].parse().unwrap())
}

fn monotonic_now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

/// `app`, run by a shell after `script`, in which `$$` is the master's pid.
fn app_after(site: &Site, script: &str, flags: &str) -> Command {
    site.wrapped(&["sh", "-c", &format!("{script}; exec ./app \"$@\""), "sh"], flags)
}

#[test]
fn ready_comes_only_once_the_workers_serve() {
    for listen in [Manager::on_path, Manager::on_abstract_name] {
        let site = fixture("set-up-waits");
        let manager = listen(&site);
        let server = manager.spawn(&site, &mut site.app("--start-timeout 10m"));
        wait_until("the set-ups", || site.read("events").matches("waiting").count() == 2);
        let early = manager.pending();
        assert!(!early.iter().any(changes_state), "{early:?}");
        assert_eq!(early[0]["STATUS"], "starting");
        assert!(micros(&early[0], "EXTEND_TIMEOUT_USEC") >= Duration::from_secs(2 * 600));

        site.write("go", "");
        assert_eq!(manager.next("READY")["STATUS"], "serving: gen 1, 2 workers");
        assert_eq!(server.workers().len(), 2);
    }
}

#[test]
fn a_failed_start_is_never_ready_and_leaves_its_cause_as_the_status() {
    let site = fixture("preload-fails");
    let manager = Manager::on_path(&site);
    assert_eq!(manager.spawn(&site, &mut site.app("")).exit_code(), 1);
    let all = manager.pending();
    assert!(all.iter().all(|notification| !notification.contains_key("READY")), "{all:?}");
    assert_contains(&all.last().unwrap()["STATUS"], "the catalogue is corrupt");
}

#[test]
fn each_reload_is_reloading_and_then_ready_even_if_it_fails() {
    let site = fixture("");
    let manager = Manager::on_path(&site);
    let server = manager.spawn(&site, &mut site.app("--start-timeout 10m"));
    manager.next("READY");
    let reload = || {
        let before = monotonic_now() - Duration::from_micros(1);
        server.master.signal(SIGHUP);
        let reloading = manager.next("RELOADING");
        assert!((before..=monotonic_now()).contains(&micros(&reloading, "MONOTONIC_USEC")));
        assert!(micros(&reloading, "EXTEND_TIMEOUT_USEC") >= Duration::from_secs(2 * 600));
        manager.next("READY")["STATUS"].clone()
    };
    assert_eq!(reload(), "serving: gen 2, 2 workers");

    site.deploy("preload-fails");
    let status = reload();
    assert_contains(&status, "serving: gen 2, 2 workers; reload failed");
    assert_contains(&status, "the catalogue is corrupt");

    // Its last words are more than a datagram holds, and look like assignments.
    site.deploy_from("echo '#!/bin/sh'; echo 'printf \"STOPPING=1\\n%900s.\\n\" $(seq 20) >&2'");
    assert_contains(&reload(), "STOPPING=1");

    site.deploy("");
    assert_eq!(reload(), "serving: gen 5, 2 workers");
}

#[test]
fn the_timeout_is_extended_for_as_long_as_a_reload_lasts_and_the_status_says_why() {
    let site = fixture("");
    let manager = Manager::on_path(&site);
    let server = manager.spawn(&site, &mut site.app("--workers 1 --start-timeout 8s")).ready();
    manager.next("READY");
    let mut held = Vec::new();
    for _ in 0..4 {
        held.extend(crate::rollback::deploy_with_long_requests(&server, 1));
        manager.next("RELOADING");
        manager.next("READY");
    }
    server.master.signal(SIGHUP);
    manager.next("RELOADING");
    let waiting = manager.receive(PATIENCE).unwrap();
    assert_contains(&waiting["STATUS"], "reloading: waiting for one of 4 retiring workers");
    for _ in 0..3 {
        let extension = manager.receive(Duration::from_secs(8)).expect("an extension in time");
        assert!(micros(&extension, "EXTEND_TIMEOUT_USEC") >= Duration::from_secs(16));
    }
    site.write("go", "");
    manager.next("READY");
}

#[test]
fn stopping_comes_only_at_a_stop_and_asks_for_the_time_of_all_its_phases() {
    let site = fixture("");
    let manager = Manager::on_path(&site);
    let flags = "--drain-delay 10m --drain-timeout 20m --cleanup-timeout 5m";
    let mut server = manager.spawn(&site, &mut site.app(flags));
    manager.next("READY");
    for signal in [SIGTERM, SIGKILL] {
        let worker = server.workers()[0];
        worker.signal(signal);
        server.await_workers(2, &[worker]);
    }
    assert_eq!(server.ctl("scale 1").code, 0);
    let meanwhile = manager.pending();
    assert!(!meanwhile.iter().any(changes_state), "{meanwhile:?}");
    assert_eq!(meanwhile.last().unwrap()["STATUS"], "serving: gen 1, 1 worker");

    for (signal, phase, minutes) in [(SIGTERM, "lame duck", 35), (SIGINT, "draining", 25)] {
        server.master.signal(signal);
        let stopping = manager.next("STOPPING");
        assert_contains(&stopping["STATUS"], phase);
        assert!(micros(&stopping, "EXTEND_TIMEOUT_USEC") > Duration::from_mins(minutes));
    }
    assert_eq!(server.exit_code(), 0);
    let rest = manager.pending();
    assert!(!rest.iter().any(changes_state), "{rest:?}");
    assert_contains(&rest.last().unwrap()["STATUS"], "stopped: ");
}

#[test]
fn the_watchdog_is_pinged_at_half_its_period() {
    let site = fixture("");
    let manager = Manager::on_path(&site);
    let period = Duration::from_secs(3);
    let script = format!("export WATCHDOG_PID=$$ WATCHDOG_USEC={}", period.as_micros());
    let spawned = Instant::now();
    let _server = manager.spawn(&site, &mut app_after(&site, &script, ""));
    manager.next("WATCHDOG");
    let first = Instant::now();
    manager.next("READY");
    manager.next("WATCHDOG");
    manager.next("WATCHDOG");
    assert!(spawned.elapsed() >= period, "the pings come too often");
    assert!(first.elapsed() < period.mul_f32(1.9), "the pings come too late");
}

#[test]
fn the_watchdog_is_pinged_unless_watchdog_pid_names_another_process() {
    for (script, is_pinged) in [("true", true), ("export WATCHDOG_PID=$PPID", false)] {
        let site = fixture("");
        let manager = Manager::on_path(&site);
        let mut command = app_after(&site, script, "");
        let _server = manager.spawn(&site, command.env("WATCHDOG_USEC", "60000000"));
        // The first ping is due at once.
        let start = manager.up_to("READY");
        assert_eq!(start.iter().any(|seen| seen.contains_key("WATCHDOG")), is_pinged, "{start:?}");
    }
}

#[test]
fn systemds_variables_and_sockets_are_kept_from_a_workers_subprocesses() {
    let site = fixture("");
    let manager = Manager::on_path(&site);
    let script = "exec 3<&0 </dev/null; export LISTEN_PID=$$ LISTEN_PIDFDID=7 LISTEN_FDS=1 \
        LISTEN_FDNAMES=web WATCHDOG_PID=$$ WATCHDOG_USEC=60000000";
    let mut command = app_after(&site, script, "--bind systemd:web");
    command.stdin(OwnedFd::from(TcpListener::bind("127.0.0.1:0").unwrap()));
    let server = manager.spawn(&site, &mut command).ready();
    let seen = server.get("/shell?script=env;ls+-l+/proc/self/fd");
    assert_contains(seen.text(), "TINE_CONTROL=");
    for word in ["NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "socket:"] {
        assert!(!seen.text().contains(word), "{}", seen.text());
    }
}

#[test]
fn log_lines_carry_journalds_levels_only_if_it_reads_them() {
    for is_journald in [true, false] {
        let site = fixture("");
        // A subprocess of a service inherits the variable, even if its log goes elsewhere.
        let stream = if is_journald { "log" } else { "another-stream" };
        let stream = File::create(site.path(stream)).unwrap().metadata().unwrap();
        let mut command = site.app("");
        command.env("JOURNAL_STREAM", format!("{}:{}", stream.dev(), stream.ino()));
        let mut server = site.spawn(command.env("TINE_WORKRES", "2")).ready();
        site.deploy("preload-fails");
        server.try_reload().unwrap_err();
        assert_eq!(server.stop(), 0);

        let log = server.log();
        assert!(log.lines().all(|line| line.starts_with('<') == is_journald), "{log}");
        for (level, text) in [(3, "reload failed"), (4, "TINE_WORKRES"), (6, "serving with")] {
            let line = log.lines().find(|line| line.contains(text)).expect(text);
            assert_eq!(line.starts_with(&format!("<{level}>master[")), is_journald, "{line}");
        }
    }
}

#[test]
fn the_backlog_of_a_passed_socket_waits_for_the_next_instance() {
    let site = fixture("");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(site.path("web.sock")).unwrap();
    let start = || {
        let script = "exec 3<&0 4<&1 </dev/null >&2; export LISTEN_PID=$$ LISTEN_FDS=2";
        let mut command = app_after(&site, script, "");
        command.env_remove("TINE_BIND").stdin(OwnedFd::from(tcp.try_clone().unwrap()));
        site.spawn(command.stdout(OwnedFd::from(unix.try_clone().unwrap()))).ready()
    };
    let ask = || {
        let tcp = Connection::open(tcp.local_addr().unwrap());
        let mut both = [tcp, Connection::open_unix(&site.path("web.sock"))].map(Result::unwrap);
        both.iter_mut().for_each(|connection| _ = connection.ask("/build"));
        both
    };

    let mut first = start();
    assert_eq!(first.ctl("upgrade").code, 0);
    first.reload();
    let mut gated = first.connect();
    gated.ask("/gated");
    first.await_total("active_requests", 1);
    first.begin_stop(SIGTERM);
    // The idle worker has left, and the busy one has had as long to stop accepting.
    first.await_log("in 1 worker");
    let during_the_drain = ask();
    site.write("go", "");
    assert_eq!(gated.reply().unwrap().text(), "passed");
    assert_eq!(first.exit_code(), 0);
    let in_between = ask();

    site.deploy("build=second");
    let _second = start();
    for mut connection in during_the_drain.into_iter().chain(in_between) {
        assert_eq!(connection.reply().unwrap().text(), "second");
    }
}

#[test]
#[cfg(feature = "full")]
fn a_certificate_serves_the_passed_sockets_that_plain_bind_does_not_name() {
    let site = fixture("");
    site.certify();
    let [web, health] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = [&web, &health].map(|socket| socket.local_addr().unwrap());
    let script = "exec 3<&0 4<&1 </dev/null >&2; export LISTEN_PID=$$ LISTEN_FDS=2 LISTEN_FDNAMES=web:health";
    let mut command = app_after(
        &site,
        script,
        "--tls-cert cert.pem --tls-key key.pem --plain-bind systemd:health",
    );
    command.env_remove("TINE_BIND").stdin(OwnedFd::from(web)).stdout(OwnedFd::from(health));
    let server = site.spawn(&mut command).ready();
    server.reload();
    assert_eq!(server.status()["listeners"], serde_json::json!(addresses));
    let plain = addresses.map(|address| Connection::open(address).unwrap().ask("/").reply());
    assert_eq!(plain.map(|reply| reply.is_ok_and(|reply| reply.status == 200)), [false, true]);
}

#[test]
#[ignore = "needs systemd-socket-activate"]
fn named_sockets_are_picked_by_name_and_an_unused_one_waits_for_a_reload() {
    let site = fixture("");
    let names = ["web", "api", "spare"];
    let mut command = site.command("systemd-socket-activate");
    command.args(names.map(|name| format!("--listen={}", site.path(name).display())));
    command.arg(format!("--fdname={}", names.join(":")));
    // It passes on only the variables that it is told to.
    for (name, value) in site.app("").get_envs().filter(|(name, _)| *name != "TINE_BIND") {
        command.arg(format!("--setenv={}={}", name.display(), value.unwrap().display()));
    }
    site.write("app.toml", "bind = ['systemd:web', 'systemd:api']");
    let server = site.spawn(command.arg(site.path("app")).args(["--config", "app.toml"]));
    let connect = |name| Connection::open_unix(&site.path(name));
    let generation = |name| connect(name).unwrap().get("/whoami").json()["generation"].clone();

    wait_until("the last socket", || connect("spare").is_ok());
    let mut waiting = connect("spare").unwrap();
    waiting.ask("/whoami");
    assert_eq!(["web", "api"].map(generation), [1, 1]);

    site.write("app.toml", "bind = ['systemd:web', 'systemd:spare']");
    server.reload();
    assert_eq!(waiting.reply().unwrap().json()["generation"], 2);

    site.write("app.toml", "bind = 'systemd:wbe'");
    assert_contains(&server.try_reload().unwrap_err(), r#"only ["web", "api", "spare"]"#);

    // The socket that was given up still listens.
    site.write("app.toml", "");
    server.reload();
    server.await_workers(2, &[]);
    assert_eq!(names.map(generation), [4, 4, 4]);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_has_nothing_to_say_against_the_units() {
    let site = fixture("");
    let units = ["app.service", "app.socket"];
    for unit in units {
        // It checks that the binary exists.
        let text = fs::read_to_string(Path::new(DEPLOY).join(unit)).unwrap();
        site.write(unit, text.replace("/srv/app/current", site.path("").to_str().unwrap()));
    }
    let mut command = site.command("systemd-analyze");
    command.args(["verify", "--recursive-errors=no"]).args(units.map(|unit| site.path(unit)));
    let output = site.run(&mut command);
    assert_eq!((output.code, output.text.as_str()), (0, ""));
}
