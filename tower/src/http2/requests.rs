//! The requests of one instance: from hyper to the application, and into the books.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Frame, Incoming, SizeHint};
use pin_project_lite::pin_project;
use tine_http::{Admission, App, FORWARDED_FOR, Http, IntoResponse, Tally, real_client, rules};
use tine_shared::in_flight::Activity;
use tine_shared::{AccessLine, Moment};
use tine_worker::{ActiveRequest, Caller, Error, Link, Listing, Meter, Weight};
use tokio::net::UnixStream;
use tokio::time::Sleep;

use super::sessions;
use crate::body::{self, Source};
use crate::routes::Presence;
use crate::service::{Application, Gateway, Responding, convert};
use crate::{grpc, mount};

/// What a connection and the requests of its instance tell each other, since hyper hides stream ids.
pub(super) struct Notices {
    /// The stream that the instance is about to find.
    pub stream: Cell<Option<u32>>,
    /// The same, once it has turned out to be a gRPC call.
    pub call: Cell<Option<u32>>,
    /// Streams that have become sessions. `None` once the connection has left the instance behind.
    sessions: RefCell<Option<Vec<(u32, UnixStream)>>>,
}

impl Notices {
    pub fn new() -> Self {
        Self { stream: Cell::default(), call: Cell::default(), sessions: Some(Vec::new()).into() }
    }

    /// Gives the socket back if the connection cannot have it.
    pub fn offer_session(&self, stream: Option<u32>, socket: UnixStream) -> Result<(), UnixStream> {
        let (Some(stream), Some(sessions)) = (stream, &mut *self.sessions.borrow_mut()) else {
            return Err(socket);
        };
        sessions.push((stream, socket));
        Ok(())
    }

    pub fn take_sessions(&self) -> Vec<(u32, UnixStream)> {
        self.sessions.borrow_mut().as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn leave_behind(&self) {
        self.sessions.take();
    }
}

/// The service of one instance.
pub(super) struct Requests<A: 'static>(Rc<Shared<A>>);

struct Shared<A: 'static> {
    gateway: &'static Gateway<A>,
    app: &'static App,
    meter: Meter,
    caller: Caller,
    notices: Rc<Notices>,
}

impl<A: Application> Requests<A> {
    pub fn new(gateway: &'static Gateway<A>, notices: Rc<Notices>, link: &Link<'_, Http>) -> Self {
        let caller = link.caller();
        Self(Rc::new(Shared { gateway, app: link.context(), meter: link.meter(), caller, notices }))
    }

    fn admit(&self, request: &Request<Body>, caller: &Caller) -> Admission {
        if let Err(refusal) = rules::vet_host(request.headers()) {
            return Admission::Answered(Box::new(refusal.into_response()));
        }
        // gRPC's health check needs no certificate either, and has an answer of its own at a stop.
        let is_check = grpc::health::is_check(request);
        if is_check
            && (!caller.lacks_certificate
                || self.0.gateway.presence(grpc::health::CHECK) != Presence::Absent)
        {
            return Admission::Application;
        }
        let header = |name: &str| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
        let is_stopping = self.0.gateway.worker.is_server_stopping();
        self.0.app.admit(request.method(), request.uri().path(), caller, is_stopping, header)
    }
}

impl<A: Application> hyper::service::Service<Request<Incoming>> for Requests<A> {
    type Response = Response<Outbound>;
    type Error = Infallible;
    type Future = Answering<A>;

    fn call(&self, request: Request<Incoming>) -> Answering<A> {
        let Shared { gateway, app, meter, ref caller, ref notices } = *self.0;
        let ((mut head, body), stream) = (request.into_parts(), notices.stream.take());
        let (worker, mut caller) = (*gateway.worker, caller.clone());
        let forwarded =
            || head.headers.get_all(FORWARDED_FOR).iter().map(HeaderValue::as_bytes).collect();
        caller.peer = real_client(&caller, worker.settings(), forwarded);
        let mut tally =
            Tally::new(worker, Moment::now(), &head.method, || access_line(&head, &caller));
        let is_call = grpc::is_call(&head);
        let mut own_limit = None;
        if is_call {
            notices.call.set(stream);
            head.extensions.insert(grpc::connect_info(caller.peer));
            own_limit = grpc::timeout(&head.headers);
        }
        let limit = match (own_limit, worker.settings().request_timeout) {
            (Some(own), servers) if servers.is_none_or(|servers| own <= servers) => {
                Some((own, Limit::Clients))
            }
            (_, servers) => servers.map(|servers| (servers, Limit::Servers { is_call })),
        };
        let (body, rules) = match body.is_end_stream() {
            true => (Body::empty(), None),
            false => body::with_rules(Source::Http2(body), &mut head, gateway.worker, app),
        };
        let request = Request::from_parts(head, body);
        let admission = self.admit(&request, &caller);
        if !matches!(admission, Admission::Application) {
            tally.mark_as_answered_by_server(request.uri().path(), worker);
        } else if grpc::health::is_check(&request) || grpc::health::is_watch(&request) {
            tally.mark_as_health_check(worker);
        } else if stream == Some(1) {
            tally.weight = Weight::First;
        }
        let client = caller.peer;
        let (responding, active) = match admission {
            Admission::Answered(response) => {
                let response = std::future::ready(Ok(convert(*response)));
                (Responding::boxed(response, gateway.worker), None)
            }
            Admission::HealthCheck => (gateway.check_health(request.into_parts().0, caller), None),
            Admission::Application => {
                let active = meter.begin_request();
                (gateway.respond(request, rules, caller), Some(active))
            }
        };
        let outbound = Outbound {
            body: Body::empty(),
            meter,
            listing: tally.list(Activity::Waiting, worker),
            tally,
            _active: active,
            status: None,
            sent: 0,
            has_call_failed: false,
        };
        Answering {
            responding,
            limit,
            alarm: None,
            client,
            stream,
            outbound: Some(outbound),
            shared: Rc::clone(&self.0),
        }
    }
}

fn access_line(head: &Parts, caller: &Caller) -> AccessLine {
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let header = |name: &str| head.headers.get(name).map(HeaderValue::as_bytes);
    AccessLine::new(caller.peer, head.method.as_str(), target.as_bytes(), "HTTP/2.0", header)
}

/// Whose limit on a request's time is the shorter.
#[derive(Clone, Copy, PartialEq)]
enum Limit {
    /// `grpc-timeout`.
    Clients,
    /// `request-timeout`.
    Servers { is_call: bool },
}

pin_project! {
    /// A request's way to the head of its response.
    pub(super) struct Answering<A: Application> {
        #[pin]
        responding: Responding<A::Future>,
        limit: Option<(Duration, Limit)>,
        alarm: Option<Pin<Box<Sleep>>>,
        client: Option<SocketAddr>,
        stream: Option<u32>,
        outbound: Option<Outbound>,
        shared: Rc<Shared<A>>,
    }
}

impl<A: Application> Future for Answering<A> {
    type Output = Result<Response<Outbound>, Infallible>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Shared { gateway, caller, notices, .. } = &**this.shared;
        let Some(Outbound { tally, listing, has_call_failed, .. }) = this.outbound else {
            return Poll::Pending;
        };
        let now = Moment::now();
        let response =
            match (tally.poll(listing, now, || this.responding.poll(context)), *this.limit) {
                (Poll::Ready(response), _) => response,
                (Poll::Pending, None) => return Poll::Pending,
                (Poll::Pending, Some((time, limit))) => {
                    let alarm = this
                        .alarm
                        .get_or_insert_with(|| gateway.worker.sleep(tally.started() + time - now));
                    ready!(alarm.as_mut().poll(context));
                    *has_call_failed = limit != Limit::Clients;
                    match limit {
                        Limit::Clients => grpc::timed_out(),
                        Limit::Servers { is_call: true } => {
                            grpc::overdue(&tally.time_out(*gateway.worker))
                        }
                        Limit::Servers { is_call: false } => {
                            convert(tally.time_out(*gateway.worker))
                        }
                    }
                }
            };
        let (mut head, body) = response.into_parts();
        let open = |session| {
            sessions::open(
                session,
                *this.stream,
                Caller { peer: *this.client, ..caller.clone() },
                notices,
                gateway,
            )
        };
        let (head, body) = match mount::take_session(&mut head).map(open) {
            None => (head, body),
            Some(Ok(relayed)) => (head, relayed),
            Some(Err(refusal)) => refusal.into_parts(),
        };
        let Some(mut outbound) = this.outbound.take() else { return Poll::Pending };
        outbound.listing.set(Activity::Responding);
        outbound.status = Some(head.status);
        outbound.has_call_failed |= grpc::is_error(&head.headers);
        outbound.body = body;
        Poll::Ready(Ok(Response::from_parts(head, outbound)))
    }
}

/// One request from its head to the end of its response, whose body this becomes.
pub(super) struct Outbound {
    body: Body,
    meter: Meter,
    tally: Tally,
    listing: Listing,
    _active: Option<ActiveRequest>,
    status: Option<StatusCode>,
    sent: u64,
    has_call_failed: bool,
}

impl HttpBody for Outbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(body::poll_caught(&mut self.body, context)).transpose()?;
        self.sent += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        self.has_call_failed |=
            frame.as_ref().and_then(Frame::trailers_ref).is_some_and(grpc::is_error);
        Poll::Ready(frame.map(Ok))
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
        if let Some(status) = self.status {
            self.tally.record(Moment::now(), status, self.sent, self.meter);
            if self.has_call_failed && status.is_success() {
                self.meter.count_error(self.tally.weight);
            }
        }
    }
}
