//! `systemctl restart`, against a mock of systemd's descriptor store.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tine_tests::Signal::SIGKILL;
use tine_tests::{Load, Server, Site, assert_contains, raise_descriptor_limit, wait_until};

use super::Memory;
use crate::deploys::{count_on, open_sockets};
use crate::fixture;

type Stored = Mutex<Vec<(String, OwnedFd)>>;

/// Keeps what it is sent until it is told to remove that, and passes a copy to each start.
struct Systemd {
    site: Arc<Site>,
    stored: Arc<Stored>,
    barriers: mpsc::Receiver<()>,
}

impl Systemd {
    fn new(site: &Arc<Site>) -> Self {
        let socket = UnixDatagram::bind(site.path("notify")).unwrap();
        let (stored, (passed, barriers)) = (Arc::<Stored>::default(), mpsc::channel());
        let kept = Arc::clone(&stored);
        thread::spawn(move || while !receive(&socket, &kept) || passed.send(()).is_ok() {});
        Self { site: Arc::clone(site), stored, barriers }
    }

    /// Returns once all that was sent before has been acted on.
    fn names(&self) -> Vec<String> {
        UnixDatagram::unbound().unwrap().send_to(b"BARRIER=1", self.site.path("notify")).unwrap();
        self.barriers.recv().unwrap();
        self.stored.lock().unwrap().iter().map(|(name, _)| name.clone()).collect()
    }

    fn spawn(&self) -> Server {
        let names = self.names();
        let script = "exec 3<&0 </dev/null; export LISTEN_PID=$$; exec ./app";
        let mut command = self.site.wrapped(&["sh", "-c", script], "");
        command.env("NOTIFY_SOCKET", self.site.path("notify")).env("FDSTORE", "8");
        command.env("LISTEN_FDS", names.len().to_string()).env("LISTEN_FDNAMES", names.join(":"));
        if let [(_, descriptor)] = &self.stored.lock().unwrap()[..] {
            command.stdin(descriptor.try_clone().unwrap());
        }
        self.site.spawn(&mut command)
    }

    fn restart(&self, mut server: Server) -> Server {
        send_restart_signal(&server);
        assert_eq!(server.exit_code(), 0);
        self.spawn()
    }
}

/// Acts on one notification, and returns whether it was a barrier.
fn receive(socket: &UnixDatagram, stored: &Stored) -> bool {
    let (mut bytes, mut space) = ([0; 4096], [MaybeUninit::uninit(); 256]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut bytes)];
    let length = recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC).unwrap().bytes;
    let lines: Vec<_> = str::from_utf8(&bytes[..length]).unwrap().lines().collect();
    let name = lines.iter().find_map(|line| line.strip_prefix("FDNAME=")).unwrap_or("stored");
    let mut stored = stored.lock().unwrap();
    stored.retain(|(own, _)| own != name || !lines.contains(&"FDSTOREREMOVE=1"));
    for message in control.drain() {
        // systemd would poll it, see that it has no peer, and drop it.
        if let RecvAncillaryMessage::ScmRights(descriptors) = message
            && ["FDSTORE=1", "FDPOLL=0"].iter().all(|line| lines.contains(line))
        {
            stored.extend(descriptors.map(|descriptor| (name.to_owned(), descriptor)));
        }
    }
    lines == ["BARRIER=1"]
}

fn send_restart_signal(server: &Server) {
    let script = format!("kill -35 {}", server.master.0);
    assert_eq!(server.site.run(server.site.command("sh").args(["-c", &script])).code, 0);
}

#[test]
fn ten_restarts_under_load_close_none_of_two_thousand_websockets() {
    raise_descriptor_limit(11_000);
    let site = fixture("");
    let systemd = Systemd::new(&site);
    let mut server = systemd.spawn().ready();
    let (load, mut sockets) = (Load::start(server.target, 4, 2), open_sockets(&server, 2000));
    let mut memory = Memory::of(&server);
    for round in 1..=10 {
        server = systemd.restart(server).ready();
        count_on(&mut sockets, round);
        memory.check(&server);
    }
    load.assert_unharmed();
    drop((sockets, memory));
    assert_eq!((server.stop(), systemd.names().len()), (0, 0));
}

#[test]
fn a_start_that_fails_leaves_the_connections_for_the_next() {
    let site = fixture("");
    let systemd = Systemd::new(&site);
    let server = systemd.spawn().ready();
    let mut sockets = open_sockets(&server, 3);
    site.deploy("set-up-fails");
    assert_eq!(systemd.restart(server).exit_code(), 1);
    site.deploy("");
    let _server = systemd.spawn().ready();
    count_on(&mut sockets, 1);
}

#[test]
fn after_a_crash_nothing_is_taken_up_twice_even_if_systemd_has_kept_its_copy() {
    let site = fixture("");
    let systemd = Systemd::new(&site);
    let mut first = systemd.spawn().ready();
    let (_sockets, _) = (open_sockets(&first, 3), Memory::of(&first).check(&first));
    send_restart_signal(&first);
    first.exit_code();
    let name = systemd.names().remove(0);
    let copy = systemd.stored.lock().unwrap()[0].1.try_clone().unwrap();
    let _second = systemd.spawn().ready();
    wait_until("all to be killed", || {
        site.processes().iter().inspect(|process| process.signal(SIGKILL)).count() == 0
    });

    assert_eq!(systemd.names().len(), 0);
    systemd.stored.lock().unwrap().push((name, copy));
    let third = systemd.spawn().ready();
    third.await_total("connections", 0);
    Memory::of(&third).check(&third);
}

#[test]
fn a_descriptor_that_this_build_does_not_know_is_let_go_with_a_warning() {
    let site = fixture("");
    let systemd = Systemd::new(&site);
    let stranger = File::create(site.path("stranger")).unwrap();
    systemd.stored.lock().unwrap().push(("from-the-future".into(), stranger.into()));
    assert_contains(&systemd.spawn().ready().log(), "letting go of systemd's descriptor");
    assert_eq!(systemd.names().len(), 0);
}

#[test]
fn without_a_descriptor_store_the_signal_is_a_stop() {
    let mut server = fixture("").start("");
    let mut sockets = open_sockets(&server, 1);
    send_restart_signal(&server);
    assert_eq!(sockets.remove(0).close_code(), 1001);
    assert_eq!(server.exit_code(), 0);
}
