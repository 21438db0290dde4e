//! One connection, in whichever version of HTTP, or as the stream that it has become.

use serde::{Deserialize, Serialize};
use tine_shared::scoreboard::ConnectionKind;

use super::h1::{Http1, Waiting};
#[cfg(feature = "tower")]
use super::h2::{Http2, SavedHttp2};
use super::stream::session;
use crate::engine::{self, Hooks, Simulation};
use crate::http::app::App;
use crate::http::stream::Stream;
use crate::http::stream::session::SavedStream;
use crate::{Intake, Link, Protocol, Result, Save, State, Worker};

/// The protocol of [`serve_http`].
#[allow(missing_debug_implementations)]
pub struct Http(Version);

enum Version {
    Http1(Http1),
    Stream(Box<dyn Stream>),
}

/// What crosses a reload. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Saved {
    Waiting(Waiting),
    Stream(Box<SavedStream>),
    #[cfg(feature = "tower")]
    Http2(Box<SavedHttp2>),
}

/// Serves HTTP until the worker has drained.
pub fn serve_http(worker: Worker, app: App) -> Result<()> {
    let intake = Intake::new(worker, worker.prepare_intakes_for_reactors(None)?)?;
    let hooks = Http::hooks(&app);
    engine::run(intake, Box::leak(Box::new(app)), hooks, |_| ())
}

impl Simulation<Http> {
    /// A client connects.
    pub fn new(app: &'static App) -> Self {
        Self::with_hooks(app.worker, app, Http::hooks(app), None)
    }
}

/// Calls the method of that name, whatever the connection is.
macro_rules! delegate {
    ($http:ident.$method:ident($($argument:ident,)* ; $link:ident)) => {
        match &mut $http.0 {
            Version::Http1(_) => $http.with_http_1($link, |http1, link| http1.$method($($argument,)* link)),
            Version::Stream(stream) => stream.$method($($argument,)* $link),
        }
    };
}

impl Http {
    pub(crate) fn hooks(app: &App) -> Hooks<Self> {
        Hooks {
            is_http: true,
            alpn: if app.service.is_some() { &["h2", "http/1.1", "http/1.0"] } else { Self::ALPN },
            hung_up: |http, link| delegate!(http.hung_up(; link)),
            woken: |http, link| delegate!(http.woken(; link)),
            excuse_pause: |http, pause| match &mut http.0 {
                Version::Http1(http1) => http1.excuse_pause(pause),
                Version::Stream(stream) => stream.excuse_pause(pause),
            },
            attachments: |http| match &http.0 {
                Version::Http1(_) => Vec::new(),
                Version::Stream(stream) => stream.attachments(),
            },
            needs_http_2: |http| matches!(&http.0, Version::Stream(own) if own.kind() == Some(ConnectionKind::Http2)),
            prepare_to_move: |http, link| delegate!(http.prepare_to_move(; link)),
        }
    }

    /// A connection that is `stream` from its first byte.
    pub(crate) fn of_stream(mut stream: Box<dyn Stream>, link: &mut Link<'_, Self>) -> Self {
        link.set_timer(None);
        link.resume();
        link.count_as(stream.kind());
        stream.begin(link);
        Self(Version::Stream(stream))
    }

    /// Acts on the connection if it speaks HTTP/1.1, which it may leave by that.
    #[inline]
    pub(super) fn with_http_1<T: Default>(
        &mut self,
        link: &mut Link<'_, Self>,
        act: impl FnOnce(&mut Http1, &mut Link<'_, Self>) -> T,
    ) -> T {
        let Version::Http1(http1) = &mut self.0 else { return T::default() };
        let outcome = act(http1, link);
        if let Some(stream) = http1.take_upgrade() {
            self.upgrade(stream, link);
        }
        outcome
    }

    #[cold]
    fn upgrade(&mut self, stream: Box<dyn Stream>, link: &mut Link<'_, Self>) {
        *self = Self::of_stream(stream, link);
        link.repeat_end_of_input();
    }

    pub(super) fn stream(&mut self) -> Option<&mut dyn Stream> {
        if let Version::Stream(stream) = &mut self.0 { Some(&mut **stream) } else { None }
    }

    /// Over TLS only ALPN chooses it (RFC 9113, section 3.3). After a first request, a proxy that shares the
    /// connection among its clients would not expect the change.
    #[cfg(feature = "tower")]
    #[inline]
    fn is_http_2_wanted(&self, input: &[u8], link: &Link<'_, Self>) -> bool {
        input.starts_with(b"PRI * HTTP/2")
            && matches!(&self.0, Version::Http1(http1) if http1.is_unused())
            && link.context().service.is_some()
            && !link.is_tls()
    }
}

impl Protocol for Http {
    type Context = App;
    const NAME: &'static str = "http/1.1";
    const ALPN: &'static [&'static str] = &["http/1.1", "http/1.0"];

    fn open(link: &mut Link<'_, Self>) -> Self {
        #[cfg(feature = "tower")]
        if link.has_chosen_http_2() {
            return Self::of_stream(Http2::open(link), link);
        }
        link.count_as(Some(ConnectionKind::Http1));
        Self(Version::Http1(Http1::new(Waiting::for_first_request(link))))
    }

    #[inline]
    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize {
        #[cfg(feature = "tower")]
        if self.is_http_2_wanted(input, link) {
            *self = Self::of_stream(Http2::open(link), link);
        }
        delegate!(self.receive(input, ; link))
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Self>) {
        delegate!(self.end_of_input(; link))
    }

    /// HTTP's own framing shows what is whole.
    fn input_cut_short(&mut self, link: &mut Link<'_, Self>) {
        match self.stream() {
            Some(stream) => stream.input_cut_short(link),
            None => self.end_of_input(link),
        }
    }

    #[inline]
    fn flushed(&mut self, link: &mut Link<'_, Self>) {
        delegate!(self.flushed(; link))
    }

    fn timer(&mut self, link: &mut Link<'_, Self>) {
        delegate!(self.timer(; link))
    }

    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Self>) {
        if let Some(stream) = self.stream() {
            stream.published(topic, payload, link);
        }
    }

    fn missed(&mut self, count: u64, link: &mut Link<'_, Self>) {
        if let Some(stream) = self.stream() {
            stream.missed(count, link);
        }
    }

    fn drain(&mut self, link: &mut Link<'_, Self>) {
        delegate!(self.drain(; link))
    }

    fn closed(&mut self, link: &mut Link<'_, Self>) {
        delegate!(self.closed(; link))
    }

    fn is_idle(&self) -> bool {
        match &self.0 {
            Version::Http1(http1) => http1.waiting().is_some(),
            Version::Stream(stream) => stream.is_idle(),
        }
    }

    fn save(&self) -> Save {
        match &self.0 {
            Version::Http1(http1) => http1
                .waiting()
                .map_or_else(Save::later, |waiting| Save::now(&Saved::Waiting(waiting))),
            Version::Stream(stream) => stream.save(),
        }
    }

    fn restore(state: &State, app: &'static App) -> Result<Self> {
        Ok(Self(match state.decode()? {
            Saved::Waiting(waiting) => Version::Http1(Http1::new(waiting)),
            Saved::Stream(saved) => Version::Stream(session::restore(*saved, app)?),
            #[cfg(feature = "tower")]
            Saved::Http2(saved) => {
                app.service.ok_or("this release does not speak HTTP/2")?;
                Version::Stream(Http2::restore(*saved))
            }
        }))
    }

    fn resumed(&mut self, link: &mut Link<'_, Self>) {
        match &mut self.0 {
            Version::Http1(_) => link.count_as(Some(ConnectionKind::Http1)),
            Version::Stream(stream) => {
                link.count_as(stream.kind());
                stream.resumed(link);
            }
        }
    }
}
