//! Closing listeners so that every client whose `connect` succeeded is served.
//!
//! The master seals the listener, accepts its backlog itself, and puts those connections on the
//! hand-off queue. So the port closes on time even if a worker is stuck.

use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::Socket;
use tine_shared::queue::{self, BATCH};
use tine_shared::record::Record;
use tine_shared::{Moment, note, port};

use super::Listener;

/// A full queue may poll as writable (`ETOOMANYREFS`), so it is tried again on a timer.
const RETRY: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(super) struct Closing {
    /// Each with the time at which its backlog is complete.
    sealed: Vec<(Listener, Moment)>,
    /// Accepted, and not yet on the queue. The backlogs' lengths bound this.
    accepted: Vec<(Record, Socket)>,
    ends_queue: bool,
}

impl Closing {
    pub fn begin(&mut self, listener: Listener, now: Moment) {
        // systemd's socket is only closed: its backlog waits for the next instance.
        if !listener.info.inherited {
            let settling = port::seal(&listener.socket).unwrap_or_else(|error| {
                note!(
                    Warn,
                    "cannot seal {}, so a client that connects right now may be reset: {error}",
                    listener.location()
                );
                Duration::ZERO
            });
            self.sealed.push((listener, now + settling));
        }
    }

    pub fn is_done(&self) -> bool {
        self.sealed.is_empty() && self.accepted.is_empty()
    }

    pub fn end_queue_afterwards(&mut self) {
        self.ends_queue = true;
    }

    /// Frees the addresses without waiting for handshakes under way.
    pub fn hurry(&mut self, queue: &Socket) {
        if let Some(last) = self.sealed.iter().map(|(_, complete_at)| *complete_at).max() {
            self.advance(queue, last);
        }
    }

    pub fn advance(&mut self, queue: &Socket, now: Moment) -> Option<Moment> {
        self.sealed.retain(|(listener, complete_at)| {
            *complete_at > now || !sweep(listener, &mut self.accepted)
        });
        self.pass_on(queue);
        if !self.is_done() {
            return Some(now + RETRY);
        }
        if std::mem::take(&mut self.ends_queue) {
            let _ = queue.shutdown(Shutdown::Write);
        }
        None
    }

    /// Takes the connections that are yet to go on the queue.
    pub fn take_accepted(&mut self) -> impl Iterator<Item = Socket> {
        self.accepted.drain(..).map(|(_, socket)| socket)
    }

    fn pass_on(&mut self, queue: &Socket) {
        while !self.accepted.is_empty() {
            let batch = &self.accepted[..self.accepted.len().min(BATCH)];
            let (records, sockets): (Vec<_>, Vec<_>) = batch
                .iter()
                .map(|(record, socket)| (record.clone().into(), socket.as_fd()))
                .unzip();
            match queue::send(queue, &records, &sockets) {
                Ok(()) => {}
                // Only a worker that misbehaves shuts the queue down this early.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    note!(Error, "{} connections from a backlog are lost: {error}", records.len());
                }
                Err(_) => return,
            }
            self.accepted.drain(..records.len());
        }
    }
}

/// Accepts a listener's backlog, and says whether the listener is finished.
fn sweep(listener: &Listener, accepted: &mut Vec<(Record, Socket)>) -> bool {
    loop {
        match listener.socket.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK) {
            Ok((socket, peer)) => {
                let mut record = Record::default();
                record.is_plain = listener.info.is_plain;
                record.has_proxy_header = listener.binding.has_proxy_header;
                record.listener = listener.info.name.clone();
                record.peer = peer.as_socket();
                accepted.push((record, socket));
            }
            Err(error) if port::is_one_clients(&error) => {}
            // Out of descriptors, most likely: passing on the accepted ones frees some.
            Err(error) if error.kind() != ErrorKind::WouldBlock && !accepted.is_empty() => {
                return false;
            }
            Err(_) => {
                // Unlike `close`, this ends the listening in every process that holds a copy.
                let _ = listener.socket.shutdown(Shutdown::Read);
                return true;
            }
        }
    }
}
