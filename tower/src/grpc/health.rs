//! The standard gRPC health service at a stop. It is the application's, and tine overrules it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http::{HeaderMap, Request, Response};
use hyper::body::Frame;
use tine_worker::Phase;

use crate::AsyncWorker;
use crate::stream_end::Cue;

/// An uncompressed message of two bytes: `HealthCheckResponse { status: NOT_SERVING }`.
const NOT_SERVING: &[u8] = b"\0\0\0\0\x02\x08\x02";

pub(crate) const SERVICE: &str = "/grpc.health.v1.Health/";
pub(crate) const CHECK: &str = "/grpc.health.v1.Health/Check";

pub(crate) fn is_watch<B>(request: &Request<B>) -> bool {
    request.uri().path() == "/grpc.health.v1.Health/Watch"
}

pub(crate) fn is_check<B>(request: &Request<B>) -> bool {
    request.uri().path() == CHECK
}

/// The answer to a health check, if the server is stopping.
#[inline]
pub(crate) fn overrule_check<B>(
    request: &Request<B>,
    worker: AsyncWorker,
) -> Option<Response<Body>> {
    (worker.is_server_stopping() && is_check(request)).then(|| {
        let mut response =
            Response::new(Overruled::body(Body::empty(), worker, [Phase::Serving; 2]));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        response
    })
}

/// A watch says NOT_SERVING at lame duck. It ends with the worker, which it would otherwise hold up.
pub(crate) fn watch(body: Body, worker: AsyncWorker) -> Body {
    if body.is_end_stream() {
        body
    } else {
        Overruled::body(body, worker, [Phase::LameDuck, Phase::Retire])
    }
}

struct Overruled {
    own: Body,
    worker: AsyncWorker,
    /// When to take over from `own`, and when to end.
    warning: Option<Cue>,
    end: Option<Cue>,
}

impl Overruled {
    fn body(own: Body, worker: AsyncWorker, phases: [Phase; 2]) -> Body {
        let [warning, end] = phases.map(|phase| Some(Box::pin(worker.reaches(phase)) as Cue));
        Body::new(Self { own, worker, warning, end })
    }
}

impl HttpBody for Overruled {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(warning) = &mut self.warning {
            if warning.as_mut().poll(context).is_pending() {
                return Pin::new(&mut self.own).poll_frame(context);
            }
            self.warning = None;
            if self.worker.is_server_stopping() {
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(NOT_SERVING)))));
            }
        }
        let Some(end) = &mut self.end else { return Poll::Ready(None) };
        ready!(end.as_mut().poll(context));
        self.end = None;
        let ok = (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"));
        Poll::Ready(Some(Ok(Frame::trailers(HeaderMap::from_iter([ok])))))
    }
}
