//! Behind a real HAProxy that never retries: what `--drain-delay` is for.

use std::fs::File;
use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Load, Server, Site, wait_until};

use crate::DEMO;

/// Each instance listens on a unix socket, so that it can come back at the same address.
const SOCKET: &str = "http.sock";

struct Haproxy {
    child: Child,
    address: SocketAddr,
    site: Arc<Site>,
}

impl Haproxy {
    fn start(instances: &[Server; 2]) -> Self {
        let site = Site::new("/dev/null");
        let admin = site.path("admin.sock");
        let [first, second] = instances.each_ref().map(|instance| instance.site.path(SOCKET));
        let (admin, first, second) = (admin.display(), first.display(), second.display());
        let settings = format!(
            "global
                nbthread 1
                maxconn 100
                stats socket {admin} level admin
            listen app
                mode http
                bind fd@0
                balance roundrobin
                retries 0
                timeout connect 30s
                timeout client 30s
                timeout server 30s
                timeout check 30s
                option httpchk GET /healthz
                default-server check inter 100ms fall 2 rise 2
                server 0 unix@{first}
                server 1 unix@{second}\n"
        );
        site.write("haproxy.cfg", settings);

        // HAProxy cannot bind port 0, so it inherits a socket that has.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        // An ordinary user's PATH lacks Debian's place for it.
        let debian = Some("/usr/sbin/haproxy").filter(|path| Path::new(path).exists());
        let mut child = (site.command(debian.unwrap_or("haproxy")))
            .args(["-db", "-f", "haproxy.cfg"])
            .stdin(OwnedFd::from(listener))
            .stderr(File::create(site.path("log")).unwrap())
            .spawn()
            .expect("cannot run haproxy (install the package haproxy)");
        wait_until("HAProxy to start", || {
            assert!(child.try_wait().unwrap().is_none(), "{}", site.read("log"));
            Connection::open_unix(&site.path("admin.sock")).is_ok()
        });
        Self { child, address, site }
    }

    fn ask(&self, command: &str) -> String {
        let mut admin = Connection::open_unix(&self.site.path("admin.sock")).unwrap();
        let mut answer = String::new();
        admin.send(format!("{command}\n")).0.read_to_string(&mut answer).unwrap();
        answer.trim().to_owned()
    }

    fn tell(&self, command: &str) {
        assert_eq!(self.ask(command), "");
    }

    /// One column of an instance's statistics.
    fn stat(&self, instance: usize, column: &str) -> String {
        let table = self.ask("show stat");
        let position = table.split(',').position(|name| name == column).unwrap();
        let row = table.lines().find(|row| row.starts_with(&format!("app,{instance},"))).unwrap();
        row.split(',').nth(position).unwrap().to_owned()
    }

    /// Waits until an instance is in use: up, and answering more requests.
    fn await_use(&self, instance: usize) {
        wait_until("an instance to be up", || self.stat(instance, "status") == "UP");
        let before = self.stat(instance, "hrsp_2xx");
        wait_until("an instance to be used", || self.stat(instance, "hrsp_2xx") != before);
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Stops and restarts each of two instances twice under load, and returns the requests that failed.
fn restart_in_turn(delay_seconds: u32) -> Vec<String> {
    let flags = format!("--bind unix:{SOCKET} --drain-delay {delay_seconds}s");
    let mut instances = [(); 2].map(|()| Site::new(DEMO).start(&flags));
    let haproxy = Haproxy::start(&instances);
    let load = Load::start(haproxy.address, 4, 4);

    for number in [0, 1, 0, 1] {
        let instance = &mut instances[number];
        haproxy.await_use(number);

        // A balancer learns of a stop only at its next check. Holding the checks back makes sure
        // that requests fall into that gap, however the processes are scheduled.
        haproxy.tell(&format!("disable health app/{number}"));
        instance.begin_stop(SIGTERM);
        if delay_seconds == 0 {
            instance.await_master();
        }
        load.await_progress();
        haproxy.tell(&format!("enable health app/{number}"));

        wait_until("an instance to be down", || haproxy.stat(number, "status") == "DOWN");
        if delay_seconds > 0 {
            assert_eq!(haproxy.stat(number, "check_code"), "503", "the lame duck went unseen");
        }
        assert_eq!(instance.exit_code(), 0);
        *instance = instance.site.start(&flags);
        haproxy.await_use(number);
    }
    let failures = load.finish().failures;
    let answered = [0, 1].map(|number| haproxy.stat(number, "hrsp_2xx"));
    println!("the instances answered {answered:?} requests, and {} failed", failures.len());
    failures
}

#[test]
#[ignore = "needs haproxy"]
fn with_a_drain_delay_a_rolling_restart_fails_no_request() {
    assert_eq!(restart_in_turn(3), [""; 0]);
}

#[test]
#[ignore = "needs haproxy"]
fn without_a_drain_delay_a_rolling_restart_fails_requests() {
    let failures = restart_in_turn(0);
    let unavailable = failures.iter().filter(|failure| failure.ends_with("status 503")).count();
    assert!(unavailable >= 4, "each of the four stops should have cost a request: {failures:?}");
}
