//! A session on an HTTP/2 stream. That has no socket of its own, so the session gets a socket pair.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::body::Frame;
use tine_http::Stream;
use tine_worker::Adoptee;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;

/// Queues `session` for the engine, and returns what it will send.
pub(super) fn open(
    session: Box<dyn Stream>,
    peer: Option<SocketAddr>,
    queue: &mut Vec<(Adoptee, Box<dyn Stream>)>,
) -> io::Result<Body> {
    let (ours, theirs) = UnixStream::pair()?;
    let socket = OwnedFd::from(theirs.into_std()?).into();
    queue.push((Adoptee::new(socket, peer, Vec::new(), None), session));
    Ok(Body::new(Relayed(BufReader::with_capacity(4096, ours))))
}

struct Relayed(BufReader<UnixStream>);

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = Bytes::copy_from_slice(ready!(Pin::new(&mut self.0).poll_fill_buf(context))?);
        self.0.consume(data.len());
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    }
}
