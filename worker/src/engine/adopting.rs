//! Taking over a connection that was begun elsewhere.

use std::net::SocketAddr;

use socket2::Socket;

use super::transport::Stream;
use super::{ClientCertificate, Link, Protocol, Reactor};
use crate::{Intake, Listener, Seat};

/// A connection for [`Reactor::adopt`].
#[derive(Debug)]
pub struct Adoptee {
    stream: Stream,
    caller: Caller,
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

    /// For a socket that stands for a stream of another connection.
    #[doc(hidden)]
    pub fn with_caller(self, caller: Caller) -> Self {
        Self { caller, ..self }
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
        let slot = self.insert(adoptee.stream, adoptee.caller.peer, adoptee.seat);
        self.act(slot, intake, |entry, engine| {
            entry.connection.state.certificate = adoptee.caller.certificate;
            entry.connection.state.listener = adoptee.caller.listener;
            entry.connection.input = adoptee.input.into();
            entry.connection.open_with(open, engine);
        });
    }
}
