//! A response's body on its way out of the application.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::{Error, catch_handler};

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// Polls a body, and turns its panic into an error.
#[inline]
pub(crate) fn poll_caught(body: &mut Body, context: &mut Context<'_>) -> Polled {
    catch_handler(|| Pin::new(body).poll_frame(context))?.map_err(axum::Error::into_inner)
}

/// Most bodies are one piece that is at hand, which the engine sends without keeping any state.
#[inline]
pub(crate) fn for_engine(mut body: Body, context: &mut Context<'_>) -> crate::Body {
    if body.is_end_stream() {
        return crate::Body::default();
    }
    let length = body.size_hint().exact();
    let first = if length.is_some() { poll_caught(&mut body, context) } else { Poll::Pending };
    match first {
        Poll::Ready(Some(Ok(frame)))
            if frame.data_ref().map(|data| data.len() as u64) == length && body.is_end_stream() =>
        {
            frame.into_data().unwrap_or_default().into()
        }
        first => crate::Body::polled(Rest { first, length, body }),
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
