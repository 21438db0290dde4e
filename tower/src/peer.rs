//! One client, as the task of its connection and each of its requests know it.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;

use http::Request;
use http::header::CONTENT_TYPE;
use tine_worker::Phase;

use crate::flow::Flow;
use crate::hub::Hub;
use crate::sessions::Takeover;

#[derive(Clone)]
pub(crate) struct Peer(Rc<PeerState>);

pub(crate) struct PeerState {
    pub hub: &'static Hub,
    pub flow: Flow,
    pub address: Option<SocketAddr>,
    is_tls: bool,
    pub is_http_2: Cell<bool>,
    /// Set when a request has reached a session's route.
    pub takeover: RefCell<Option<Takeover>>,
}

impl Deref for Peer {
    type Target = PeerState;

    fn deref(&self) -> &PeerState {
        &self.0
    }
}

impl Peer {
    pub fn new(hub: &'static Hub, flow: Flow, address: Option<SocketAddr>, is_tls: bool) -> Self {
        let (is_http_2, takeover) = Default::default();
        Self(Rc::new(PeerState { hub, flow, address, is_tls, is_http_2, takeover }))
    }

    /// The state of TLS and of HTTP/2 is private to rustls and h2, and that of the application's
    /// own streams to it.
    pub fn can_move(&self) -> bool {
        let flow = self.flow.lock();
        let has_own_stream = flow.is_upgraded || (flow.has_event_stream && flow.busy > 0);
        !self.is_tls && !self.is_http_2.get() && !has_own_stream
    }

    /// A gRPC stream may rightly be endless, quiet, or held back by its reader.
    pub fn is_grpc_call<B>(&self, request: &Request<B>) -> bool {
        self.is_http_2.get()
            && (request.headers().get(CONTENT_TYPE))
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    }

    /// Whether the connection is to end after the response that is being made.
    pub fn is_last_response(&self) -> bool {
        let (phase, worker) = (self.hub.phase.get(), self.hub.worker);
        let is_ending = worker.is_server_stopping()
            || phase >= Phase::Drain
            || (phase == Phase::Retire && self.is_tls);
        !self.is_http_2.get()
            && (is_ending || worker.settings().keep_alive.is_zero() || self.flow.lock().is_tainted)
    }
}
