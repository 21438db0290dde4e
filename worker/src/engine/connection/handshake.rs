//! What comes before a connection's protocol: a PROXY header, and TLS. Together they have `header-timeout`.

use std::io::{self, ErrorKind};

use tine_shared::note;

use super::Connection;
use crate::engine::Protocol;
use crate::engine::state::{EngineState, Handshake, Life};
use crate::engine::transport::Transport;

impl<P: Protocol> Connection<P> {
    pub fn await_handshake(&mut self, first: Handshake, engine: &mut EngineState<P>) {
        self.state.life = Life::Handshaking(first);
        self.give_up_at = Some(engine.now + engine.worker.settings().header_timeout);
        self.drain_if_due(engine);
    }

    /// Returns whether it got any further.
    pub(super) fn shake_hands(
        &mut self,
        step: Handshake,
        transport: &mut impl Transport,
        engine: &mut EngineState<P>,
    ) -> bool {
        let outcome = match step {
            Handshake::ProxyHeader => self.take_proxy_header(transport, engine),
            Handshake::Tls => {
                transport.shake_hands().map(|certificate| self.state.certificate = certificate)
            }
        };
        match (outcome, step) {
            (Ok(()), Handshake::ProxyHeader) if self.state.is_tls => {
                self.state.life = Life::Handshaking(Handshake::Tls)
            }
            (Ok(()), _) => {
                self.state.life = Life::Open;
                self.give_up_at = None;
                self.may_read = true;
                self.start(None, engine);
            }
            (Err(error), Handshake::Tls) if error.kind() == ErrorKind::WouldBlock => return false,
            // Lingering lets the client read the alert.
            (Err(_), Handshake::Tls) => self.state.life = Life::Closing { linger: true },
            // Part of a header is only peeked at, so the end of the input behind it is never read.
            (Err(error), Handshake::ProxyHeader)
                if error.kind() == ErrorKind::WouldBlock && self.state.hang_up.is_none() =>
            {
                return false;
            }
            (Err(error), Handshake::ProxyHeader) => {
                if error.kind() == ErrorKind::InvalidData
                    && engine.proxy_warnings.allows(engine.now)
                {
                    let peer = self
                        .state
                        .peer
                        .map_or_else(|| "a unix socket".to_owned(), |peer| peer.to_string());
                    note!(Warn, "closing a connection from {peer}: {error} (see --proxy-protocol)");
                }
                self.state.life = Life::Closed;
            }
        }
        true
    }

    fn take_proxy_header(
        &mut self,
        transport: &mut impl Transport,
        engine: &EngineState<P>,
    ) -> io::Result<()> {
        let settings = engine.worker.settings();
        if !settings.trusted_proxies.is_empty() && !settings.trusts(self.state.peer) {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "it is not among --trusted-proxies",
            ));
        }
        self.state.peer = transport.read_proxy_header()?.or(self.state.peer);
        Ok(())
    }
}
