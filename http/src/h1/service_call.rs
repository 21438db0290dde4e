//! One request in the hands of a [`Service`]: its form for that, and its future.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::header::{HOST, TE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use tine_shared::Moment;
use tine_shared::settings::CancelOnDisconnect;
use tine_worker::{Caller, Link, Listing};

use super::Http;
use super::field::has_element;
use super::head::{self, Line};
use crate::{Outcome, Refusal, Responding, Service, Tally, Upload};

/// A head whose target and header values all share one copy of `head`.
#[inline]
pub(super) fn to_parts(head: &[u8], line: &Line) -> Result<Parts, Refusal> {
    let (copy, mut request) = (Bytes::copy_from_slice(head), http::Request::new(()).into_parts().0);
    let invalid = || Refusal::bad_request("an invalid header");
    let value_of =
        |value| HeaderValue::from_maybe_shared(copy.slice_ref(value)).map_err(|_| invalid());
    let too_many =
        |_| Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "too many headers");

    request.method = line.method.clone();
    request.version = if line.is_http_10 { Version::HTTP_10 } else { Version::HTTP_11 };
    request.uri = Uri::from_maybe_shared(copy.slice_ref(line.whole_target(&copy)))
        .map_err(|error| Refusal::bad_request(format!("{}: {error}", head::BAD_TARGET)))?;
    for (name, value) in head::fields(&copy) {
        let name = HeaderName::from_bytes(name).map_err(|_| invalid())?;
        request.headers.try_append(name, value_of(value)?).map_err(too_many)?;
    }
    // RFC 9112, section 3.2.2.
    if let Some(authority) = line.authority(&copy) {
        request.headers.try_insert(HOST, value_of(authority)?).map_err(too_many)?;
    }
    Ok(request)
}

pub(super) fn accepts_trailers(headers: &HeaderMap) -> bool {
    headers.get_all(TE).iter().any(|value| has_element(value.as_bytes(), "trailers"))
}

pub(super) struct ServiceCall {
    future: Responding,
    waker: Waker,
    /// Whether the future is dropped when the client has gone.
    pub is_cancellable: bool,
}

impl ServiceCall {
    #[inline]
    pub fn new(
        service: &'static dyn Service,
        head: Parts,
        body: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> Self {
        let is_cancellable = match link.settings().cancel_on_disconnect {
            CancelOnDisconnect::All => true,
            CancelOnDisconnect::Safe => matches!(head.method, Method::GET | Method::HEAD),
            _ => false,
        };
        Self { future: service.call(head, body, caller, link), waker: link.waker(), is_cancellable }
    }

    pub fn for_health(
        service: &'static dyn Service,
        head: Parts,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> Self {
        Self {
            future: service.check_health(head, caller),
            waker: link.waker(),
            is_cancellable: true,
        }
    }

    #[inline]
    pub fn poll(&mut self) -> Poll<Outcome> {
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    /// The connection has closed. A call that is to finish goes on as one of its jobs, so that a drain
    /// waits for it, and `max-connections` counts it. It is still dropped when it is `due`.
    pub fn abandon(
        mut self,
        mut tally: Tally,
        listing: Listing,
        due: Option<Moment>,
        link: &mut Link<'_, Http>,
    ) {
        let Some(service) = link.context().service().filter(|_| !self.is_cancellable) else {
            return;
        };
        let meter = link.meter();
        let (active, job) = (meter.begin_request(), link.defer(|_, _, _| ()));
        let mut alarm = due.map(|due| service.sleep(due - link.now()));
        service.spawn(Box::pin(async move {
            let status = poll_fn(|context| {
                match (
                    tally.poll(&listing, Moment::now(), || self.future.as_mut().poll(context)),
                    &mut alarm,
                ) {
                    (Poll::Pending, Some(alarm)) => {
                        ready!(alarm.as_mut().poll(context));
                        Poll::Ready(tally.time_out(meter.worker()).status)
                    }
                    (polled, _) => polled.map(|outcome| outcome.response.status),
                }
            });
            let status = status.await;
            tally.record(Moment::now(), status, 0, meter);
            drop((active, listing));
            job.complete(Ok(()));
        }));
    }
}
