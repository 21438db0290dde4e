//! A session on an HTTP/2 stream. That has no socket of its own, so the session gets a socket pair.
//!
//! It writes its plain body there, and moves like any other connection, to whichever worker. The other
//! end is attached to the HTTP/2 connection, and moves with that.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::Response;
use hyper::body::Frame;
use tine_http::{Stream, rules};
use tine_worker::{Adoptee, Caller};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;

use super::requests::Notices;
use crate::service::{Application, Gateway, convert};

/// One end for the runtime, and one for the engine.
pub(super) fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    Ok((ours, theirs.into_std()?.into()))
}

/// Queues `session` for the engine. Returns the body for its response, or another response.
pub(super) fn open<A: Application>(
    session: Box<dyn Stream>,
    stream: Option<u32>,
    caller: Caller,
    notices: &Notices,
    gateway: &Gateway<A>,
) -> Result<Body, Box<Response<Body>>> {
    let overloaded = || Box::new(convert(rules::overloaded()));
    let (ours, theirs) = socket_pair().map_err(|_| overloaded())?;
    let seat = gateway.take_seat(theirs.as_fd()).ok_or_else(overloaded)?;
    // If the connection has moved meanwhile, the session stays with this instance, and ends with it.
    let (seat, body) = match notices.offer_session(stream, ours) {
        Ok(()) => (Some(seat), Relayed(None)),
        Err(ours) => (None, Relayed(Some(BufReader::with_capacity(4096, ours)))),
    };
    let adoptee = Adoptee::new(theirs.into(), caller.peer, Vec::new(), seat);
    gateway.adopt(adoptee.with_caller(caller), session);
    Ok(Body::new(body))
}

/// Without a socket it never yields: the front takes the stream away from the instance.
struct Relayed(Option<BufReader<UnixStream>>);

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(socket) = &mut self.0 else { return Poll::Pending };
        let data = Bytes::copy_from_slice(ready!(Pin::new(&mut *socket).poll_fill_buf(context))?);
        socket.consume(data.len());
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    }
}
