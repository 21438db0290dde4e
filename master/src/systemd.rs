//! Speaking to systemd: sd_notify(3), its watchdog, sd_listen_fds(3), and the descriptor store.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};
use socket2::{Socket, Type};
use tine_shared::journal::OneLine;
use tine_shared::restart::STORED_NAME;
use tine_shared::{Moment, note, sys};

use crate::inherited::Kept;

/// The variables that are meant for the master alone.
pub const VARIABLES: [&str; 8] = [
    "FDSTORE",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    "LISTEN_FDS",
    "LISTEN_PID",
    "LISTEN_PIDFDID",
    "LISTEN_FDNAMES",
];
const FIRST_DESCRIPTOR: i32 = 3;
/// Keeps a notification well under the 4096 bytes that systemd reads.
const STATUS_LIMIT: usize = 1000;
/// Notifications that wait while systemd's socket is full. One more pushes out the oldest.
const UNSENT_LIMIT: usize = 16;
const RETRY: Duration = Duration::from_millis(10);
/// How long systemd has to take what a restart carries.
const STORING_PATIENCE: Duration = Duration::from_secs(5);

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok()
}

fn activated_count() -> u64 {
    number("LISTEN_FDS")
        .filter(|_| number("LISTEN_PID") == Some(std::process::id().into()))
        .unwrap_or(0)
}

/// The name of each socket that systemd has passed to this process, in the order of their numbers.
pub fn systemd_sockets() -> Vec<String> {
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names.split_terminator(':').chain(std::iter::repeat("unknown"));
    // No process has more descriptors, and one that is missing fails the start.
    names.take(activated_count().min(1 << 20) as usize).map(str::to_owned).collect()
}

/// Whether systemd keeps descriptors for the service.
pub fn has_descriptor_store() -> bool {
    number("FDSTORE") > Some(0) && env::var("NOTIFY_SOCKET").is_ok_and(|path| !path.is_empty())
}

/// The descriptors that systemd has passed to this process: its sockets, and those from its store.
pub fn take_passed() -> io::Result<(Vec<ActivatedSocket>, Vec<ActivatedSocket>)> {
    let take =
        |(raw, name)| Ok(ActivatedSocket { name, socket: Kept(sys::adopt_inherited(raw)?.into()) });
    let all: io::Result<Vec<_>> = (FIRST_DESCRIPTOR..).zip(systemd_sockets()).map(take).collect();
    Ok(all?.into_iter().partition(|ActivatedSocket { name, socket }| {
        // Without a store, any other is a socket unit's mistake, which fails the start.
        name != STORED_NAME && (!has_descriptor_store() || socket.is_listener().unwrap_or(false))
    }))
}

/// What systemd has passed in: a listener, or a descriptor from its store.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActivatedSocket {
    pub name: String,
    pub socket: Kept<Socket>,
}

impl ActivatedSocket {
    /// A copy that workers can accept from.
    pub fn share(&self) -> io::Result<Socket> {
        if self.socket.r#type()? != Type::STREAM || !self.socket.is_listener()? {
            return Err(io::Error::other(
                "it is not a listening stream socket (use ListenStream= and Accept=no)",
            ));
        }
        self.socket.set_nonblocking(true)?;
        self.socket.try_clone()
    }
}

/// Sends notifications, if systemd asked for them.
#[derive(Debug, Default)]
pub struct Notifier {
    unsent: VecDeque<String>,
    target: Option<(UnixDatagram, SocketAddr)>,
    /// The time between two pings, and when the next is due.
    watchdog: Option<(Duration, Moment)>,
}

impl Notifier {
    pub fn from_environment(now: Moment) -> io::Result<Self> {
        let Some(path) = env::var("NOTIFY_SOCKET").ok().filter(|path| !path.is_empty()) else {
            return Ok(Self::default());
        };
        let address = match path.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(path),
        };
        let address =
            address.map_err(|error| io::Error::other(format!("NOTIFY_SOCKET: {error}")))?;
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let is_for_us =
            number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let period = number("WATCHDOG_USEC").filter(|&micros| is_for_us && micros > 0);
        let watchdog = period.map(|micros| (Duration::from_micros(micros / 2), now));
        Ok(Self { unsent: VecDeque::new(), target: Some((socket, address)), watchdog })
    }

    /// Sends `assignments`, each ending in a line break, and a status line.
    pub fn notify(&mut self, assignments: &str, status: &str) {
        let status = OneLine(status).to_string();
        self.send(format!(
            "{assignments}STATUS={}\n",
            &status[..status.floor_char_boundary(STATUS_LIMIT)]
        ));
    }

    /// Sends assignments without a status line.
    pub fn send(&mut self, message: String) {
        if self.target.is_some() {
            // A bare status is outdated by the next message, and any other by one of its own kind.
            let kind = message.split('=').next().unwrap_or_default();
            let is_outdated =
                |last: &mut String| last.starts_with("STATUS=") || last.starts_with(kind);
            while self.unsent.pop_back_if(is_outdated).is_some() {}
            if self.unsent.len() == UNSENT_LIMIT {
                self.unsent.pop_front();
            }
            self.unsent.push_back(message);
            self.flush();
        }
    }

    /// Has systemd let go of a descriptor in its store.
    pub fn remove_stored(&self, name: &str) -> io::Result<()> {
        self.send_now(&format!("FDSTOREREMOVE=1\nFDNAME={name}\n"), &[])
    }

    /// Leaves what a restart carries with systemd. It would drop a socket without a peer, if it polled that.
    pub fn store(&self, socket: &OwnedFd) -> io::Result<()> {
        self.send_now(
            &format!("FDSTORE=1\nFDNAME={STORED_NAME}\nFDPOLL=0\n"),
            &[socket.as_raw_fd()],
        )
    }

    /// It waits, so it is only for a master that has no worker.
    fn send_now(&self, message: &str, descriptors: &[i32]) -> io::Result<()> {
        let (_, address) = self.target.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let socket = UnixDatagram::unbound()?;
        socket.connect_addr(address)?;
        socket.set_write_timeout(Some(STORING_PATIENCE))?;
        let (parts, rights) =
            ([IoSlice::new(message.as_bytes())], [ControlMessage::ScmRights(descriptors)]);
        sendmsg::<()>(socket.as_raw_fd(), &parts, &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    fn flush(&mut self) {
        while let (Some((socket, address)), Some(message)) = (&self.target, self.unsent.front()) {
            match socket.send_to_addr(message.as_bytes(), address) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => note!(Warn, "cannot notify systemd: {error}"),
            }
            self.unsent.pop_front();
        }
    }

    /// Sends what is due, and says when to be called again.
    pub fn advance(&mut self, now: Moment) -> Option<Moment> {
        self.flush();
        if !self.unsent.is_empty() {
            return Some(now + RETRY);
        }
        let (interval, due) = self.watchdog?;
        if due > now {
            return Some(due);
        }
        self.send("WATCHDOG=1\n".to_owned());
        self.watchdog = Some((interval, now + interval));
        Some(now + if self.unsent.is_empty() { interval } else { RETRY })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_a_bare_status_arrives_though_the_socket_was_full() {
        let address =
            SocketAddr::from_abstract_name(format!("tine-notify-{}", std::process::id())).unwrap();
        let (systemd, socket) =
            (UnixDatagram::bind_addr(&address).unwrap(), UnixDatagram::unbound().unwrap());
        [&systemd, &socket].iter().for_each(|end| end.set_nonblocking(true).unwrap());
        let mut notifier = Notifier { target: Some((socket, address)), ..Notifier::default() };
        (0..5000).for_each(|_| notifier.notify("", "starting"));
        notifier.notify("READY=1\n", "serving");
        notifier.send("WATCHDOG=1\n".to_owned());
        notifier.notify("EXTEND_TIMEOUT_USEC=1\n", "slow");
        notifier.notify("", "later");
        assert!(notifier.advance(Moment::default()).is_some(), "the socket is not full");

        let (mut received, mut buffer) = (Vec::new(), [0; 100]);
        while let Ok(length) = systemd.recv(&mut buffer) {
            received.extend_from_slice(&buffer[..length]);
            notifier.advance(Moment::default());
        }
        let last =
            "READY=1|STATUS=serving|WATCHDOG=1|EXTEND_TIMEOUT_USEC=1|STATUS=slow|STATUS=later|";
        assert!(received.ends_with(last.replace('|', "\n").as_bytes()));
    }
}
