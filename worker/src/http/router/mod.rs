//! Finding the handler for a request.

pub mod handler;
mod head_copy;
pub mod request;

use std::cell::OnceCell;
use std::fmt;

use http::{Method, StatusCode};

use crate::http::refusal::Refusal;
use crate::http::response::{IntoResponse, Response};
use crate::http::router::handler::{Action, Erased, Handler};
use crate::http::router::request::Request;
use crate::http::rules;
use crate::http::stream::session::{Endpoint, IntoSession, Opener, Session, SharedByLoops};
use crate::{RouteMeter, Worker};

/// Maps methods and paths to handlers.
///
/// A path may hold parameters, `/orders/{id}`, and end in a wildcard, `/files/{*rest}`. A path
/// without a route gets 404, and a method without one 405. A path that is malformed, or conflicts
/// with another, fails the worker's start.
#[derive(Default)]
#[must_use]
pub struct Router {
    paths: matchit::Router<usize>,
    routes: Vec<Route>,
    fallback: Option<Action>,
    /// Routers that take its place, each on the listeners of one name.
    listeners: Vec<(String, Router)>,
    mistake: Option<String>,
}

struct Route {
    pattern: String,
    /// Made at its first request, so that the metrics have no routes that nobody uses.
    meter: OnceCell<&'static RouteMeter>,
    actions: Vec<(Method, Action)>,
}

/// A route that can be mounted. Unlike a router, it can be sent to each event loop.
#[derive(Clone)]
pub(crate) struct StreamRoute {
    method: Method,
    pub pattern: String,
    opener: &'static dyn Opener,
}

/// The route that a request is on.
pub(crate) struct Found<'a> {
    pub pattern: &'a str,
    pub action: &'a Action,
    pub params: Vec<(String, Vec<u8>)>,
    /// The fallback has none.
    meter: Option<&'a OnceCell<&'static RouteMeter>>,
}

impl Found<'_> {
    #[inline]
    pub fn meter(&self, worker: Worker) -> Option<&'static RouteMeter> {
        Some(self.meter?.get_or_init(|| worker.route_meter(self.pattern)))
    }
}

macro_rules! method_routes {
    ($($name:ident => $method:ident,)+) => {$(
        #[doc = concat!("Routes `", stringify!($method), "` requests for `path` to `handler`.")]
        pub fn $name(self, path: &str, handler: impl Handler) -> Self {
            self.route(Method::$method, path, handler)
        }
    )+};
}

impl Router {
    /// A router without routes.
    pub fn new() -> Self {
        Self::default()
    }

    method_routes! {
        get => GET,
        post => POST,
        put => PUT,
        patch => PATCH,
        delete => DELETE,
    }

    /// Routes requests with any one method.
    pub fn route(mut self, method: Method, path: &str, handler: impl Handler) -> Self {
        if let Err(cause) = self.insert(method.clone(), path, handler.erase().0) {
            self.mistake.get_or_insert(format!("cannot add the route {method} {path}: {cause}"));
        }
        self
    }

    /// Serves a WebSocket at `path`. `open` makes each connection's [`Session`], on the event loop.
    /// For a context or subprotocols, see [`Endpoint`].
    pub fn websocket<R>(
        self,
        path: &str,
        open: impl Fn(&Request) -> R + SharedByLoops + 'static,
    ) -> Self
    where
        R: IntoSession<Session: Session<Context = ()>>,
    {
        self.get(path, Endpoint::websocket((), open))
    }

    /// Serves server-sent events at `path`, as [`websocket`](Self::websocket) does a WebSocket.
    pub fn sse<R>(self, path: &str, open: impl Fn(&Request) -> R + SharedByLoops + 'static) -> Self
    where
        R: IntoSession<Session: Session<Context = ()>>,
    {
        self.get(path, Endpoint::sse((), open))
    }

    /// Gives `handler` the requests whose path has no route, in place of the 404.
    pub fn fallback(self, handler: impl Handler) -> Self {
        Self { fallback: Some(handler.erase().0), ..self }
    }

    /// Gives the listeners called `name` routes of their own. They serve no others, and no other listener
    /// serves these. `--bind admin=127.0.0.1:9000` makes such a listener.
    pub fn listener(mut self, name: &str, routes: Router) -> Self {
        if !routes.listeners.is_empty() || self.listeners.iter().any(|(other, _)| other == name) {
            self.mistake.get_or_insert(format!("the listener {name} has been given routes twice"));
        }
        self.mistake = self.mistake.or(routes.mistake.clone());
        self.listeners.push((name.to_owned(), routes));
        self
    }

    pub(crate) fn listener_names(&self) -> Vec<String> {
        self.listeners.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The route of exactly this `path`, for a health check: the listener's own, or else the public one.
    pub(crate) fn find_health(&self, listener: Option<&str>, path: &str) -> Option<Found<'_>> {
        let mut found = [self.for_listener(listener), self].into_iter();
        found.find_map(|router| {
            router.find(&Method::GET, path).ok().filter(|found| found.pattern == path)
        })
    }

    #[inline]
    pub(crate) fn for_listener(&self, name: Option<&str>) -> &Self {
        self.listeners
            .iter()
            .find(|(own, _)| Some(own.as_str()) == name)
            .map_or(self, |(_, routes)| routes)
    }

    fn insert(&mut self, method: Method, path: &str, action: Action) -> Result<(), String> {
        if !path.starts_with('/') {
            return Err("a path starts with /".to_owned());
        }
        let known = self.routes.iter().position(|route| route.pattern == path);
        let index = known.unwrap_or(self.routes.len());
        if known.is_none() {
            self.paths.insert(path, index).map_err(|error| error.to_string())?;
            self.routes.push(Route {
                pattern: path.to_owned(),
                meter: OnceCell::new(),
                actions: Vec::new(),
            });
        }
        let actions = &mut self.routes[index].actions;
        if actions.iter().any(|(other, _)| *other == method) {
            return Err("it has been added before".to_owned());
        }
        actions.push((method, action));
        Ok(())
    }

    /// The routes of a router that is to be mounted, which may hold only streams.
    pub(crate) fn into_streams(self) -> Result<Vec<StreamRoute>, String> {
        self.check()?;
        if !self.listeners.is_empty() {
            return Err("cannot mount a listener's routes: use AsyncWorker::listener".to_owned());
        }
        let mut streams = Vec::new();
        for Route { pattern, actions, .. } in self.routes {
            for (method, action) in actions {
                let Action::Session(opener) = action else {
                    return Err(format!(
                        "cannot mount the route {pattern}: only WebSockets and event streams can be"
                    ));
                };
                streams.push(StreamRoute { method, pattern: pattern.clone(), opener });
            }
        }
        Ok(streams)
    }

    /// The reverse of [`into_streams`](Self::into_streams).
    pub(crate) fn of_streams(streams: &[StreamRoute]) -> Self {
        streams.iter().fold(Self::new(), |router, StreamRoute { method, pattern, opener }| {
            router.route(method.clone(), pattern, Erased(Action::Session(*opener)))
        })
    }

    /// The stream that `request` would open.
    pub(crate) fn find_stream(&self, request: &Request) -> Option<(&dyn Opener, Found<'_>)> {
        let found =
            self.for_listener(request.listener()).find(request.method(), request.path()).ok()?;
        let Action::Session(opener) = found.action else { return None };
        Some((*opener, found))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.mistake.clone().map_or(Ok(()), Err)
    }

    /// The error is the 404 or the 405.
    #[inline(always)]
    pub(crate) fn find(&self, method: &Method, path: &str) -> Result<Found<'_>, Box<Response>> {
        let Ok(matched) = self.paths.at(path) else {
            let not_found = || Box::new(rules::not_found().into_response());
            return self
                .fallback
                .as_ref()
                .map(|action| Found { pattern: "*", action, params: Vec::new(), meter: None })
                .ok_or_else(not_found);
        };
        let route = &self.routes[*matched.value];
        let action = route
            .action(method)
            .or_else(|| route.action(&Method::GET).filter(|_| method == Method::HEAD));
        let decode = |(key, value): (&str, &str)| {
            (key.to_owned(), percent_encoding::percent_decode_str(value).collect())
        };
        Ok(Found {
            pattern: &route.pattern,
            meter: Some(&route.meter),
            action: action.ok_or_else(|| Box::new(route.method_not_allowed()))?,
            params: if matched.params.is_empty() {
                Vec::new()
            } else {
                matched.params.iter().map(decode).collect()
            },
        })
    }
}

impl Route {
    #[inline]
    fn action(&self, method: &Method) -> Option<&Action> {
        self.actions.iter().find(|(own, _)| own == method).map(|(_, action)| action)
    }

    fn method_not_allowed(&self) -> Response {
        let mut allowed: Vec<_> = self.actions.iter().map(|(method, _)| method.as_str()).collect();
        if allowed.contains(&"GET") && !allowed.contains(&"HEAD") {
            allowed.push("HEAD");
        }
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed")
            .into_response()
            .header("allow", allowed.join(", "))
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.routes.iter().map(|route| &route.pattern)).finish()
    }
}
