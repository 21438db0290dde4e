//! What an intake gives to its engine.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::resource::{Resource, getrlimit};
use socket2::Socket;
use tine_shared::parcel::Parcel;
use tine_shared::record::Record;
use tine_shared::scoreboard::Row;

use super::Listener;
use super::capacity::for_connections;
use crate::Phase;

/// What an engine has to act on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A connection to serve.
    Connection(Incoming),
    /// The worker has entered a phase.
    Phase(Phase),
    /// The broadcast log has grown. Only a [`Reactor`](crate::Reactor) has a use for this.
    Broadcast,
    /// A reload wants a sample of the live states. Answer with [`submit_samples`](crate::Intake::submit_samples).
    Sample,
    /// These are states of the old generation. Try to restore them, without using them, and
    /// answer with [`submit_trial`](crate::Intake::submit_trial).
    Trial(Vec<Record>),
    /// The deadline is near, or a reload needs this worker's place: close the WebSockets that cannot move,
    /// and at this time break such event streams off.
    #[doc(hidden)]
    EndStreams(tine_shared::Moment),
}

/// A connection from a listener or from another worker.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// A non-blocking TCP or unix socket.
    pub socket: Socket,
    /// The client's address, unless it came over a unix socket.
    pub peer: Option<SocketAddr>,
    /// Whether the client will begin with a TLS handshake.
    pub is_tls: bool,
    /// Set if the connection was handed off in mid-life.
    pub record: Option<Box<Record>>,
    /// The listener that it came by, if that has a name.
    pub listener: Option<Listener>,
    /// Whether `proxy-protocol` has the client begin with a PROXY header, before any TLS.
    pub has_proxy_header: bool,
    /// To be kept for as long as the connection is open.
    pub seat: Seat,
    /// What a [`Reactor`](crate::Reactor) needs to take over a connection with TLS or attachments.
    /// `record` is then a blank.
    pub(crate) parcel: Option<Box<Parcel>>,
    pub(crate) is_smoke_test: bool,
}

impl Incoming {
    /// A plain connection that the engine has taken out of service, as if it had just arrived.
    pub fn from_record(socket: Socket, record: Record, seat: Seat) -> Self {
        Self {
            socket,
            peer: record.peer,
            is_tls: false,
            listener: None,
            has_proxy_header: false,
            record: Some(Box::new(record)),
            seat,
            parcel: None,
            is_smoke_test: false,
        }
    }
}

/// Counts one open connection, for the balance between workers and for `max-connections`.
#[derive(Debug)]
#[must_use]
pub struct Seat {
    row: &'static Row,
    on_one_thread: PhantomData<*const ()>,
}

impl Seat {
    pub(super) fn take(row: &'static Row) -> Self {
        row.connections.add(1);
        Self { row, on_one_thread: PhantomData }
    }
}

/// Gives a seat to what is no client's connection, but costs as much: a session on an HTTP/2 stream.
#[derive(Clone, Copy, Debug)]
pub struct Seats {
    pub(super) row: &'static Row,
    pub(super) limit: u64,
}

impl Seats {
    /// Returns `None` at `max-connections`, or if `newest` shows that only the descriptors for
    /// handlers are left: they are numbered from the bottom.
    pub fn take(self, newest: BorrowedFd<'_>) -> Option<Seat> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).ok()?.0;
        let has_room = self.row.connections.get() < self.limit
            && (newest.as_raw_fd() as u64) < for_connections(descriptors);
        has_room.then(|| Seat::take(self.row))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.row.connections.subtract(1);
    }
}
