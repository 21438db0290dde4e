//! Taking over a connection that was begun elsewhere.

use std::net::SocketAddr;

use socket2::Socket;

use super::transport::Stream;
use super::{ClientCertificate, Link, Protocol, Reactor};
use crate::{Intake, Seat};

/// A connection for [`Reactor::adopt`].
#[derive(Debug)]
pub struct Adoptee {
    stream: Stream,
    peer: Option<SocketAddr>,
    input: Vec<u8>,
    seat: Option<Seat>,
    certificate: Option<ClientCertificate>,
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
        Self { stream: Stream::plain(socket), peer, input, seat, certificate: None }
    }

    /// For a socket that stands for a stream of a TLS client.
    #[doc(hidden)]
    pub fn with_certificate(self, certificate: Option<ClientCertificate>) -> Self {
        Self { certificate, ..self }
    }
}

impl<P: Protocol> Reactor<P> {
    /// Takes over a connection that was begun elsewhere. `open` makes its protocol.
    pub fn adopt(
        &mut self,
        adoptee: Adoptee,
        open: impl FnOnce(&mut Link<'_, P>) -> P,
        intake: &Intake,
    ) {
        let slot = self.insert(adoptee.stream, adoptee.peer, adoptee.seat);
        self.act(slot, intake, |entry, engine| {
            entry.connection.state.certificate = adoptee.certificate;
            entry.connection.input = adoptee.input.into();
            entry.connection.open_with(open, engine);
        });
    }
}
