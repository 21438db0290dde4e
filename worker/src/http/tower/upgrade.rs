//! Upgrades and CONNECT. An application takes those through an `OnUpgrade`, which only hyper can make.
//!
//! So hyper is shown a request of our own, on a pipe. If the application accepts the real one, hyper
//! is made to accept that too, and hands the application its end of the pipe.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use axum::response::IntoResponse;
use http::header::UPGRADE;
use http::{Method, StatusCode, Version, request, response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Link;
use crate::http::Http;
use crate::http::stream::Stream;
use crate::http::stream::tunnel::Tunnel;
use crate::http::stream::tunnel::pipe::Pipe;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: tunnel\r\n\r\n";

/// An upgrade that the application may yet accept. Dropping it fails the `OnUpgrade`.
pub(crate) struct Upgrade {
    pipe: Pipe,
    hyper: Pin<Box<dyn Future<Output = hyper::Result<()>>>>,
    is_accepted: Rc<Cell<bool>>,
    is_connect: bool,
}

impl Upgrade {
    /// Gives `request` its `OnUpgrade`, if hyper would have.
    #[inline]
    pub fn offer(request: &mut request::Parts, link: &Link<'_, Http>) -> Option<Box<Self>> {
        let asks = request.version == Version::HTTP_11 && request.headers.contains_key(UPGRADE);
        if asks || request.method == Method::CONNECT { Self::new(request, link) } else { None }
    }

    fn new(request: &mut request::Parts, link: &Link<'_, Http>) -> Option<Box<Self>> {
        let (mut pipe, far_end) = Pipe::new(link);
        let (made, is_accepted) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(false)));
        let shared = (Rc::clone(&made), Rc::clone(&is_accepted));
        let service = service_fn(move |own_request| {
            let (made, is_accepted) = shared.clone();
            made.set(Some(hyper::upgrade::on(own_request)));
            poll_fn(move |_| match is_accepted.get() {
                true => Poll::Ready(Ok::<_, Infallible>(
                    StatusCode::SWITCHING_PROTOCOLS.into_response(),
                )),
                false => Poll::Pending,
            })
        });
        let hyper = http1::Builder::new().serve_connection(TokioIo::new(far_end), service);
        let mut hyper = Box::pin(hyper.with_upgrades());
        at_once(pipe.end.write_all(REQUEST))?.ok()?;
        at_once(&mut hyper);
        request.extensions.insert(made.take()?);
        Some(Box::new(Self {
            pipe,
            hyper,
            is_accepted,
            is_connect: request.method == Method::CONNECT,
        }))
    }

    /// What the connection becomes, if `response` accepts the upgrade.
    pub fn accept(mut self, response: &response::Parts) -> Option<Box<dyn Stream>> {
        let is_tunnel = self.is_connect && response.status.is_success();
        if !is_tunnel && response.status != StatusCode::SWITCHING_PROTOCOLS {
            return None;
        }
        self.is_accepted.set(true);
        at_once(self.hyper)?.ok()?;
        // hyper's own response is for nobody.
        let mut last_four = 0;
        while last_four != u32::from_be_bytes(*b"\r\n\r\n") {
            last_four = last_four << 8 | u32::from(at_once(self.pipe.end.read_u8())?.ok()?);
        }
        let protocol = response.headers.get(UPGRADE);
        let is_websocket =
            protocol.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
        Some(Box::new(Tunnel::new(self.pipe, is_websocket)))
    }
}

/// Polls a future that has all that it needs, whatever is left of the task's budget.
fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(tokio::task::unconstrained(future)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
