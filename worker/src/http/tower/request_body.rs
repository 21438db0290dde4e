//! A request's body, and the rules that it is held to: `max-body` and `max-buffered`.
//!
//! A gRPC call may rightly be endless, or silent between two messages. So there each message is a body.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::Request;
use http::request::Parts;
use http_body::{Frame, SizeHint};
use tokio::time::Sleep;

use super::AsyncWorker;
use crate::http::app::App;
use crate::http::refusal::Refusal;
use crate::http::request::budget::{Account, Budget};
use crate::http::request::grpc::{Messages, Resemblance};
use crate::http::request::upload::Upload;
use crate::http::response::Response;
use crate::http::rules;
use crate::lock;

/// Replaces `max-body` for one request, before its body is read. A route that streams its body
/// calls this, in its handler or in a middleware. A body that may be larger than `max-body` is taken
/// to be streamed, and does not count toward `max-buffered`.
pub fn set_body_limit<B>(request: &Request<B>, bytes: u64) {
    if let Some(rules) = request.extensions().get::<Arc<BodyRules>>() {
        rules.lock().own_limit = Some(bytes);
    }
}

/// What one body is allowed, and the refusal if it has broken a rule.
pub(crate) struct BodyRules(Mutex<Terms>);

#[derive(Default)]
struct Terms {
    own_limit: Option<u64>,
    /// That of its route, if tine can see one.
    pattern: Option<&'static str>,
    /// The application is taken to hold what it has read, until it has answered.
    account: Option<Account>,
    refusal: Option<Refusal>,
}

impl BodyRules {
    pub fn set_route(&self, pattern: &'static str) {
        self.lock().pattern = Some(pattern);
    }

    pub fn refusal(&self) -> Option<Response> {
        self.lock().refusal.clone().map(rules::refuse)
    }

    pub fn take_account(&self) -> Option<Account> {
        self.lock().account.take()
    }

    fn lock(&self) -> MutexGuard<'_, Terms> {
        lock(&self.0)
    }
}

/// The body for the application, and its rules, which `head` gets too.
#[inline]
pub(super) fn with_rules(
    upload: Option<Upload>,
    head: &mut Parts,
    grpc: Resemblance,
    worker: AsyncWorker,
    app: &App,
) -> (Body, Option<Arc<BodyRules>>) {
    let Some(upload) = upload else { return (Body::empty(), None) };
    let length = upload.size_hint().exact().and_then(|length| length.try_into().ok());
    let account = Some(app.budget.open(length, upload.share.as_ref()));
    let rules = Arc::new(BodyRules(Mutex::new(Terms { account, ..Terms::default() })));
    head.extensions.insert(Arc::clone(&rules));
    let body = RequestBody {
        upload,
        worker,
        budget: Arc::clone(&app.budget),
        rules: Arc::clone(&rules),
        grpc,
        call: None,
        given: 0,
        held: None,
        timeout: None,
    };
    (Body::new(body), Some(rules))
}

struct RequestBody {
    upload: Upload,
    worker: AsyncWorker,
    budget: Arc<Budget>,
    rules: Arc<BodyRules>,
    /// Until it is first read, by when its route is known.
    grpc: Resemblance,
    call: Option<Box<GrpcCall>>,
    given: u64,
    /// What has arrived, and waits for room within `max-buffered`.
    held: Option<Bytes>,
    /// Runs while it waits for that.
    timeout: Option<Pin<Box<Sleep>>>,
}

struct GrpcCall {
    messages: Messages,
    /// The number of a later message than the first, and its account while it is unfinished.
    later: Option<(u64, Account)>,
}

impl RequestBody {
    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Refusal>> {
        let Terms { own_limit, pattern, .. } = *self.rules.lock();
        if std::mem::replace(&mut self.grpc, Resemblance::None).is_call(pattern) {
            self.call = Some(Box::new(GrpcCall {
                messages: Messages::new(self.budget.limit()),
                later: None,
            }));
            self.upload.let_rest(true);
        }
        if self.held.is_none() {
            self.check_size(self.upload.size_hint().lower(), own_limit)?;
            let data = match ready!(Pin::new(&mut self.upload).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => data,
                Some(Err(trailers)) => return Poll::Ready(Ok(Some(trailers))),
                None => return Poll::Ready(Ok(None)),
            };
            self.follow_messages(&data)?;
            self.check_size(data.len() as u64, own_limit)?;
            self.held = Some(data);
        }
        if own_limit.is_none_or(|limit| limit <= self.worker.settings().max_body as u64) {
            ready!(self.poll_room(context))?;
        }
        self.timeout = None;
        self.given += self.held_length() as u64;
        Poll::Ready(Ok(self.held.take().map(Frame::data)))
    }

    /// A body that leaves gRPC's framing is an ordinary one from then on.
    fn follow_messages(&mut self, data: &[u8]) -> Result<(), Refusal> {
        let Some(call) = &mut self.call else { return Ok(()) };
        let is_framed = call.messages.follow(data)?;
        let Messages { count, length, .. } = call.messages;
        self.upload.let_rest(is_framed && call.messages.is_between_messages());
        if !is_framed {
            self.call = None;
        } else if count > 1 && call.messages.is_between_messages() {
            call.later = None;
        } else if count > 1 && call.later.as_ref().is_none_or(|(number, _)| *number != count) {
            call.later = Some((count, self.budget.open(Some(length), self.upload.share.as_ref())));
        }
        if is_framed && count > 1 {
            // The first may have been the whole request. Since it is not, the handler is done with it.
            drop(self.rules.take_account());
        }
        Ok(())
    }

    fn held_length(&self) -> usize {
        self.held.as_ref().map_or(0, Bytes::len)
    }

    fn check_size(&self, more: u64, own_limit: Option<u64>) -> Result<(), Refusal> {
        match own_limit.or(self.call.is_none().then_some(self.worker.settings().max_body as u64)) {
            Some(limit) if self.given.saturating_add(more) > limit => {
                Err(rules::body_too_large(limit))
            }
            Some(_) | None => Ok(()),
        }
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let wake = || {
            let waker = context.waker().clone();
            Box::new(|| waker.wake()) as _
        };
        let more = self.held_length();
        let has_room = match self.call.as_deref_mut() {
            Some(GrpcCall { messages, later: Some((_, account)) }) => {
                account.may_grow(messages.passed(), 0, wake)
            }
            Some(_) | None => self
                .rules
                .lock()
                .account
                .as_mut()
                .is_none_or(|account| account.may_grow(self.given as usize, more, wake)),
        };
        if has_room {
            return Poll::Ready(Ok(()));
        }
        if let Poll::Ready(refusal) = self.upload.poll_failure(context) {
            return Poll::Ready(Err(refusal));
        }
        let timeout = self
            .timeout
            .get_or_insert_with(|| self.worker.sleep(self.worker.settings().queue_timeout));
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
        if self.rules.lock().refusal.is_some() {
            return Poll::Ready(None);
        }
        let outcome = ready!(self.poll_next(context));
        if let Err(refusal) = &outcome {
            self.rules.lock().refusal = Some(refusal.clone());
            drop((self.rules.take_account(), self.call.take()));
        }
        Poll::Ready(outcome.transpose())
    }

    fn is_end_stream(&self) -> bool {
        // A body that has been refused must not pass for a whole one.
        self.upload.is_end_stream() && self.held.is_none() && self.rules.lock().refusal.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.upload.size_hint().exact();
        let rest = rest.map(|rest| rest.saturating_add(self.held_length() as u64));
        rest.map(SizeHint::with_exact).unwrap_or_default()
    }
}
