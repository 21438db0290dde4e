//! The master as PID 1 of a namespace, as in a container.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use nix::libc::{SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGRTMAX, SIGRTMIN, SIGTERM};
use nix::unistd::Uid;
use tine_tests::{Connection, Process, Server, Signal, WebSocket, assert_contains, wait_until};

use crate::fixture;

/// The pids in the status are the namespace's, so `Server::workers` names strangers here.
fn start_as_pid_1(variables: &[(&str, &str)]) -> Server {
    let site = fixture("");
    let mut words = vec!["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"];
    if !Uid::effective().is_root() {
        words.push("--map-root-user");
    }
    words.push("./app");
    let mut command = site.wrapped(&words, "--bind 127.0.0.1:0");
    let mut server = site.spawn(command.envs(variables.iter().copied())).ready();
    assert_eq!(server.status()["pid"], 1);
    // unshare passes on the exit status, but no signal.
    server.master = children(server.master)[0];
    server
}

/// Zombies too.
fn children(parent: Process) -> Vec<Process> {
    let line = format!("\nPPid:\t{}\n", parent.0);
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.map(Process).filter(|process| process.read("status").contains(&line)).collect()
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn orphans_of_any_exit_status_are_reaped_and_none_is_taken_for_a_worker() {
    let mut server = start_as_pid_1(&[]);
    let (family, workers) = (children(server.master), server.per_worker("pid"));

    let signals =
        [SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM].into_iter().chain(SIGRTMIN()..=SIGRTMAX());
    let ends: Vec<_> = (0..=255)
        .map(|status| format!("exit {status}"))
        .chain(signals.map(|signal| format!("kill -{signal} $$; echo {signal} >> survivors")))
        .collect();
    // They all wait for this lock, so they end in one burst and their SIGCHLDs merge.
    let gate = File::create(server.site.path("gate")).unwrap();
    gate.lock().unwrap();
    let orphan = |end| format!("setsid --fork sh -c 'flock --shared gate true; {end}'\n");
    server.site.write("orphans", ends.iter().map(orphan).collect::<String>());
    server.get("/shell?script=sh+orphans+>/dev/null+2>%261");
    assert_eq!(children(server.master).len(), family.len() + ends.len());

    gate.unlock().unwrap();
    wait_until("the orphans to be reaped", || children(server.master) == family);
    assert_eq!(server.site.read("survivors"), "");
    assert_eq!(server.per_worker("pid"), workers);
    server.reload();
    assert_eq!(server.stop(), 0);
    let log = server.log();
    assert!(!log.contains(" WARN ") && !log.contains(" ERROR "), "{log}");
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn under_kubernetes_term_brings_five_seconds_of_lame_duck_and_then_the_drain() {
    let mut server = start_as_pid_1(&[("KUBERNETES_SERVICE_HOST", "127.0.0.1")]);
    let probe = |path| server.get(path).status;
    assert_eq!(["/healthz", "/livez"].map(probe), [200, 200]);
    let (mut slow, mut socket) = (server.connect(), WebSocket::open(server.address, "/ws"));
    slow.ask("/gated");
    server.await_total("active_requests", 1);

    let signalled = Instant::now();
    server.begin_stop(Signal::SIGTERM);
    assert_contains(&server.log(), "lame duck for 5s");
    assert_eq!(socket.send("still here").counted().2, "still here");
    wait_until("the port to refuse", || {
        [("/healthz", 503), ("/livez", 200), ("/pooled", 200)].into_iter().any(|(path, status)| {
            match Connection::open(server.address) {
                Ok(mut connection) => assert_eq!(connection.get(path).status, status, "{path}"),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => return true,
                Err(error) => panic!("{path}: {error}"),
            }
            false
        })
    });
    assert!(signalled.elapsed() >= Duration::from_secs(5));

    assert_eq!(socket.close_code(), 1001);
    server.site.write("go", "");
    assert_eq!(slow.reply().unwrap().text(), "passed");
    drop((slow, socket));
    assert_eq!(server.exit_code(), 0);
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn an_upgrade_keeps_pid_1_and_a_signal_that_comes_meanwhile() {
    let mut server = start_as_pid_1(&[("TINE_PIDFILE", "master.pid")]);
    server.site.deploy("slow-upgrade");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(server.ctl("upgrade").code, 0));
        wait_until("the exec", || server.site.read("events").contains("upgrading"));
        server.master.signal(Signal::SIGHUP);
        server.site.write("go", "");
    });
    server.await_log("reload complete");
    assert_eq!(server.status()["pid"], 1);
    assert_eq!(server.stop(), 0);
}
