//! HTTP framing: tine and hyper never read one stream as different requests.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};

use super::rig::{self, Accepted, REQUESTS};

/// Returns how many requests both accepted. Either may end the connection before the other.
pub fn check(input: &[u8]) -> usize {
    let mut connection = rig::without_streams();
    connection.send(input);
    let (ours, have_we_closed) = (REQUESTS.take(), connection.is_closed());
    rig::dribble(&mut rig::without_streams(), input);
    assert_eq!(REQUESTS.take(), ours, "splitting and moving changed the requests");

    let (theirs, has_hyper_closed) = read_with_hyper(input);
    let common = ours.len().min(theirs.len());
    assert_eq!(ours[..common], theirs[..common], "tine is on the left, hyper on the right");
    assert!(have_we_closed || ours.len() >= theirs.len(), "tine still waits for {theirs:?}");
    assert!(has_hyper_closed || theirs.len() >= ours.len(), "hyper still waits for {ours:?}");
    common
}

fn read_with_hyper(input: &[u8]) -> (Vec<Accepted>, bool) {
    let (accepted, progress) = (RefCell::new(Vec::new()), Cell::new(0));
    let serve = async |request: http::Request<Incoming>| {
        let ((head, mut incoming), mut body) = (request.into_parts(), Vec::new());
        while let Some(frame) = poll_fn(|context| Pin::new(&mut incoming).poll_frame(context)).await
        {
            progress.set(progress.get() + 1);
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        progress.set(progress.get() + 1);
        accepted.borrow_mut().push(Accepted {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or("").to_owned(),
            body,
        });
        hyper::Result::Ok(http::Response::new(String::new()))
    };
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .serve_connection(Client(input), hyper::service::service_fn(serve))
    );
    // hyper yields now and then, so it has finished only once several polls bring nothing.
    let has_closed = loop {
        let (before, mut context) = (progress.get(), Context::from_waker(Waker::noop()));
        let has_closed = (0..4).any(|_| connection.as_mut().poll(&mut context).is_ready());
        if has_closed || progress.get() == before {
            break has_closed;
        }
    };
    (accepted.take(), has_closed)
}

/// It sends its bytes, reads everything, and never closes.
struct Client<'a>(&'a [u8]);

impl Read for Client<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.is_empty() {
            return Poll::Pending;
        }
        let piece;
        (piece, self.0) = self.0.split_at(self.0.len().min(buffer.remaining()));
        buffer.put_slice(piece);
        Poll::Ready(Ok(()))
    }
}

impl Write for Client<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
