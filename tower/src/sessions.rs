//! tine's movable sessions as axum routes.
//!
//! A request passes the application's middleware, and its route answers with a marker. The engine
//! then takes the connection from hyper, and gives it to the embedded reactor.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderMap, Request, Response, Version};
use hyper::body::Frame;
use tine_http::{Client, Session};
use tine_worker::{Adoptee, Result};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;

use crate::peer::Peer;
use crate::{AsyncWorker, catch_future};

thread_local! {
    static MOUNTED: RefCell<tine_http::Router> = RefCell::default();
}

pub(crate) fn take_mounted() -> tine_http::Router {
    MOUNTED.take()
}

impl AsyncWorker {
    /// Turns the WebSockets and event streams of `sessions` into axum routes, to be merged into
    /// the application's router. Call it during set-up.
    ///
    /// Middleware applies as to any route. The session sees the headers that it has added to the
    /// request, and the client those that it adds to the response.
    pub fn mount<S: Clone + Send + Sync + 'static>(
        self,
        sessions: tine_http::Router,
    ) -> axum::Router<S> {
        let paths = MOUNTED.with_borrow_mut(|mounted| mounted.absorb_streams(sessions));
        paths.iter().fold(axum::Router::new(), |router, path| {
            router.route(path, axum::routing::get(ask_for_takeover))
        })
    }
}

/// Lets a [`Session`] on the tower engine wait for a future.
pub trait ClientExt<S: Session> {
    /// Like [`Client::offload`], for a future, which runs on the worker's runtime.
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    );
}

impl<S: Session> ClientExt<S> for Client<'_, S> {
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    ) {
        let completion = self.defer(done);
        tokio::spawn(async { completion.complete(catch_future(pin!(work)).await) });
    }
}

/// A request for a session, as the reactor will parse it, and headers for its response.
#[derive(Clone)]
pub(crate) struct Takeover {
    pub head: Vec<u8>,
    pub headers: HeaderMap,
}

impl Takeover {
    pub fn asked_for(response: &mut Response<Body>) -> Option<Self> {
        // A middleware that changes the status has turned the request down.
        let Self { head, .. } =
            response.extensions_mut().remove().filter(|_| response.status().is_success())?;
        // This is the length of the marker, and not of the stream.
        response.headers_mut().remove(CONTENT_LENGTH);
        Some(Self { head, headers: std::mem::take(response.headers_mut()) })
    }
}

async fn ask_for_takeover(request: Request<Body>) -> Response<Body> {
    // HTTP/1.0 has no chunks, so that is what `relay` can pass on as it is.
    let version = if request.version() == Version::HTTP_11 { "1.1" } else { "1.0" };
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let mut head = format!("{} {target} HTTP/{version}\r\n", request.method()).into_bytes();
    for (name, value) in request.headers() {
        head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    let mut response = Response::default();
    response.extensions_mut().insert(Takeover { head, headers: HeaderMap::new() });
    response
}

/// An HTTP/2 stream has no socket of its own, so its session runs behind a socket pair.
pub(crate) async fn relay(peer: &Peer, takeover: Takeover) -> Result<Response<Body>> {
    let (ours, theirs) = UnixStream::pair()?;
    peer.hub.take_over(
        Adoptee::new(OwnedFd::from(theirs.into_std()?).into(), peer.address, Vec::new(), None),
        takeover,
    );

    let (mut reader, mut head) = (BufReader::with_capacity(4096, ours), Vec::new());
    while reader.read_until(b'\n', &mut head).await? > b"\r\n".len() {}
    let mut headers = vec![httparse::EMPTY_HEADER; head.split(|&byte| byte == b'\n').count()];
    let mut parsed = httparse::Response::new(&mut headers);
    parsed.parse(&head)?;
    let response = Response::builder().status(parsed.code.ok_or("the session gave no response")?);
    let is_kept = |header: &&httparse::Header<'_>| {
        CONNECTION != header.name && CONTENT_LENGTH != header.name && header.name != "upgrade"
    };
    let response = parsed
        .headers
        .iter()
        .filter(is_kept)
        .fold(response, |response, header| response.header(header.name, header.value));
    Ok(response.body(Body::new(Relayed(reader)))?)
}

struct Relayed(BufReader<UnixStream>);

impl HttpBody for Relayed {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        let data = Bytes::copy_from_slice(ready!(Pin::new(&mut self.0).poll_fill_buf(context))?);
        self.0.consume(data.len());
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    }
}
