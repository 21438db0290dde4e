//! What an intake gives to its engine.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use socket2::Socket;
use tine_shared::queue::TlsState;
use tine_shared::record::Record;

use super::Listener;
use crate::{Phase, Seat};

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
        let plain = Self::plain(socket, record.peer, seat);
        Self { record: Some(Box::new(record)), ..plain }
    }

    pub(super) fn plain(socket: Socket, peer: Option<SocketAddr>, seat: Seat) -> Self {
        Self {
            socket,
            peer,
            is_tls: false,
            listener: None,
            has_proxy_header: false,
            record: None,
            seat,
            tls: None,
            attachments: Vec::new(),
            purpose: Purpose::Usual,
            pause: None,
        }
    }
}
