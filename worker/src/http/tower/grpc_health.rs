//! The standard gRPC health service at a stop. It is the application's, and tine overrules it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Frame;

use super::AsyncWorker;
use super::gateway::{Call, convert};
use crate::http::request::grpc;
use crate::http::rules;
use crate::{Phase, Result};

type Cue = Pin<Box<dyn Future<Output = ()> + Send>>;

/// How messages and the status travel.
#[derive(Clone, Copy)]
enum Flavor {
    Plain,
    /// gRPC-Web has its trailers in the body, and its text form has all in base64.
    Web,
    WebText,
}

impl Flavor {
    fn of(content_type: &[u8]) -> Self {
        match content_type.strip_prefix(b"application/grpc-web") {
            Some([b'-', ..]) => Self::WebText,
            Some(_) => Self::Web,
            None => Self::Plain,
        }
    }

    /// An uncompressed message of two bytes: `HealthCheckResponse { status: NOT_SERVING }`.
    fn not_serving(self) -> Frame<Bytes> {
        Frame::data(Bytes::from_static(match self {
            Self::Plain | Self::Web => b"\0\0\0\0\x02\x08\x02",
            Self::WebText => b"AAAAAAIIAg==",
        }))
    }

    fn status_ok(self) -> Frame<Bytes> {
        match self {
            Self::Plain => {
                Frame::trailers(HeaderMap::from_iter([(grpc::STATUS, HeaderValue::from(0))]))
            }
            Self::Web => Frame::data(Bytes::from_static(b"\x80\0\0\0\x0fgrpc-status:0\r\n")),
            Self::WebText => Frame::data(Bytes::from_static(b"gAAAAA9ncnBjLXN0YXR1czowDQo=")),
        }
    }
}

/// From the stop signal on, a check says NOT_SERVING. So does a watch, which ends with the drain.
pub(super) fn overrule<F: 'static>(
    request: Request<Body>,
    worker: AsyncWorker,
    route: impl FnOnce(Request<Body>) -> Call<F>,
) -> Call<F>
where
    Call<F>: Future<Output = Result<Response<Body>>>,
{
    let content_type = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let flavor = Flavor::of(content_type);
    let overruled = move |own, phases: [Phase; 2]| {
        let [warning, end] = phases.map(|phase| Some(Box::pin(worker.reaches(phase)) as Cue));
        Body::new(Overruled { own, worker, flavor, warning, end })
    };
    match request.uri().path() {
        grpc::HEALTH_CHECK if worker.is_server_stopping() => {
            let head = crate::Response::new("").header(CONTENT_TYPE, content_type);
            let head =
                rules::allow_origin(head, request.headers().get(ORIGIN).map(HeaderValue::as_bytes));
            Call::ready(Ok(convert(head).map(|own| overruled(own, [Phase::Serving; 2]))))
        }
        grpc::HEALTH_WATCH => {
            let call = route(request);
            let watch = move |own: Body| {
                if own.is_end_stream() {
                    own
                } else {
                    overruled(own, [Phase::LameDuck, Phase::Drain])
                }
            };
            Call::boxed(async move { Ok(call.await?.map(watch)) })
        }
        _ => route(request),
    }
}

struct Overruled {
    own: Body,
    worker: AsyncWorker,
    flavor: Flavor,
    /// When to take over from `own`, and when to end.
    warning: Option<Cue>,
    end: Option<Cue>,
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
            if !self.worker.is_server_stopping() {
                // The worker only retires. At a stop, its drain will have the body polled.
                self.warning = Some(Box::pin(self.worker.reaches(Phase::Drain)));
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.warning = None;
            return Poll::Ready(Some(Ok(self.flavor.not_serving())));
        }
        let Some(end) = &mut self.end else { return Poll::Ready(None) };
        ready!(end.as_mut().poll(context));
        self.end = None;
        Poll::Ready(Some(Ok(self.flavor.status_ok())))
    }
}
