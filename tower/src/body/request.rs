//! A request's body, and the rules that it is held to: `max-body`, `max-buffered`, `body-timeout`.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, StatusCode};
use hyper::body::{Frame, Incoming, SizeHint};
use tine_http::{Account, App, Refusal, Response, Upload, rules};
use tokio::time::Sleep;

use crate::AsyncWorker;
use crate::grpc::{self, Messages};

/// Replaces `max-body` for one request, before its body is read. A route that streams its body
/// calls this, in its handler or in a middleware. A body that may be larger than `max-body` is taken
/// to be streamed, and does not count toward `max-buffered`.
pub fn set_body_limit<B>(request: &Request<B>, bytes: u64) {
    if let Some(rules) = request.extensions().get::<Arc<BodyRules>>() {
        rules.limit.store(bytes, Relaxed);
    }
}

/// What one body is allowed, and the refusal if it has broken a rule.
pub(crate) struct BodyRules {
    limit: AtomicU64,
    /// The application is taken to hold what it has read, until it has answered.
    account: Mutex<Option<Account>>,
    refusal: OnceLock<Refusal>,
}

impl BodyRules {
    pub fn refusal(&self) -> Option<Response> {
        self.refusal.get().cloned().map(rules::refuse)
    }

    pub fn take_account(&self) -> Option<Account> {
        self.account().take()
    }

    fn account(&self) -> MutexGuard<'_, Option<Account>> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) enum Source {
    /// The engine times its pauses.
    Http1(Upload),
    Http2(Incoming),
}

impl Source {
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2(body) => body.size_hint(),
        }
    }
}

/// The body for the application, and its rules, which `head` gets too.
pub(crate) fn with_rules(
    source: Source,
    head: &mut Parts,
    worker: AsyncWorker,
    app: &'static App,
) -> (Body, Option<Arc<BodyRules>>) {
    let length = source.size_hint().exact().and_then(|length| length.try_into().ok());
    let rules = Arc::new(BodyRules {
        limit: AtomicU64::new(worker.settings().max_body as u64),
        account: Mutex::new(Some(app.open_account(length))),
        refusal: OnceLock::new(),
    });
    head.extensions.insert(Arc::clone(&rules));
    let body = RequestBody {
        source,
        worker,
        rules: Arc::clone(&rules),
        messages: grpc::is_call(head).then(|| Messages::new(app.buffer_limit())),
        given: 0,
        held: None,
        timeout: None,
    };
    (Body::new(body), Some(rules))
}

struct RequestBody {
    source: Source,
    worker: AsyncWorker,
    rules: Arc<BodyRules>,
    /// Set for as long as it looks like a gRPC call, which may rightly be endless or quiet.
    messages: Option<Messages>,
    given: u64,
    /// What has arrived, and waits for room within `max-buffered`.
    held: Option<Bytes>,
    /// Runs while it waits for that, or for an HTTP/2 client.
    timeout: Option<Pin<Box<Sleep>>>,
}

impl RequestBody {
    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Refusal>> {
        if self.held.is_none() {
            self.check_size(self.source.size_hint().lower())?;
            let data = match ready!(self.poll_source(context))?.map(Frame::into_data) {
                Some(Ok(data)) => data,
                Some(Err(trailers)) => return Poll::Ready(Ok(Some(trailers))),
                None => return Poll::Ready(Ok(None)),
            };
            if let Some(messages) = &mut self.messages
                && !messages.follow(&data)?
            {
                self.messages = None;
            }
            self.check_size(data.len() as u64)?;
            self.held = Some(data);
        }
        ready!(self.poll_room(context))?;
        self.timeout = None;
        self.given += self.held_length() as u64;
        Poll::Ready(Ok(self.held.take().map(Frame::data)))
    }

    fn held_length(&self) -> usize {
        self.held.as_ref().map_or(0, Bytes::len)
    }

    fn check_size(&self, more: u64) -> Result<(), Refusal> {
        let limit = self.rules.limit.load(Relaxed);
        let is_within = self.messages.is_some() || self.given.saturating_add(more) <= limit;
        if is_within { Ok(()) } else { Err(rules::body_too_large(limit)) }
    }

    fn poll_source(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Refusal>> {
        let body = match &mut self.source {
            Source::Http1(body) => {
                return Pin::new(body).poll_frame(context).map(Option::transpose);
            }
            Source::Http2(body) => body,
        };
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(context) {
            self.timeout = None;
            let malformed =
                |error: hyper::Error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string());
            return Poll::Ready(frame.transpose().map_err(malformed));
        }
        if self.messages.is_some() {
            return Poll::Pending;
        }
        let timeout = self
            .timeout
            .get_or_insert_with(|| self.worker.sleep(self.worker.settings().body_timeout));
        timeout.as_mut().poll(context).map(|()| Err(rules::body_too_slow()))
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let settings = self.worker.settings();
        let is_streamed =
            self.messages.is_some() || self.rules.limit.load(Relaxed) > settings.max_body as u64;
        let wake = || {
            let waker = context.waker().clone();
            Box::new(|| waker.wake()) as _
        };
        let may_grow =
            |account: &mut Account| account.may_grow(self.given as usize, self.held_length(), wake);
        if is_streamed || self.rules.account().as_mut().is_none_or(may_grow) {
            return Poll::Ready(Ok(()));
        }
        // A stream of HTTP/2 that waited would use up its connection's window, and hold up the
        // very bodies that it waits for.
        let Source::Http1(upload) = &self.source else {
            return Poll::Ready(Err(rules::overloaded()));
        };
        if let Poll::Ready(refusal) = upload.poll_failure(context) {
            return Poll::Ready(Err(refusal));
        }
        let timeout = self.timeout.get_or_insert_with(|| self.worker.sleep(settings.queue_timeout));
        timeout.as_mut().poll(context).map(|()| Err(rules::overloaded()))
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        // As hyper's does, it ends after its error. A reader that passes over errors would spin otherwise.
        if self.rules.refusal.get().is_some() {
            return Poll::Ready(None);
        }
        let outcome = ready!(self.poll_next(context));
        if let Err(refusal) = &outcome {
            let _ = self.rules.refusal.set(refusal.clone());
            drop(self.rules.take_account());
        }
        Poll::Ready(outcome.transpose())
    }

    fn is_end_stream(&self) -> bool {
        let has_ended = match &self.source {
            Source::Http1(body) => body.is_end_stream(),
            Source::Http2(body) => body.is_end_stream(),
        };
        // A body that has been refused must not pass for a whole one.
        has_ended && self.held.is_none() && self.rules.refusal.get().is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.source.size_hint().exact();
        let rest = rest.map(|rest| rest.saturating_add(self.held_length() as u64));
        rest.map(SizeHint::with_exact).unwrap_or_default()
    }
}
