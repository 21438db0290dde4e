//! A response's body on its way out of the application.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tine_http::rules::BrokenOff;
use tine_worker::{Error, catch_handler, count_broken_stream};

use crate::AsyncWorker;
use crate::stream_end::Cue;

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// Polls a body, and turns its panic into an error.
#[inline]
pub(crate) fn poll_caught(body: &mut Body, context: &mut Context<'_>) -> Polled {
    catch_handler(|| Pin::new(body).poll_frame(context))?.map_err(axum::Error::into_inner)
}

/// Most bodies are one piece that is at hand, which the engine sends without keeping any state.
#[inline]
pub(crate) fn for_engine(mut body: Body, context: &mut Context<'_>) -> tine_http::Body {
    if body.is_end_stream() {
        return tine_http::Body::default();
    }
    let length = body.size_hint().exact();
    let first = if length.is_some() { poll_caught(&mut body, context) } else { Poll::Pending };
    match first {
        Poll::Ready(Some(Ok(frame)))
            if frame.data_ref().map(|data| data.len() as u64) == length =>
        {
            frame.into_data().unwrap_or_default().into()
        }
        first => tine_http::Body::polled(Rest { first, length, body }),
    }
}

/// An empty body to stand for a stream, from which no middleware derives a length.
pub(crate) fn of_unknown_length() -> Body {
    Body::new(Rest { first: Poll::Pending, length: None, body: Body::empty() })
}

/// A body that may have been polled once already.
struct Rest {
    first: Polled,
    /// That of the whole.
    length: Option<u64>,
    body: Body,
}

impl HttpBody for Rest {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match std::mem::replace(&mut self.first, Poll::Pending) {
            Poll::Pending => poll_caught(&mut self.body, context),
            first @ Poll::Ready(_) => first,
        }
    }

    /// The engine asks before it polls.
    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Breaks an event stream off when its worker must go. A browser then connects again, and no client can
/// take what it has got for the whole.
pub(crate) fn ending_event_stream(body: Body, worker: AsyncWorker) -> Body {
    Body::new(EventStream { body, worker, end: Some(Box::pin(worker.event_streams_must_end())) })
}

struct EventStream {
    body: Body,
    worker: AsyncWorker,
    /// `None` once it has come.
    end: Option<Cue>,
}

impl HttpBody for EventStream {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Some(end) = &mut self.end else { return Poll::Ready(None) };
        if end.as_mut().poll(context).is_pending() {
            return poll_caught(&mut self.body, context);
        }
        self.end = None;
        count_broken_stream(*self.worker);
        Poll::Ready(Some(Err(BrokenOff.into())))
    }
}
