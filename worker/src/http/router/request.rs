//! A request, as a handler sees it.

use std::fmt::{self, Display};
use std::io::Read;
use std::net::SocketAddr;
use std::str::FromStr;

use bytes::{Buf, Bytes};
use http::Method;
use serde::de::DeserializeOwned;

use crate::http::refusal::Refusal;
use crate::http::request::upload::BlockingUpload;
use crate::http::router::head_copy::HeadCopy;
use crate::http::stream::session::Mounted;
use crate::http::syntax::head;
use crate::http::syntax::head::Line;
use crate::{Caller, ClientCertificate, Listener, Worker};

/// An HTTP request.
pub struct Request {
    /// The head as it arrived. Headers are looked up in it, so that none is copied by itself.
    pub(crate) head: HeadCopy,
    pub(crate) line: Line,
    pub(crate) params: Vec<(String, Vec<u8>)>,
    pub(crate) caller: Caller,
    pub(crate) body: Bytes,
    pub(crate) upload: Option<Box<BlockingUpload>>,
    pub(crate) mounted: Option<Box<Mounted>>,
    worker: Worker,
}

impl Request {
    #[inline(always)]
    pub(crate) fn new(head: &[u8], line: Line, caller: Caller, worker: Worker) -> Self {
        Self {
            head: HeadCopy::new(head),
            line,
            params: Vec::new(),
            caller,
            body: Bytes::new(),
            upload: None,
            mounted: None,
            worker,
        }
    }

    /// The method. A `GET` route also gets `HEAD` requests.
    pub fn method(&self) -> &Method {
        &self.line.method
    }

    /// The path as the client wrote it, without the query.
    pub fn path(&self) -> &str {
        self.line.path(&self.head)
    }

    /// The query as the client wrote it, without the `?`.
    pub fn query_string(&self) -> &str {
        self.line.query(&self.head)
    }

    /// The path parameter `{name}`, percent-decoded and parsed. A bad one is refused with 400.
    pub fn param<T: FromStr<Err: Display>>(&self, name: &str) -> crate::Result<T> {
        let (_, value) = (self.params.iter().find(|(key, _)| key == name))
            .ok_or_else(|| format!("the route has no parameter {{{name}}}"))?;
        let text = str::from_utf8(value).map_err(|error| bad_parameter(name, error))?;
        Ok(text.parse().map_err(|error| bad_parameter(name, error))?)
    }

    /// The first query parameter `name`, decoded and parsed. A bad one is refused with 400.
    pub fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let found =
            form_urlencoded::parse(self.query_string().as_bytes()).find(|(key, _)| key == name);
        found
            .map(|(_, value)| value.parse().map_err(|error| bad_parameter(name, error)))
            .transpose()
    }

    /// The first header `name`, in any case, if its value is UTF-8.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        str::from_utf8(value).ok()
    }

    /// Every header's name and value, in the client's order and case.
    ///
    /// If the target is a whole URL, its host takes the place of the `Host` header.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let fields = head::fields(&self.head)
            .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)));
        let host = self.line.authority(&self.head).map(|authority| ("Host", authority));
        let is_kept = move |name: &str| host.is_none() || !name.eq_ignore_ascii_case("host");
        host.into_iter().chain(fields.filter(move |(name, _)| is_kept(name)))
    }

    /// The body. On a [`streamed`](crate::streamed) route it is empty; use [`reader`](Self::reader).
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The body as JSON. One that does not fit `T` is refused with 400, and the cause.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Refusal::bad_request(format!("bad JSON in the body: {error}")))
    }

    /// Takes the body, to be read bit by bit.
    ///
    /// On a [`streamed`](crate::streamed) route, reading waits for the client. It fails if the
    /// client goes away, pauses for `body-timeout` or passes the route's limit. A handler that
    /// returns such an error answers with the fitting status.
    pub fn reader(&mut self) -> impl Read + Send + 'static + use<> {
        match self.upload.take() {
            Some(upload) => upload as Box<dyn Read + Send>,
            None => Box::new(std::mem::take(&mut self.body).reader()),
        }
    }

    /// A value that middleware has attached, on a route that is mounted in a tower service.
    ///
    /// Extensions belong to a process, so they are there only until [`Session::open`](crate::Session::open)
    /// has returned. A session copies what it needs into its state.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.mounted.as_ref()?.extensions.get()
    }

    /// The client's address, unless it came over a unix socket. Behind `trusted-proxies` or
    /// `proxy-protocol` it is the real client's, with port 0 if the proxy has not told that.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.caller.peer
    }

    /// The name of the listener that the request came by, if that has one: `--bind NAME=ADDR`.
    pub fn listener(&self) -> Option<&'static str> {
        self.caller.listener.map(Listener::name)
    }

    /// The certificate that the client has shown, where `tls-client-ca` asks for one.
    pub fn client_certificate(&self) -> Option<&ClientCertificate> {
        self.caller.certificate.as_ref()
    }

    /// The worker that handles the request. Its `stop_token` tells when a drain has begun.
    pub fn worker(&self) -> Worker {
        self.worker
    }
}

fn bad_parameter(name: &str, error: impl Display) -> Refusal {
    Refusal::bad_request(format!("bad parameter {name}: {error}"))
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Request")
            .field("method", self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
