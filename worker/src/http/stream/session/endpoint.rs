//! A route that opens sessions, and takes them over from other workers.

use std::fmt;

use http::Method;
use tine_shared::settings::Settings;

use super::live::{Live, SavedStream};
use super::stream_state::{Clocks, Framing, StreamState};
use super::websocket::Decoder;
use super::{Session, handshake};
use crate::http::request::service::Outcome;
use crate::http::response::Response;
use crate::http::router::handler::{Action, Erased, Handler};
use crate::http::router::request::Request;
use crate::http::stream::Stream;
use crate::{Error, Result, State, catch_handler, decode_whole};

/// What the function that opens a session may return: a [`Session`], or a `Result` of one.
///
/// An error is answered as a handler's is, so a [`Refusal`](crate::Refusal) can turn a client away.
pub trait IntoSession {
    /// The session's type.
    type Session: Session;

    /// The session, or why there is none.
    fn into_session(self) -> Result<Self::Session>;
}

impl<S: Session> IntoSession for S {
    type Session = S;

    fn into_session(self) -> Result<S> {
        Ok(self)
    }
}

impl<S: Session, E: Into<Error>> IntoSession for Result<S, E> {
    type Session = S;

    fn into_session(self) -> Result<S> {
        self.map_err(Into::into)
    }
}

/// `Send + Sync` with the feature `tower`, since a worker's event loops then share their sessions' routes.
#[cfg(feature = "tower")]
pub trait SharedByLoops: Send + Sync {}
#[cfg(feature = "tower")]
impl<T: Send + Sync> SharedByLoops for T {}

/// Any type, since a worker has one event loop.
#[cfg(not(feature = "tower"))]
pub trait SharedByLoops {}
#[cfg(not(feature = "tower"))]
impl<T> SharedByLoops for T {}

trait OpenFn<S>: Fn(&Request) -> Result<S> + SharedByLoops {}
impl<S, F: Fn(&Request) -> Result<S> + SharedByLoops> OpenFn<S> for F {}

/// What a session has besides its callbacks, if it drives a future.
pub(crate) struct Polling<S: Session> {
    /// It is called when that is woken, or output has been written.
    pub poll: fn(&mut S, &mut super::Client<'_, S>),
    /// Whether its state cannot be saved just now.
    pub is_busy: fn(&S) -> bool,
}

/// A [`Handler`] for `GET` that serves a WebSocket or an event stream, with a context.
#[must_use]
pub struct Endpoint<S: Session> {
    pub(super) context: S::Context,
    pub(crate) polling: Option<Polling<S>>,
    open: Box<dyn OpenFn<S>>,
    is_websocket: bool,
    subprotocols: Vec<String>,
}

impl<S: Session> Endpoint<S> {
    /// A WebSocket. `open` makes each connection's session, on the event loop.
    ///
    /// Browsers let any site open a WebSocket with the user's cookies. If those mean something,
    /// check the `origin` header in `open`.
    pub fn websocket<R: IntoSession<Session = S>>(
        context: S::Context,
        open: impl Fn(&Request) -> R + SharedByLoops + 'static,
    ) -> Self {
        let open = Box::new(move |request: &Request| open(request).into_session());
        Self { context, polling: None, open, is_websocket: true, subprotocols: Vec::new() }
    }

    /// A stream of server-sent events. `open` makes each connection's session, on the event loop.
    pub fn sse<R: IntoSession<Session = S>>(
        context: S::Context,
        open: impl Fn(&Request) -> R + SharedByLoops + 'static,
    ) -> Self {
        Self { is_websocket: false, ..Self::websocket(context, open) }
    }

    /// Sets the subprotocols that the WebSocket speaks. The first that the client offers is chosen.
    pub fn subprotocols(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { subprotocols: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Rebuilds a session that another worker has saved.
    pub(super) fn decode(
        &self,
        state: &State,
        was_websocket: bool,
        settings: &Settings,
    ) -> Result<S> {
        if self.is_websocket != was_websocket {
            return Err("it has changed between WebSocket and SSE".into());
        }
        if settings.allow_state_loss { state.decode() } else { decode_whole(state) }
    }
}

impl<S: Session<Context: SharedByLoops>> Handler for Endpoint<S> {}

impl<S: Session<Context: SharedByLoops>> crate::http::router::handler::Erase for Endpoint<S> {
    fn erase(self) -> Erased {
        Erased(Action::Session(Box::leak(Box::new(self))))
    }
}

impl<S: Session> fmt::Debug for Endpoint<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Endpoint")
            .field("is_websocket", &self.is_websocket)
            .finish_non_exhaustive()
    }
}

/// An [`Endpoint`] of any type.
pub(crate) trait Opener: SharedByLoops {
    /// The name of its session's type.
    fn kind(&self) -> &'static str;

    /// Makes the session and the head that opens its stream, or else the refusal.
    fn open(&'static self, request: Request, route: &'static str) -> Outcome;

    fn restore(
        &'static self,
        request: Request,
        route: &'static str,
        saved: SavedStream,
    ) -> Result<Box<dyn Stream>>;
}

impl<S: Session<Context: SharedByLoops>> Opener for Endpoint<S> {
    fn kind(&self) -> &'static str {
        std::any::type_name::<S>()
    }

    fn open(&'static self, request: Request, route: &'static str) -> Outcome {
        let (response, framing) = if self.is_websocket {
            match handshake::websocket(&request, &self.subprotocols) {
                Ok((response, subprotocol)) => {
                    (response, Framing::WebSocket { decoder: Decoder::default(), subprotocol })
                }
                Err(refusal) => return Outcome::from(*refusal),
            }
        } else if request.mounted.as_ref().is_some_and(|own| own.version == http::Version::HTTP_2) {
            (handshake::sse(), Framing::RelayedSse)
        } else {
            (handshake::sse(), Framing::Sse { is_chunked: !request.line.is_http_10 })
        };
        let session = match catch_handler(|| (self.open)(&request)).flatten() {
            Ok(_) if request.method() == Method::HEAD => return response.into(),
            Ok(session) => session,
            Err(error) => return Response::for_error(error).into(),
        };
        let state = StreamState::new(request, route, framing, Clocks::default());
        let live = Live { session, endpoint: self, state };
        Outcome { stream: Some(Box::new(live)), ..response.into() }
    }

    fn restore(
        &'static self,
        request: Request,
        route: &'static str,
        saved: SavedStream,
    ) -> Result<Box<dyn Stream>> {
        let was_websocket = saved.framing.is_websocket();
        let session = self.decode(&saved.session, was_websocket, request.worker().settings())?;
        let state = StreamState::new(request, route, saved.framing, saved.clocks);
        let state = StreamState { place: saved.place, resumable: saved.resumable, ..state };
        Ok(Box::new(Live::<S> { session, endpoint: self, state }))
    }
}
