//! Speaking to systemd: sd_notify(3), its watchdog, and sd_listen_fds(3).

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use socket2::{Socket, Type};
use tine_shared::journal::OneLine;
use tine_shared::{Moment, note, sys};

/// The variables that are meant for the master alone.
pub const VARIABLES: [&str; 7] = [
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

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok()
}

fn activated_count() -> u64 {
    number("LISTEN_FDS")
        .filter(|_| number("LISTEN_PID") == Some(std::process::id().into()))
        .unwrap_or(0)
}

/// Whether systemd passed sockets to this process.
pub fn is_socket_activated() -> bool {
    activated_count() > 0
}

/// A listener that systemd passed in.
#[derive(Debug)]
pub struct ActivatedSocket {
    pub name: String,
    socket: Socket,
}

impl ActivatedSocket {
    pub fn take_all() -> io::Result<Vec<Self>> {
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let names = names.split_terminator(':').chain(std::iter::repeat("unknown"));
        let adopt = |(raw, name): (i32, &str)| {
            Ok(Self { name: name.to_owned(), socket: sys::adopt_inherited(raw)?.into() })
        };
        (FIRST_DESCRIPTOR..).zip(names).take(activated_count() as usize).map(adopt).collect()
    }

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
#[derive(Debug)]
pub struct Notifier {
    target: Option<(UnixDatagram, SocketAddr)>,
    /// The time between two pings, and when the next is due.
    watchdog: Option<(Duration, Moment)>,
}

impl Notifier {
    pub fn from_environment(now: Moment) -> io::Result<Self> {
        let Some(path) = env::var("NOTIFY_SOCKET").ok().filter(|path| !path.is_empty()) else {
            return Ok(Self { target: None, watchdog: None });
        };
        let address = match path.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(path)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let is_for_us =
            number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let period = number("WATCHDOG_USEC").filter(|&micros| is_for_us && micros > 0);
        let watchdog = period.map(|micros| (Duration::from_micros(micros / 2), now));
        Ok(Self { target: Some((socket, address)), watchdog })
    }

    fn send(&self, message: &str) {
        if let Some((socket, address)) = &self.target
            && let Err(error) = socket.send_to_addr(message.as_bytes(), address)
        {
            note!(Warn, "cannot notify systemd: {error}");
        }
    }

    /// Sends `assignments`, each ending in a line break, and a status line.
    pub fn notify(&self, assignments: &str, status: &str) {
        let status = OneLine(status).to_string();
        self.send(&format!(
            "{assignments}STATUS={}\n",
            &status[..status.floor_char_boundary(STATUS_LIMIT)]
        ));
    }

    /// Pings the watchdog if that is due, and says when it is due next.
    pub fn advance(&mut self, now: Moment) -> Option<Moment> {
        let (interval, due) = self.watchdog?;
        if due <= now {
            self.send("WATCHDOG=1\n");
            self.watchdog = Some((interval, now + interval));
        }
        self.watchdog.map(|(_, due)| due)
    }
}
