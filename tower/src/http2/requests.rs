//! The requests of one HTTP/2 connection: from hyper to the application, and into the books.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use axum::body::{Body, HttpBody};
use bytes::{Buf, Bytes};
use http::{Request, Response, StatusCode};
use hyper::body::{Frame, Incoming, SizeHint};
use tine_http::{App, Http, Tally, answer_for_server, rules};
use tine_shared::Moment;
use tine_worker::{ActiveRequest, ClientCertificate, Error, Link, Meter};

use super::relay;
use super::timeouts::Activity;
use crate::body::{self, Source};
use crate::service::{Application, Gateway, convert, failure};
use crate::{grpc, mount};

/// What the streams of a connection, each in a task of its own, tell that connection.
pub(super) struct Load {
    connection: Waker,
    is_used: Cell<bool>,
    /// Requests under way, and pieces of responses that hyper has yet to write.
    open: Cell<u32>,
    /// Those of the pieces that the client has no right to hold back.
    urgent: Cell<u32>,
}

impl Load {
    pub fn new(connection: Waker) -> Self {
        Self { connection, is_used: Cell::new(false), open: Cell::new(0), urgent: Cell::new(0) }
    }

    pub fn activity(&self) -> Activity {
        match (self.open.get(), self.urgent.get()) {
            (0, _) if !self.is_used.get() => Activity::Unused,
            (0, _) => Activity::Idle,
            (1.., 0) => Activity::Busy,
            (1.., 1..) => Activity::HeldBack,
        }
    }
}

/// Counts in a [`Load`] for as long as it lives.
struct Share {
    load: Rc<Load>,
    is_urgent: bool,
}

impl Share {
    fn new(load: &Rc<Load>, is_urgent: bool) -> Self {
        load.is_used.set(true);
        load.open.update(|open| open + 1);
        load.urgent.update(|urgent| urgent + u32::from(is_urgent));
        Self { load: Rc::clone(load), is_urgent }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.load.open.update(|open| open - 1);
        self.load.urgent.update(|urgent| urgent - u32::from(self.is_urgent));
    }
}

pub(super) struct Requests<A: 'static> {
    gateway: &'static Gateway<A>,
    app: &'static App,
    meter: Meter,
    peer: Option<SocketAddr>,
    certificate: Option<ClientCertificate>,
    load: Rc<Load>,
}

impl<A: Application> Requests<A> {
    pub fn new(gateway: &'static Gateway<A>, load: Rc<Load>, link: &Link<'_, Http>) -> Self {
        Self {
            gateway,
            app: link.context(),
            meter: link.meter(),
            peer: link.peer(),
            certificate: link.client_certificate().cloned(),
            load,
        }
    }

    /// The response to a request that is not to reach the application.
    fn own_answer(&self, request: &Request<Body>) -> Option<Response<Body>> {
        if let Err(refusal) = rules::vet_host(request.headers()) {
            return Some(convert(refusal));
        }
        let worker = *self.gateway.worker;
        // A health check has an answer of its own at a stop.
        let may_reject = worker.is_server_stopping() && !grpc::health::is_check(request);
        let header = |name: &str| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
        answer_for_server(worker, request.method(), request.uri().path(), may_reject, header)
            .map(convert)
    }
}

impl<A: Application> hyper::service::Service<Request<Incoming>> for Requests<A> {
    type Response = Response<Outbound>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>>>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (gateway, peer) = (self.gateway, self.peer);
        let (mut head, body) = request.into_parts();
        let target = || head.uri.path_and_query().map_or("", |target| target.as_str());
        let mut outbound = Outbound {
            body: Body::empty(),
            // Now, and not at the first poll: from here on the connection is not idle.
            share: Share::new(&self.load, false),
            is_grpc_call: grpc::is_call(&head),
            meter: self.meter,
            tally: Tally::new(
                gateway.worker.settings(),
                Moment::now(),
                peer,
                head.method.as_str(),
                target,
            ),
            active: None,
            status: None,
            sent: 0,
        };
        let (body, rules) = match body.is_end_stream() {
            true => (Body::empty(), None),
            false => body::with_rules(Source::Http2(body), &mut head, gateway.worker, self.app),
        };
        let request = Request::from_parts(head, body);
        if let Some(response) = self.own_answer(&request) {
            return Box::pin(std::future::ready(Ok(outbound.carry(response))));
        }
        outbound.active = Some(self.meter.begin_request());
        let responding = gateway.respond(request, rules, peer, self.certificate.as_ref());
        Box::pin(async move {
            let (mut head, mut body) = responding.await.into_parts();
            if let Some(session) = mount::take_session(&mut head) {
                match relay::open(session, peer, &mut gateway.relayed_sessions.borrow_mut()) {
                    Ok(relayed) => body = relayed,
                    Err(error) => return Ok(outbound.carry(failure(&error.into()))),
                }
                // That wakes the engine, which takes the session up.
                outbound.share.load.connection.wake_by_ref();
            }
            Ok(outbound.carry(Response::from_parts(head, body)))
        })
    }
}

/// One request from its head to the end of its response, whose body this becomes.
pub(super) struct Outbound {
    body: Body,
    share: Share,
    /// A gRPC stream may rightly be held back by its reader.
    is_grpc_call: bool,
    meter: Meter,
    tally: Tally,
    active: Option<ActiveRequest>,
    status: Option<StatusCode>,
    sent: u64,
}

impl Outbound {
    fn carry(mut self, response: Response<Body>) -> Response<Self> {
        self.status = Some(response.status());
        response.map(|body| {
            self.body = body;
            self
        })
    }
}

impl HttpBody for Outbound {
    type Data = Piece;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, Error>>> {
        let frame = ready!(body::poll_caught(&mut self.body, context)).transpose()?;
        let to_piece = |data: Bytes| {
            self.sent += data.len() as u64;
            // If the window is shut, nothing else makes the connection look.
            self.share.load.connection.wake_by_ref();
            Piece { data, _share: Share::new(&self.share.load, !self.is_grpc_call) }
        };
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(to_piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.share.load.connection.wake_by_ref();
        if let Some(status) = self.status {
            self.tally.record(Moment::now(), status, self.sent, self.meter);
        }
    }
}

/// A part of a response. That hyper drops it is the only sign that it has been written.
pub(super) struct Piece {
    data: Bytes,
    _share: Share,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}
