//! What a protocol acts on through its link: the state of its connection, and of the event loop.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tine_shared::Moment;
use tine_shared::record::Record;
use tine_shared::scoreboard::{ConnectionKind, Feature};
use tine_shared::settings::Settings;

use super::broadcast::{Subscriber, Subscribers};
use super::connection::output::{Output, SharedOutputs};
use super::giving::Giving;
use super::mailbox::{Mailbox, RemoteState};
use super::pool::Pool;
use super::{Adoptee, ClientCertificate, Hooks, Link, Protocol};
use crate::intake::Capacity;
use crate::{Meter, Phase, RouteMeter, Worker};

/// Names a connection. A slot is used again, and the serial number tells its holders apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct ConnectionId {
    pub slot: u32,
    pub serial: u32,
}

pub(super) type Open<P> = Box<dyn FnOnce(&mut Link<'_, P>) -> P>;

/// What all connections of one event loop share.
pub(super) struct EngineState<P: Protocol> {
    pub worker: Worker,
    pub meter: Meter,
    pub context: &'static P::Context,
    pub hooks: Hooks<P>,
    pub now: Moment,
    pub phase: Phase,
    /// Whether connections should leave as soon as they can.
    pub is_moving: bool,
    /// Set if that is only for some, and the worker serves on.
    pub giving: Option<Giving>,
    /// What the workers that would get them can take over.
    pub receivers_features: u64,
    /// See [`Link::reserve_descriptor`].
    pub spare_descriptors: u64,
    /// A simulation has none.
    pub capacity: Option<Capacity>,
    pub streams_end_at: Option<Moment>,
    /// Those of the connection that is being resumed.
    pub attachments: Vec<OwnedFd>,
    /// Sockets that a callback has left for the event loop to take up.
    pub adoptees: Vec<(Adoptee, Open<P>)>,
    pub mailbox: Arc<Mailbox<P>>,
    pub pool: Pool,
    /// Work whose result is not back yet, whether or not its connection is still open.
    pub open_jobs: u64,
    /// Lent to each connection in turn, so that one whose output is written at once allocates nothing.
    pub spare_output: Vec<u8>,
    pub shared_outputs: SharedOutputs,
    pub subscribers: Subscribers,
    /// Responses to requests that began at `now`, whose latency is yet to be counted.
    pub untimed: u64,
    /// The route and the status that they all have.
    pub untimed_kind: Option<(&'static RouteMeter, u16)>,
    /// Set once no more connections can be parked.
    pub is_parking_full: bool,
    pub streams_closed: u32,
}

impl<P: Protocol> EngineState<P> {
    pub fn new(
        worker: Worker,
        context: &'static P::Context,
        mailbox: Mailbox<P>,
        now: Moment,
    ) -> Self {
        Self {
            worker,
            meter: Meter::new(worker),
            context,
            now,
            phase: Phase::Serving,
            is_moving: false,
            giving: None,
            hooks: Hooks::none(),
            receivers_features: u64::MAX,
            spare_descriptors: 0,
            capacity: None,
            streams_end_at: None,
            attachments: Vec::new(),
            adoptees: Vec::new(),
            mailbox: Arc::new(mailbox),
            pool: Pool::new(worker),
            open_jobs: 0,
            spare_output: Vec::new(),
            shared_outputs: SharedOutputs::default(),
            subscribers: Subscribers::new(worker),
            untimed: 0,
            untimed_kind: None,
            is_parking_full: false,
            streams_closed: 0,
        }
    }

    /// A build that cannot would have to close it at once. Here it can finish what it has begun.
    pub fn can_hand_off(&self, feature: Feature) -> bool {
        self.receivers_features & feature as u64 != 0
    }

    /// Whether the application's own state is in a record.
    pub fn is_session(&self, record: &Record) -> bool {
        !self.hooks.is_http || !record.route.is_empty()
    }

    #[inline]
    pub fn refresh_clock(&mut self) {
        let before = self.now;
        self.now = before.max(Moment::now());
        if let Some((route, status)) = self.untimed_kind.take() {
            let (responses, latency) = (std::mem::take(&mut self.untimed), self.now - before);
            self.meter.count_latencies(responses, latency);
            route.count(responses, status, latency);
        }
    }

    /// Pipelined responses are written together, so one look at the clock times them all.
    #[inline]
    pub fn time_responses(&mut self) {
        if self.untimed > 0 {
            self.refresh_clock();
        }
    }
}

/// How far a connection is from its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Life {
    /// The protocol starts after this.
    Handshaking(Handshake),
    #[default]
    Open,
    /// The output is being written for the last time.
    Closing {
        linger: bool,
    },
    /// The output has ended. Input is discarded, so that it cannot cause a reset that would
    /// destroy output which the client has not read yet.
    Lingering,
    Closed,
    Reset,
}

/// What comes before a connection's protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handshake {
    ProxyHeader,
    Tls,
}

/// What a connection's peer is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum PeerKind {
    /// The socket's own, or the one that a PROXY header has named.
    #[default]
    Known,
    /// A proxy whose header named nobody.
    Anonymous,
    /// This worker itself.
    SmokeTest,
}

/// What epoll has shown of a client's end, perhaps ahead of input that is still unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HangUp {
    /// It sends no more. Only a write tells whether it still reads.
    Finished,
    /// It reads no more either.
    Gone,
}

/// Whether a connection can move to another worker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Mobility {
    /// As soon as its protocol can be saved, and its jobs are back.
    #[default]
    Free,
    /// The same, but it has begun a job since its worker began to retire, and might go on so.
    Restless,
    /// It gets no input and no timer, so that its jobs come back and it can move.
    Held,
    /// Something besides its protocol ties it to this process: its socket is an internal one.
    Pinned,
    /// It has been found unable to move, counted, and told to come to an end.
    Stays,
}

impl Mobility {
    /// Whether it has been counted as unmovable, or is no client's connection.
    pub fn is_accounted_for(self) -> bool {
        matches!(self, Self::Stays | Self::Pinned)
    }
}

/// The part of a connection that its protocol can change.
#[derive(Debug, Default)]
pub(super) struct ConnectionState {
    pub id: ConnectionId,
    pub peer: Option<SocketAddr>,
    pub peer_kind: PeerKind,
    pub listener: Option<crate::Listener>,
    pub opened: Moment,
    pub is_tls: bool,
    /// Whether ALPN has chosen it.
    pub has_chosen_http_2: bool,
    /// Whether the protocol knows that the input has ended.
    pub is_end_told: bool,
    /// Whether this worker has had a request on it.
    pub has_had_request: bool,
    /// What it is counted as.
    pub kind: Option<ConnectionKind>,
    pub certificate: Option<ClientCertificate>,
    pub life: Life,
    pub hang_up: Option<HangUp>,
    pub output: Output,
    /// Whether the output ends with a stream's close, for which a stop waits only briefly.
    pub is_parting: bool,
    pub timer: Option<Moment>,
    pub close_at: Option<Moment>,
    pub is_paused: bool,
    /// Whether the protocol has seen all of the input, and needs more.
    pub needs_more: bool,
    pub mobility: Mobility,
    pub jobs: u32,
    pub remotes: Option<Arc<RemoteState>>,
    pub subscriber: Option<Box<Subscriber>>,
}

impl ConnectionState {
    /// See [`Caller::lacks_certificate`](super::Caller::lacks_certificate).
    #[inline]
    pub fn lacks_certificate(&self, settings: &Settings) -> bool {
        settings.tls_client_ca.is_some()
            && self.certificate.is_none()
            && self.peer_kind != PeerKind::SmokeTest
    }

    /// Moves the connection from one gauge to another.
    pub fn count_as(&mut self, kind: Option<ConnectionKind>, worker: Worker) {
        let gauges = &worker.0.row.kinds;
        if let Some(before) = std::mem::replace(&mut self.kind, kind) {
            gauges[before as usize].subtract(1);
        }
        if let Some(kind) = kind {
            gauges[kind as usize].add(1);
        }
    }
}
