//! Handlers, and where each kind runs.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use crate::http::response::{IntoResponse, Response};
use crate::http::router::request::Request;
use crate::http::rules;
use crate::http::stream::session::Opener;
use crate::{Completion, Serial, SerialError, catch_handler};

pub(crate) type Blocking = dyn Fn(Request) -> Response + Send + Sync;
type Deferring = dyn Fn(Request, Completion<Response>) -> Arc<SerialCall>;

/// What a route does with a request.
pub(crate) enum Action {
    Inline(RefCell<Box<dyn FnMut(Request) -> Response>>),
    Pooled(Box<Blocking>),
    Streamed {
        limit: u64,
        handler: Box<Blocking>,
    },
    Session(&'static dyn Opener),
    /// It answers through the completion, from another thread.
    Deferred(Box<Deferring>),
}

mod sealed {
    /// An [`Action`](super::Action) that can appear in a public trait.
    #[allow(missing_debug_implementations)]
    pub struct Erased(pub(crate) super::Action);

    pub trait Erase {
        fn erase(self) -> Erased;
    }
}
pub(crate) use sealed::{Erase, Erased};

/// What a route can be given.
///
/// Any `Fn(Request) -> impl IntoResponse` is one. It runs on the pool, so it may block, and gets
/// the whole body, of up to `max-body`. [`inline`], [`streamed`], [`serial`] and
/// [`Endpoint`](crate::Endpoint) make the other kinds.
#[diagnostic::on_unimplemented(
    note = "a handler is a `Fn(Request) -> impl IntoResponse` that is `Send + Sync + 'static`"
)]
pub trait Handler: Erase + 'static {}

impl Handler for Erased {}

impl<F: Fn(Request) -> R + Send + Sync + 'static, R: IntoResponse> Handler for F {}

impl Erase for Erased {
    fn erase(self) -> Self {
        self
    }
}

impl<F, R> Erase for F
where
    F: Fn(Request) -> R + Send + Sync + 'static,
    R: IntoResponse,
{
    fn erase(self) -> Erased {
        Erased(Action::Pooled(Box::new(move |request| self(request).into_response())))
    }
}

/// A handler for `/metrics`: `router.get("/metrics", inline(tine::metrics))`.
pub fn metrics(request: Request) -> Response {
    Response::typed("text/plain; version=0.0.4; charset=utf-8", request.worker().metrics())
}

/// Runs `handler` on the event loop itself, which is faster than the pool and needs no `Send`.
///
/// It must never wait: while it runs, its worker serves nobody else.
pub fn inline<R: IntoResponse>(mut handler: impl FnMut(Request) -> R + 'static) -> impl Handler {
    // Caught in here, where the handler's type is known, a panic's guard costs no copies.
    let guarded = move |request| catch_handler(|| handler(request).into_response()).into_response();
    Erased(Action::Inline(RefCell::new(Box::new(guarded))))
}

/// Runs `handler` on the pool as soon as the head has arrived, to read the body through
/// [`Request::reader`] in constant memory. `limit`, in bytes, takes the place of `max-body`.
///
/// A slow client holds a thread all that time, for up to `body-timeout` per pause. So streamed
/// routes have `threads` of their own, and cannot take those of the other routes.
pub fn streamed<R: IntoResponse>(
    limit: u64,
    handler: impl Fn(Request) -> R + Send + Sync + 'static,
) -> impl Handler {
    Erased(Action::Streamed {
        limit,
        handler: Box::new(move |request| handler(request).into_response()),
    })
}

/// Runs `handler` on the thread that owns `state`, one request at a time. A request that finds
/// its queue full, or that passes its deadline, gets 503.
pub fn serial<S: 'static, R: IntoResponse + 'static, F>(
    state: &Serial<S>,
    handler: F,
) -> impl Handler + use<S, R, F>
where
    F: Fn(&mut S, Request) -> R + Send + Sync + 'static,
{
    let handler: &F = Box::leak(Box::new(handler));
    let state = state.clone();
    Erased(Action::Deferred(Box::new(move |request, completion| {
        let call = Arc::new(SerialCall {
            request: Mutex::new(Some(request)),
            completion: Mutex::new(Some(completion)),
        });
        let (beginning, ending) = (Arc::clone(&call), Arc::clone(&call));
        state.call(
            move |state| {
                take(&beginning.request).map(|request| handler(state, request).into_response())
            },
            move |outcome| {
                // Without a response it has been withdrawn, and the completion with it.
                if let Some(outcome) = outcome.transpose()
                    && let Some(completion) = take(&ending.completion)
                {
                    completion.complete(outcome.or_else(refuse_serial));
                }
            },
        );
        call
    })))
}

fn refuse_serial(error: SerialError) -> crate::Result<Response> {
    match error {
        SerialError::Failed(cause) => Err(cause),
        error => Ok(rules::refuse(rules::unavailable(error.to_string()))),
    }
}

/// A request for a serial handler. Whoever takes it first decides whether it runs.
pub(crate) struct SerialCall {
    request: Mutex<Option<Request>>,
    completion: Mutex<Option<Completion<Response>>>,
}

impl SerialCall {
    pub fn has_begun(&self) -> bool {
        !self.request.lock().is_ok_and(|request| request.is_some())
    }

    /// Drops the request and its completion, unless it has begun. Returns whether it did.
    pub fn withdraw(&self) -> bool {
        take(&self.request).is_some() && take(&self.completion).is_some()
    }
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}
