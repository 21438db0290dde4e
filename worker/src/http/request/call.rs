//! One request in the hands of a [`Service`]: its deadline, and what becomes of it when its client leaves.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use http::Method;
use http::request::Parts;
use tine_shared::Moment;
use tine_shared::settings::CancelOnDisconnect;

use super::grpc;
use super::grpc::Resemblance;
use crate::http::Http;
use crate::http::request::admission::Admission;
use crate::http::request::service::{Outcome, Responding, Service};
use crate::http::request::tally::Tally;
use crate::http::request::upload::Upload;
use crate::http::response::{IntoResponse, Response};
use crate::{Caller, Link, Listing, Worker};

/// When `request-timeout` passes for a handler that begins now.
#[inline]
pub(crate) fn request_deadline(link: &Link<'_, Http>) -> Option<Moment> {
    Some(link.now() + link.settings().request_timeout?)
}

thread_local!(static IS_QUEUED: Cell<bool> = const { Cell::new(false) });

/// Within a handler's poll: it has been given to another thread, which has not finished its first step.
pub(crate) fn note_as_queued() {
    IS_QUEUED.set(true);
}

pub(crate) struct Call {
    future: Responding,
    /// When it is given up, unless it has answered.
    pub due: Option<Moment>,
    /// Whether that is the client's `grpc-timeout`, and not `request-timeout`.
    is_due_for_client: bool,
    /// What `cancel-on-disconnect` says of it.
    may_be_cancelled: bool,
    /// Whether its last poll has [said so](note_as_queued). Then it may answer without another.
    pub is_queued: bool,
    grpc: Resemblance,
}

impl Call {
    #[inline]
    pub fn new(
        service: &'static dyn Service,
        admission: &Admission,
        head: Parts,
        body: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> Self {
        let may_be_cancelled = match link.settings().cancel_on_disconnect {
            CancelOnDisconnect::All => true,
            CancelOnDisconnect::Safe if matches!(head.method, Method::GET | Method::HEAD) => true,
            _ => matches!(admission, Admission::HealthCheck),
        };
        let (grpc, servers) = (Resemblance::of(&head), request_deadline(link));
        let clients = (grpc != Resemblance::None).then(|| grpc::timeout(&head.headers)).flatten();
        let clients = clients.map(|limit| link.now() + limit);
        let clients = clients.filter(|&due| servers.is_none_or(|servers| due <= servers));
        Self {
            future: service.call(admission, head, body, caller, link),
            due: clients.or(servers),
            is_due_for_client: clients.is_some(),
            may_be_cancelled,
            is_queued: false,
            grpc,
        }
    }

    #[inline]
    pub fn poll(
        &mut self,
        tally: &mut Tally,
        listing: &Listing,
        now: Moment,
        waker: &Waker,
    ) -> Poll<Outcome> {
        let polled =
            tally.poll(listing, now, || self.future.as_mut().poll(&mut Context::from_waker(waker)));
        self.is_queued = IS_QUEUED.take();
        if self.grpc != Resemblance::None
            && let Poll::Ready(Outcome { response, .. }) = &polled
        {
            tally.grpc_status = response.value_of(&grpc::STATUS).and_then(grpc::parse_status);
        }
        polled
    }

    pub fn is_grpc(&self, tally: &Tally) -> bool {
        self.grpc.is_call(tally.route.map(|route| route.pattern))
    }

    /// Whether the future is dropped when the client has gone. gRPC's clients count on that.
    pub fn is_cancellable(&self, tally: &Tally) -> bool {
        self.may_be_cancelled || self.is_grpc(tally)
    }

    /// The answer in its place, once it is [due](Self::due).
    pub fn time_out(&self, tally: &mut Tally, worker: Worker) -> Response {
        if self.is_due_for_client {
            // As tonic's own server answers.
            return grpc::failure(grpc::CANCELLED, "Timeout expired", tally);
        }
        let refusal = tally.time_out(worker);
        if self.grpc == Resemblance::None {
            return refusal.into_response();
        }
        // A client would take a plain 504 for UNAVAILABLE, and try again.
        grpc::failure(grpc::DEADLINE_EXCEEDED, &refusal.to_string(), tally)
    }

    /// The connection has closed. A call that is to finish goes on as one of its jobs, so that a drain
    /// waits for it, and `max-connections` counts it. It is still dropped when it is due.
    pub fn abandon(mut self, mut tally: Tally, listing: Listing, link: &mut Link<'_, Http>) {
        let Some(service) = link.context().service.filter(|_| !self.is_cancellable(&tally)) else {
            return;
        };
        let (meter, due) = (link.meter(), self.due);
        let (active, job) = (meter.begin_request(), link.defer(|_, _, _| ()));
        let finish = async move {
            let response = poll_fn(|context| {
                let now = Moment::now();
                match self.poll(&mut tally, &listing, now, context.waker()) {
                    Poll::Pending if due.is_some_and(|due| due <= now) => {
                        Poll::Ready(self.time_out(&mut tally, meter.worker))
                    }
                    polled => polled.map(|outcome| outcome.response),
                }
            });
            let status = response.await.status;
            tally.record_at(Moment::now(), status, 0, meter);
            drop((active, listing));
            job.complete(Ok(()));
        };
        service.spawn(Box::pin(finish), due);
    }
}
