//! Finding a session's route among several routers: when a service passes a request on, and after a move.
//!
//! A router that is mounted under a prefix sees paths without it, and cannot know it. So the same path
//! may be in several routers, and a saved session says which was its own.

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{Extensions, HeaderName, HeaderValue, Version};
use serde::{Deserialize, Serialize};

use super::{Opener, SavedStream};
use crate::http::app::App;
use crate::http::refusal::Refusal;
use crate::http::request::service::Outcome;
use crate::http::response::{IntoResponse, Response};
use crate::http::router::Found;
use crate::http::router::request::Request;
use crate::http::rules;
use crate::http::stream::Stream;
use crate::http::syntax::head;
use crate::http::syntax::head::Framing;
use crate::{Caller, Listener, Result};

/// What a request has from the service that it has passed through.
pub(crate) struct Mounted {
    pub extensions: Extensions,
    pub version: Version,
    pub placement: Placement,
}

/// Where a session's route is mounted. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The name of the session's type.
    kind: String,
    /// Its router is number `place` among the `count` that have this kind at this path.
    place: usize,
    count: usize,
    /// The parameters of the prefix.
    params: Vec<(String, String)>,
}

/// A router's number, and what it has for a request.
type Candidate = (usize, &'static dyn Opener, Found<'static>);

impl App {
    /// Opens the session that a request asks of router number `mount`. `params` are all that the
    /// service has found in its path.
    pub(crate) fn open_mounted(
        &'static self,
        mount: usize,
        parts: Parts,
        mut params: Vec<(String, String)>,
        caller: Caller,
    ) -> Outcome {
        let mut request = match self.parse(&write_head(&parts), caller) {
            Ok(request) => request,
            Err(refusal) => return refusal.into_response().header("connection", "close").into(),
        };
        let mut candidates = self.candidates(&request);
        let Some(own) = candidates.iter().position(|(number, ..)| *number == mount) else {
            return Response::failed("it was not mounted during set-up").into();
        };
        let (_, opener, found) = candidates.remove(own);
        candidates.retain(|(_, other, _)| other.kind() == opener.kind());
        params.retain(|(name, _)| found.params.iter().all(|(own, _)| own != name));
        let placement = Placement {
            kind: opener.kind().to_owned(),
            place: candidates.iter().filter(|(number, ..)| *number < mount).count(),
            count: candidates.len() + 1,
            params,
        };
        request.params = found.params;
        mount_on(&mut request, parts.extensions, parts.version, placement);
        opener.open(request, found.pattern)
    }

    fn parse(&self, head: &[u8], caller: Caller) -> Result<Request, Refusal> {
        let parsed = head::parse(head)?.ok_or(Refusal::bad_request("its request is incomplete"))?;
        if parsed.framing != Framing::Length(0) {
            return Err(rules::stream_with_body());
        }
        Ok(Request::new(head, parsed.line, caller, self.worker))
    }

    fn candidates(&'static self, request: &Request) -> Vec<Candidate> {
        let routers = self.routers.iter().enumerate();
        routers
            .filter_map(|(number, router)| {
                router.find_stream(request).map(|(opener, found)| (number, opener, found))
            })
            .collect()
    }
}

fn mount_on(request: &mut Request, extensions: Extensions, version: Version, placement: Placement) {
    let outer = placement.params.iter();
    request.params.extend(outer.map(|(name, value)| (name.clone(), value.clone().into_bytes())));
    request.mounted = Some(Box::new(Mounted { extensions, version, placement }));
}

/// The head as middleware has left it, in the form in which it moves.
fn write_head(parts: &Parts) -> Vec<u8> {
    // HTTP/1.0 has no chunks and no WebSockets, which suits a stream of HTTP/2 as well.
    let version = if parts.version == Version::HTTP_11 { "1.1" } else { "1.0" };
    let target = parts.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut head = format!("{} {target} HTTP/{version}\r\n", parts.method).into_bytes();
    let mut write = |name: &HeaderName, value: &[u8]| {
        head.extend([name.as_ref(), &b": "[..], value, b"\r\n"].concat());
    };
    // HTTP/2 has the host in its target, and cookies in a field each (RFC 9113, 8.2.3 and 8.3.1).
    if let Some(authority) = parts.uri.authority().filter(|_| !parts.headers.contains_key(HOST)) {
        write(&HOST, authority.as_str().as_bytes());
    }
    let cookies: Vec<_> = parts.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if !cookies.is_empty() {
        write(&COOKIE, &cookies.join(&b"; "[..]));
    }
    for (name, value) in parts.headers.iter().filter(|(name, _)| **name != COOKIE) {
        write(name, value.as_bytes());
    }
    head.extend(b"\r\n");
    head
}

/// The name of an async session's type begins with a path within tine, which is no part of the format.
fn own_part(kind: &str) -> &str {
    kind.find("::Looping<").map_or(kind, |start| &kind[start..])
}

/// Rebuilds a stream on the route that its request would reach now.
pub(crate) fn restore(mut saved: SavedStream, app: &'static App) -> Result<Box<dyn Stream>> {
    let listener = saved.listener.as_deref().and_then(Listener::named);
    let mut request = app.parse(&saved.head, Caller { listener, ..Caller::default() })?;
    let mut candidates = app.candidates(&request);
    let placement = saved.placement.take();
    let has_same_kind = |(_, opener, _): &Candidate| {
        placement
            .as_ref()
            .is_some_and(|placement| own_part(&placement.kind) == own_part(opener.kind()))
    };
    // Otherwise the type has been renamed, which is no reason to refuse its state.
    if candidates.iter().any(has_same_kind) {
        candidates.retain(has_same_kind);
    }
    let (place, count) = placement.as_ref().map_or((0, 1), |saved| (saved.place, saved.count));
    let (_, opener, found) = match candidates.len() {
        0 => return Err("this release serves no stream there".into()),
        now if now == count && place < now => candidates.swap_remove(place),
        // A guess could give a client the context of another prefix.
        now => {
            return Err(format!("its path was in {count} mounted routers, and is in {now}").into());
        }
    };
    request.params = found.params;
    if let Some(placement) = placement {
        mount_on(&mut request, Extensions::new(), Version::default(), placement);
    }
    opener.restore(request, found.pattern, saved)
}
