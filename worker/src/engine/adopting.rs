//! Taking a connection on: from the intake, or one that was begun elsewhere in the worker.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::Socket;

use super::state::{Handshake, PeerKind};
use super::transport::{Stream, Transport};
use super::{ClientCertificate, Link, Protocol, Reactor};
use crate::cluster::shelf::ResumeRequest;
use crate::intake::Purpose;
use crate::{Incoming, Intake, Listener, Seat};

/// A connection for [`Reactor::adopt`].
#[derive(Debug)]
pub struct Adoptee {
    stream: Stream,
    pub(crate) caller: Caller,
    input: Vec<u8>,
    seat: Option<Seat>,
}

/// Who is at the other end of a connection, and how they came.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// `None` on a unix socket.
    pub peer: Option<SocketAddr>,
    /// Set where `tls-client-ca` asks for one.
    pub certificate: Option<ClientCertificate>,
    /// Set if that has a name.
    pub listener: Option<Listener>,
    /// Whether `peer` is a proxy that has not named its client. What that client says of itself is not believed.
    pub is_anonymous: bool,
    /// Whether `tls-client-ca` is set, and the client has come by a plain listener.
    pub lacks_certificate: bool,
    /// Set for a request that has come with `tine-resume`.
    pub(crate) resume: Option<Arc<ResumeRequest>>,
}

impl Adoptee {
    /// `input` is what has been read but not consumed. Without a `seat`, the socket is taken to be
    /// internal to this worker, and never moves.
    pub fn new(
        socket: Socket,
        peer: Option<SocketAddr>,
        input: Vec<u8>,
        seat: Option<Seat>,
    ) -> Self {
        Self {
            stream: Stream::plain(socket),
            caller: Caller { peer, ..Caller::default() },
            input,
            seat,
        }
    }
}

impl<P: Protocol> Reactor<P> {
    pub(super) fn admit(&mut self, incoming: Incoming, intake: &Intake) {
        let Incoming { socket, is_tls, purpose, .. } = incoming;
        let (stream, arrival) = match incoming.record {
            Some(record) => {
                self.engine.attachments = incoming.attachments;
                let (stream, mut arrival) = Stream::restore(socket, *record, incoming.tls);
                if !stream.is_tls() && intake.demands_certificate(&stream.socket) {
                    arrival.refusal = Some("it has no TLS, and --tls-client-ca is set".into());
                }
                arrival.is_spread = purpose == Purpose::Spreading;
                arrival.pause = incoming.pause;
                (stream, Some(arrival))
            }
            None if is_tls => match Stream::accept_tls(socket, self.engine.hooks.alpn) {
                Some(stream) => (stream, None),
                None => return,
            },
            None => (Stream::plain(socket), None),
        };
        // A new client has usually spoken by now, and one that moves is usually silent.
        let may_read = arrival.is_none() || stream.has_input();
        let slot = self.insert(stream, incoming.peer, Some(incoming.seat));
        self.entries[slot].connection.may_read = may_read;
        self.entries[slot].connection.state.listener = incoming.listener;
        if purpose == Purpose::SmokeTest {
            self.entries[slot].connection.state.peer_kind = PeerKind::SmokeTest;
        }
        self.act(slot, intake, |entry, engine| match arrival {
            None if incoming.has_proxy_header => {
                entry.connection.await_handshake(Handshake::ProxyHeader, engine)
            }
            None if is_tls => entry.connection.await_handshake(Handshake::Tls, engine),
            arrival => entry.connection.start(arrival, engine),
        });
        self.engine.attachments.clear();
    }

    /// Takes over a connection that was begun elsewhere. `open` makes its protocol.
    pub fn adopt(
        &mut self,
        adoptee: Adoptee,
        open: impl FnOnce(&mut Link<'_, P>) -> P,
        intake: &Intake,
    ) {
        let slot = self.insert(adoptee.stream, adoptee.caller.peer, adoptee.seat);
        self.act(slot, intake, |entry, engine| {
            entry.connection.state.certificate = adoptee.caller.certificate;
            entry.connection.state.listener = adoptee.caller.listener;
            entry.connection.input = adoptee.input.into();
            entry.connection.open_with(open, engine);
        });
    }
}
