//! A response's body on its way through hyper, and the books that close when it has gone.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::body::{Frame, SizeHint};
use tine_http::AccessLine;
use tine_shared::Moment;
use tine_worker::{ActiveRequest, Error, Meter, catch_handler};

use crate::flow::Busy;
use crate::peer::Peer;

/// One request, from its head to the end of its response.
pub(crate) struct Ledger {
    busy: Busy,
    is_http_2: bool,
    is_grpc_call: bool,
    meter: Meter,
    active: Option<ActiveRequest>,
    started: Moment,
    access: Option<AccessLine>,
    status: Option<StatusCode>,
    sent: u64,
}

impl Ledger {
    pub fn open<B>(peer: &Peer, request: &Request<B>) -> Self {
        let target = || request.uri().path_and_query().map_or("", |target| target.as_str());
        Self {
            busy: peer.flow.occupy(),
            is_http_2: peer.is_http_2.get(),
            is_grpc_call: peer.is_grpc_call(request),
            meter: peer.hub.meter,
            active: None,
            started: Moment::now(),
            access: peer
                .hub
                .worker
                .settings()
                .access_log
                .then(|| AccessLine::new(peer.address, request.method().as_str(), target())),
            status: None,
            sent: 0,
        }
    }

    /// The request goes to the application, and so counts as active.
    pub fn activate(&mut self) {
        self.active = Some(self.meter.begin_request());
    }

    fn book(&mut self, data: Bytes) -> Bytes {
        self.sent += data.len() as u64;
        if self.is_http_2 { self.busy.0.track(data, !self.is_grpc_call) } else { data }
    }

    pub fn attach(mut self, response: Response<Body>) -> Response<Outbound> {
        self.status = Some(response.status());
        let kind = response.headers().get(CONTENT_TYPE);
        self.busy.0.lock().has_event_stream =
            kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        response.map(|body| Outbound { body, ledger: self })
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if self.is_http_2 {
            // A stream has a task of its own.
            self.busy.0.wake();
        } else {
            // hyper has taken the last of the body, but may not have written any of it.
            self.busy.0.lock().is_unflushed = true;
        }
        let Some(status) = self.status else { return };
        let latency = Moment::now() - self.started;
        self.meter.count_response(status.as_u16(), latency);
        if let Some(line) = self.access.take() {
            line.log(status.as_u16(), self.sent, latency);
        }
    }
}

pub(crate) struct Outbound {
    body: Body,
    ledger: Ledger,
}

impl HttpBody for Outbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame =
            std::task::ready!(catch_handler(|| Pin::new(&mut self.body).poll_frame(context))?)
                .transpose()?;
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(|data| self.ledger.book(data)))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
