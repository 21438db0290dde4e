//! A request's body: its size limit, its timeout, and what happens if nobody reads it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, StatusCode};
use hyper::body::{Frame, Incoming, SizeHint};
use tine_http::Refusal;
use tine_http::rules::{SKIP_LIMIT, body_too_large, body_too_slow};
use tine_worker::Error;
use tokio::time::Sleep;

use crate::AsyncWorker;
use crate::flow::Busy;
use crate::peer::Peer;

/// Replaces `max-body` for one request, before its body is read. A route that streams its body
/// calls this, in its handler or in a middleware.
pub fn set_body_limit<B>(request: &Request<B>, bytes: u64) {
    if let Some(verdict) = request.extensions().get::<Arc<Verdict>>() {
        verdict.limit.store(bytes, Relaxed);
    }
}

/// The limit on one body, and the refusal if it has broken a rule.
pub(crate) struct Verdict {
    limit: AtomicU64,
    refusal: OnceLock<Refusal>,
}

impl Verdict {
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal.get().cloned()
    }
}

pub(crate) fn wrap(
    request: Request<Incoming>,
    peer: &Peer,
) -> (Request<Body>, Option<Arc<Verdict>>) {
    if request.body().is_end_stream() {
        return (request.map(|_| Body::empty()), None);
    }
    // tonic limits each message.
    if peer.is_grpc_call(&request) {
        return (request.map(Body::new), None);
    }
    let worker = peer.hub.worker;
    let verdict = Arc::new(Verdict {
        limit: AtomicU64::new(worker.settings().max_body as u64),
        refusal: OnceLock::new(),
    });
    let may_skip = !request.headers().contains_key(EXPECT);
    let busy = (!peer.is_http_2.get()).then(|| peer.flow.occupy());
    let mut request = request.map(|body| {
        Body::new(Inbound {
            body: Some(body),
            busy,
            may_skip,
            worker,
            verdict: Arc::clone(&verdict),
            seen: 0,
            pause: None,
        })
    });
    request.extensions_mut().insert(Arc::clone(&verdict));
    (request, Some(verdict))
}

struct Inbound {
    body: Option<Incoming>,
    /// Held until an HTTP/1.1 body has ended. Before then, hyper's buffer may hold a part of it,
    /// which another worker would take for a request.
    busy: Option<Busy>,
    may_skip: bool,
    worker: AsyncWorker,
    verdict: Arc<Verdict>,
    seen: u64,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Inbound {
    fn refuse(&mut self, refusal: Refusal) -> Error {
        self.may_skip = false;
        self.release();
        self.verdict.refusal.get_or_init(|| refusal).clone().into()
    }

    /// Lets go of the body: after skipping the rest of it, or by having the connection end.
    fn release(&mut self) {
        let (Some(mut body), Some(busy)) = (self.body.take(), self.busy.take()) else { return };
        if !self.may_skip || body.size_hint().upper().is_none_or(|rest| rest > SKIP_LIMIT) {
            return settle(busy, false);
        }
        let patience = self.worker.settings().body_timeout;
        self.worker.runtime().spawn(async move {
            let skipping = async {
                while let Some(Ok(_)) =
                    poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
                {
                }
            };
            let _ = tokio::time::timeout(patience, skipping).await;
            settle(busy, body.is_end_stream());
        });
    }
}

fn settle(busy: Busy, is_read: bool) {
    let flow = busy.0.clone();
    flow.lock().is_tainted |= !is_read;
    drop(busy);
    flow.wake();
}

impl HttpBody for Inbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = &mut *self;
        let limit = this.verdict.limit.load(Relaxed);
        let too_large = |this: &mut Self| this.refuse(body_too_large(limit));
        let Some(body) = &mut this.body else {
            return Poll::Ready(this.verdict.refusal().map(|refusal| Err(refusal.into())));
        };
        if this.seen.saturating_add(body.size_hint().lower()) > limit {
            return Poll::Ready(Some(Err(too_large(this))));
        }
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(context) else {
            let _runtime = this.worker.runtime().enter();
            let pause = this.pause.get_or_insert_with(|| {
                Box::pin(tokio::time::sleep(this.worker.settings().body_timeout))
            });
            ready!(pause.as_mut().poll(context));
            return Poll::Ready(Some(Err(this.refuse(body_too_slow()))));
        };
        this.pause = None;
        if (frame.is_none() || body.is_end_stream())
            && let Some(busy) = this.busy.take()
        {
            settle(busy, true);
        }
        let frame = frame.transpose().map_err(|error| {
            this.refuse(Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))
        })?;
        this.seen += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        Poll::Ready(if this.seen > limit { Some(Err(too_large(this))) } else { frame.map(Ok) })
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        self.release();
    }
}
