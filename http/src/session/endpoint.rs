//! A route that opens sessions, and takes them over from other workers.

use std::fmt;

use http::{HeaderMap, Method, StatusCode};
use tine_worker::{Error, Link, Result, catch_handler};

use super::live::{Live, SavedStream, Stream};
use super::tether::{Clocks, Framing, Tether};
use super::websocket::Decoder;
use super::{Session, handshake};
use crate::h1::encode::{self, Extent, Persistence};
use crate::h1::{field, head};
use crate::handler::{Action, Erased};
use crate::{App, Handler, Http, Request, Response};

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

type Open<S> = Box<dyn Fn(&Request) -> Result<S>>;

/// A [`Handler`] for `GET` that serves a WebSocket or an event stream, with a context.
#[must_use]
pub struct Endpoint<S: Session> {
    context: S::Context,
    open: Open<S>,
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
        open: impl Fn(&Request) -> R + 'static,
    ) -> Self {
        let open = Box::new(move |request: &Request| open(request).into_session());
        Self { context, open, is_websocket: true, subprotocols: Vec::new() }
    }

    /// A stream of server-sent events. `open` makes each connection's session, on the event loop.
    pub fn sse<R: IntoSession<Session = S>>(
        context: S::Context,
        open: impl Fn(&Request) -> R + 'static,
    ) -> Self {
        Self { is_websocket: false, ..Self::websocket(context, open) }
    }

    /// Sets the subprotocols that the WebSocket speaks. The first that the client offers is chosen.
    pub fn subprotocols(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { subprotocols: names.into_iter().map(Into::into).collect(), ..self }
    }
}

impl<S: Session> Handler for Endpoint<S> {
    fn erase(self) -> Erased {
        Erased(Action::Session(Box::new(self)))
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
pub(crate) trait Opener {
    /// Writes the head that opens the stream, with `headers` added, or returns the response to give in its place.
    fn open(
        &'static self,
        request: Request,
        headers: HeaderMap,
        route: &'static str,
        link: &mut Link<'_, Http>,
    ) -> Result<(StatusCode, Box<dyn Stream>), Box<Response>>;

    fn restore(
        &'static self,
        request: Request,
        route: &'static str,
        saved: SavedStream,
    ) -> Result<Box<dyn Stream>>;
}

impl<S: Session> Opener for Endpoint<S> {
    fn open(
        &'static self,
        request: Request,
        headers: HeaderMap,
        route: &'static str,
        link: &mut Link<'_, Http>,
    ) -> Result<(StatusCode, Box<dyn Stream>), Box<Response>> {
        let (mut response, framing, extent, persistence) = if self.is_websocket {
            let (response, subprotocol) = handshake::websocket(&request, &self.subprotocols)?;
            (
                response,
                Framing::WebSocket { decoder: Decoder::default(), subprotocol },
                Extent::Absent,
                Persistence::Upgrade,
            )
        } else {
            let extent = Extent::unknown(request.line.is_http_10);
            (
                handshake::sse(),
                Framing::Sse { is_chunked: extent == Extent::Chunked },
                extent,
                Persistence::Close,
            )
        };
        let session =
            catch_handler(|| (self.open)(&request)).flatten().map_err(Response::for_error)?;
        response.headers.extend(headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        if request.method() == Method::HEAD {
            return Err(Box::new(response));
        }
        // RFC 9110, section 7.8.
        let expects_continue = |(name, value): (&str, &[u8])| {
            name.eq_ignore_ascii_case("expect") && field::has_element(value, "100-continue")
        };
        if self.is_websocket && request.headers().any(expects_continue) {
            link.send(encode::CONTINUE);
        }
        let date = link.context().date.line(link.now());
        encode::write_head(link.output(), &response, extent, persistence, &date);
        let clocks = Clocks { timer: None, quiet_since: link.now(), is_pinged: false };
        let tether = Tether::new(request, route, framing, clocks);
        Ok((response.status, Box::new(Live { session, context: &self.context, tether })))
    }

    fn restore(
        &'static self,
        request: Request,
        route: &'static str,
        saved: SavedStream,
    ) -> Result<Box<dyn Stream>> {
        if self.is_websocket != matches!(saved.framing, Framing::WebSocket { .. }) {
            return Err("it has changed between WebSocket and SSE".into());
        }
        let tether = Tether::new(request, route, saved.framing, saved.clocks);
        Ok(Box::new(Live::<S> { session: saved.session.decode()?, context: &self.context, tether }))
    }
}

/// Rebuilds a stream on the route that its request would reach now.
pub(crate) fn restore(saved: SavedStream, app: &'static App) -> Result<Box<dyn Stream>> {
    let head = head::parse(&saved.head)?.ok_or("its request is incomplete")?;
    let mut request = Request::new(&saved.head, head.line, None, app.worker);
    let (opener, route) =
        app.router.find_stream(&mut request).ok_or("this release serves no stream there")?;
    opener.restore(request, route, saved)
}
