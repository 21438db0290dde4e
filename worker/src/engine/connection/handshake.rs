//! What comes before a connection's protocol: a PROXY header, and TLS. Together they have `header-timeout`.

use std::io::{self, ErrorKind};
use std::sync::{LazyLock, Mutex};

use tine_shared::singletons::stable_hash;
use tine_shared::{Throttle, note};

use super::Connection;
use crate::Listener;
use crate::engine::Protocol;
use crate::engine::state::{EngineState, Handshake, Life, PeerKind};
use crate::engine::transport::Transport;

pub const NO_CERTIFICATE: &str = "it has no certificate, and beside --tls-client-ca a raw protocol is \
    served without one only on a listener with a name (write --plain-bind NAME=ADDR)";

impl<P: Protocol> Connection<P> {
    /// A raw protocol has no routes. Only by a listener's name can it tell what to allow such a client.
    pub fn is_shut_out(&self, engine: &EngineState<P>) -> bool {
        !engine.hooks.is_http
            && self.state.listener.is_none()
            && self.state.lacks_certificate(engine.worker.settings())
    }

    pub(super) fn warn_of_refusal(&self, cause: &str, engine: &mut EngineState<P>) {
        // A cause may have the time in it.
        let kind: Vec<_> = cause.bytes().filter(|byte| !byte.is_ascii_digit()).collect();
        // They are the worker's, so that its loops do not each say the same.
        static WARNINGS: LazyLock<Mutex<[Throttle; 16]>> = LazyLock::new(Mutex::default);
        if crate::lock(&WARNINGS)[stable_hash(&kind) as usize % 16].allows(engine.now) {
            let peer = self.state.peer.map_or("a unix socket".to_owned(), |peer| peer.to_string());
            note!(Warn, "closing a connection from {peer}: {cause}");
        }
    }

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
            Handshake::Tls => transport.shake_hands().map(|(certificate, has_chosen_http_2)| {
                self.state.certificate = certificate;
                self.state.has_chosen_http_2 = has_chosen_http_2;
            }),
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
            (Err(error), Handshake::Tls) => {
                // A port scan's failure has no cause.
                if let Some(cause) = error.get_ref() {
                    engine.worker.0.row.failed_handshakes.add(1);
                    self.warn_of_refusal(&format!("its TLS handshake has failed: {cause}"), engine);
                }
                // Lingering lets the client read the alert.
                self.state.life = Life::Closing { linger: true };
            }
            // Part of a header is only peeked at, so the end of the input behind it is never read.
            (Err(error), Handshake::ProxyHeader)
                if error.kind() == ErrorKind::WouldBlock && self.state.hang_up.is_none() =>
            {
                return false;
            }
            (Err(error), Handshake::ProxyHeader) => {
                if error.kind() == ErrorKind::InvalidData {
                    self.warn_of_refusal(&format!("{error} (see --proxy-protocol)"), engine);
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
        let is_trusted = settings.trusts(self.state.peer);
        // Otherwise it comes from the backlog of a listener that a reload has removed, maybe with its proxy.
        if !is_trusted && settings.expects_proxy_header(self.state.listener.map(Listener::name)) {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "it is not among --trusted-proxies",
            ));
        }
        match transport.read_proxy_header()?.filter(|_| is_trusted) {
            Some(client) => self.state.peer = Some(client),
            None => self.state.peer_kind = PeerKind::Anonymous,
        }
        Ok(())
    }
}
