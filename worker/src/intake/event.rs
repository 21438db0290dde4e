//! What an intake gives to its engine.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use socket2::Socket;
use tine_shared::queue::TlsState;
use tine_shared::record::Record;
use tine_shared::scoreboard::Cell;

use super::Listener;
use crate::{Meter, Phase};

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
    EndStreams(tine_shared::Moment),
    /// Some connections are to go to another event loop. Only tine's own engine is asked that.
    Give(Give),
}

/// See [`Event::Give`].
#[derive(Debug)]
pub struct Give(pub(crate) tine_shared::message::Transfer);

/// Why a connection has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Usual,
    SmokeTest,
    /// Its last event loop had more than its share.
    Spreading,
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
    /// These come only to tine's own engine.
    pub(crate) tls: Option<Box<TlsState>>,
    pub(crate) attachments: Vec<OwnedFd>,
    pub(crate) purpose: Purpose,
    /// For how long it has been parked, if it has. The record's own timeouts have been put off by that.
    pub(crate) pause: Option<std::time::Duration>,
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
            tls: None,
            attachments: Vec::new(),
            purpose: Purpose::Usual,
            pause: None,
        }
    }
}

/// Counts one open connection, for the balance between workers and for `max-connections`.
#[derive(Debug)]
#[must_use]
pub struct Seat {
    gauge: &'static Cell,
    on_one_thread: PhantomData<*const ()>,
}

impl Seat {
    pub(crate) fn for_connection(meter: Meter) -> Self {
        Self::on(&meter.row.connections)
    }

    /// Counts a descriptor that a connection holds beside its own.
    pub(crate) fn for_attachment(meter: Meter) -> Self {
        Self::on(&meter.row.attachments)
    }

    fn on(gauge: &'static Cell) -> Self {
        gauge.add(1);
        Self { gauge, on_one_thread: PhantomData }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.gauge.subtract(1);
    }
}
