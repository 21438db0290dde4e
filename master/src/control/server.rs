//! The master's side of the control socket. It never waits for a client.

mod passing_on;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use mio::net::{UnixListener, UnixStream};
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::{Gid, Uid};
use serde::{Deserialize, Serialize};
use tine_shared::lines::{self, LineReader};
use tine_shared::{Moment, packet, sys};

use super::{Reply, Request, RequestStatus, Serving, Status};
use crate::inherited::Kept;
use crate::owned_file::OwnedFile;
use crate::shell::Source;
use crate::sockets::{Access, bind_unix};
use crate::supervisor::ReloadKind;

/// One more pushes out the oldest that is not waiting for an outcome, or else is refused.
const CLIENT_LIMIT: usize = 128;
const REQUEST_LIMIT: usize = 4096;
/// Progress is skipped while this much is unsent. The outcome never is.
const UNSENT_LIMIT: usize = 64 << 10;
/// How long a client has to send its request, and to read its outcome.
const PATIENCE: Duration = Duration::from_secs(5);

/// The outcome that a client waits for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    /// That of a reload that has yet to begin. One under way may have read the disk too early.
    NextReload(ReloadKind),
    Reload,
    Rollback,
    /// That of an upgrade or a restart, of which there is one at a time.
    Upgrade,
    Scale,
    Stop,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Asking {
        until: Moment,
    },
    Waiting(Awaited),
    /// These two wait only until the hashes that they name are known.
    OwedStatus,
    OwedOutcome {
        succeeded: bool,
        text: String,
    },
    Answered {
        until: Moment,
    },
}

#[derive(Debug, Serialize, Deserialize)]
struct Client {
    reader: LineReader<Kept<UnixStream>>,
    unsent: Vec<u8>,
    state: State,
}

impl Client {
    fn new(stream: Kept<UnixStream>, state: State) -> Self {
        Self { reader: LineReader::new(stream, REQUEST_LIMIT), unsent: Vec::new(), state }
    }

    fn watch(&self, id: usize, registry: &Registry) -> io::Result<()> {
        let (socket, both) =
            (self.reader.stream().as_raw_fd(), Interest::READABLE | Interest::WRITABLE);
        registry.register(&mut SourceFd(&socket), Source::ControlClient(id).into(), both)
    }
    fn send(&mut self, reply: &Reply) {
        self.unsent.extend(lines::encode(reply));
        self.flush();
    }

    fn answer(&mut self, reply: &Reply) {
        self.state = State::Answered { until: Moment::now() + PATIENCE };
        self.send(reply);
    }

    fn conclude(&mut self, succeeded: bool, text: &str) {
        self.state = State::OwedOutcome { succeeded, text: text.to_owned() };
    }

    fn flush(&mut self) {
        while !self.unsent.is_empty() {
            match (&self.reader.stream().0).write(&self.unsent) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => {
                    (self.unsent, self.state) =
                        (Vec::new(), State::Answered { until: Moment::default() })
                }
            }
        }
    }

    fn deadline(&self) -> Option<Moment> {
        match self.state {
            State::Answered { .. } if self.unsent.is_empty() => Some(Moment::default()),
            State::Asking { until } | State::Answered { until } => Some(until),
            State::Waiting(_) | State::OwedStatus | State::OwedOutcome { .. } => None,
        }
    }
}

/// The default has no socket, and so no clients.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ControlServer {
    listener: Option<(Kept<UnixListener>, OwnedFile)>,
    clients: BTreeMap<usize, Client>,
    accepted: usize,
    /// That of `control-group`.
    #[serde(skip)]
    group: Option<Gid>,
}

impl ControlServer {
    /// Listens at `path`, unless the last master has left its socket.
    pub fn open(&mut self, path: Option<&Path>) -> io::Result<()> {
        if self.listener.is_none() {
            self.listener = path.map(listen).transpose()?;
        }
        Ok(())
    }

    /// Has the loop woken for what it has. The time of an exec counts against no client.
    pub fn watch(&mut self, registry: &Registry) -> io::Result<()> {
        for (&id, client) in &mut self.clients {
            if let State::Asking { until } | State::Answered { until } = &mut client.state {
                *until = Moment::now() + PATIENCE;
            }
            client.watch(id, registry)?;
        }
        self.listener.iter().try_for_each(|(own, _)| Source::ControlListener.watch(registry, own))
    }

    /// Lets in the members of this group too, or no longer any.
    pub fn set_group(&mut self, group: Option<Gid>) -> io::Result<()> {
        self.group = group;
        self.listener.iter().try_for_each(|(_, file)| Access::for_control(group).grant(file))
    }

    fn is_welcome(&self, stream: &UnixStream) -> bool {
        let Ok(peer) = getsockopt(stream, PeerCredentials) else { return false };
        let is_member = |group: Gid| {
            let others = sys::peer_groups(stream.as_fd()).unwrap_or_default();
            peer.gid() == group.as_raw() || others.contains(&group.as_raw())
        };
        [0, Uid::effective().as_raw()].contains(&peer.uid()) || self.group.is_some_and(is_member)
    }

    /// Listens anew if the socket's file has been deleted.
    pub fn restore(&mut self, registry: &Registry) -> io::Result<()> {
        if let Some(path) = self.listener.as_ref().and_then(|(_, file)| file.lost_path()) {
            let (socket, _) = self.listener.insert(listen(path)?);
            Source::ControlListener.watch(registry, &*socket)?;
            self.set_group(self.group)?;
        }
        Ok(())
    }

    /// Accepts one client, so that each has its turn before the next can push it out.
    pub fn accept(&mut self, registry: &Registry) {
        let Some((listener, _)) = &self.listener else { return };
        let Ok((stream, _)) = listener.accept() else { return };
        Source::ControlListener.watch_again(registry, listener);
        self.accepted += 1;
        let is_welcome = self.is_welcome(&stream);
        let mut client =
            Client::new(Kept(stream), State::Asking { until: Moment::now() + PATIENCE });
        if client.watch(self.accepted, registry).is_err() {
            return;
        }

        if self.clients.len() >= CLIENT_LIMIT {
            self.clients.extract_if(.., |_, client| client.deadline().is_some()).next();
        }
        if !is_welcome {
            client.answer(&failure(
                "permission denied: only the master's user, root and its control-group may control it",
            ));
        } else if self.clients.len() >= CLIENT_LIMIT {
            client.answer(&failure("too many commands are waiting for an outcome"));
        } else {
            self.clients.insert(self.accepted, client);
        }
    }

    /// Reads and writes what it can for a client, and returns its request once that is whole.
    pub fn serve(&mut self, id: usize) -> Option<Request> {
        let client = self.clients.get_mut(&id)?;
        client.flush();
        let State::Asking { .. } = client.state else { return None };
        match client.reader.message() {
            Ok(Some(request)) => return Some(request),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => client.answer(&failure(&format!("not a request: {error}"))),
            Ok(None) => drop(self.clients.remove(&id)),
        }
        None
    }

    pub fn owe_status(&mut self, id: usize) {
        self.clients.entry(id).and_modify(|client| client.state = State::OwedStatus);
    }

    pub fn owes_answers(&self) -> bool {
        self.clients
            .values()
            .any(|client| matches!(client.state, State::OwedStatus | State::OwedOutcome { .. }))
    }

    /// Sends the answers that are owed. The outcomes name what is `serving` by now.
    pub fn deliver(&mut self, status: Option<Status>, serving: Option<Serving>) {
        let status = status.map(|status| Reply::Status { status: Box::new(status) });
        for client in self.clients.values_mut() {
            match (&client.state, &status) {
                (State::OwedStatus, Some(status)) => client.answer(status),
                (State::OwedOutcome { succeeded, text }, _) => {
                    let text =
                        serving.as_ref().map_or(text.clone(), |own| format!("{text}; {own}"));
                    let serving = serving.clone().map(Box::new);
                    client.answer(&Reply::Done { succeeded: *succeeded, text, serving });
                }
                _ => {}
            }
        }
    }

    pub fn send_requests(&mut self, id: usize, requests: Vec<RequestStatus>) {
        self.clients.entry(id).and_modify(|client| client.answer(&Reply::Requests { requests }));
    }

    pub fn send_binary(&mut self, id: usize, binary: BorrowedFd<'_>) {
        if let Some(client) = self.clients.remove(&id) {
            // The socket's buffer is empty. A client that gets nothing says so.
            let _ = packet::send(&socket2::SockRef::from(client.reader.stream()), &[], &[binary]);
        }
    }

    pub fn tell_of_other_protocol(&mut self) {
        self.waiting_for(Awaited::Reload).for_each(|client| client.send(&Reply::NeedsRestart));
    }

    pub fn refuse(&mut self, id: usize, cause: &str) {
        self.clients.entry(id).and_modify(|client| client.conclude(false, cause));
    }

    pub fn wait(&mut self, id: usize, awaited: Awaited) {
        self.clients.entry(id).and_modify(|client| {
            client.state = State::Waiting(awaited);
            client.send(&Reply::Accepted);
        });
    }

    fn waiting_for(&mut self, awaited: Awaited) -> impl Iterator<Item = &mut Client> {
        self.clients.values_mut().filter(move |client| client.state == State::Waiting(awaited))
    }

    pub fn begin_reload(&mut self, kind: ReloadKind) {
        self.waiting_for(Awaited::NextReload(kind))
            .for_each(|client| client.state = State::Waiting(Awaited::Reload));
    }

    /// Refuses the clients whose reloads have not begun.
    pub fn refuse_next_reloads(&mut self, cause: &str) {
        let is_next =
            |client: &&mut Client| matches!(client.state, State::Waiting(Awaited::NextReload(_)));
        self.clients.values_mut().filter(is_next).for_each(|client| client.conclude(false, cause));
    }

    pub fn progress(&mut self, text: &str) {
        let is_following = |client: &&mut Client| {
            matches!(client.state, State::Waiting(_)) && client.unsent.len() < UNSENT_LIMIT
        };
        self.clients
            .values_mut()
            .filter(is_following)
            .for_each(|client| client.send(&Reply::Progress { text: text.to_owned() }));
    }

    pub fn finish(&mut self, awaited: Awaited, succeeded: bool, text: &str) {
        self.waiting_for(awaited).for_each(|client| client.conclude(succeeded, text));
    }

    /// Drops the clients that are done or out of time, and says when the next one will be.
    pub fn advance(&mut self, now: Moment) -> Option<Moment> {
        self.clients.retain(|_, client| client.deadline().is_none_or(|deadline| deadline > now));
        self.clients.values().filter_map(Client::deadline).min()
    }
}

fn listen(path: &Path) -> io::Result<(Kept<UnixListener>, OwnedFile)> {
    let (socket, file) = bind_unix(path, Access::for_control(None)).map_err(io::Error::other)?;
    Ok((Kept(UnixListener::from_std(socket.into())), file))
}

fn failure(cause: &str) -> Reply {
    Reply::Done { succeeded: false, text: cause.to_owned(), serving: None }
}
