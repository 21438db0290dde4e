//! HTTP/1.1 as a [`Protocol`]: waiting for a head, an exchange, or the stream that one opened.

mod chunk_line;
mod decode;
mod dispatch;
pub(crate) mod encode;
mod exchange;
pub(crate) mod field;
pub(crate) mod head;
pub(crate) mod host;
mod inbound;
mod outbound;
mod queueing;
mod reply;
mod service_call;
#[cfg(test)]
pub(crate) mod tests;
mod waiting;

use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd};

pub(crate) use encode::DateCache;
use exchange::Exchange;
pub(crate) use head::Line;
use serde::{Deserialize, Serialize};
use tine_shared::scoreboard::{Cargo, ConnectionKind};
use tine_worker::{Link, Protocol, Result, Save, State};
use waiting::Waiting;

use crate::h2::SavedFront;
use crate::session::{self, SavedStream};
use crate::{App, Refusal, Stream};

/// Enough of HTTP/2's preface (RFC 9113, section 3.4) to tell it from any HTTP/1.1 request.
const HTTP_2_PREFACE: &[u8] = b"PRI * HTTP/2";

/// One HTTP/1.1 connection, or the [`Stream`] that it has become.
pub struct Http {
    mode: Mode,
    /// Once the connection is ending: how many bytes of pipelined requests had arrived by then,
    /// and are still to be answered.
    pipelined: Option<u32>,
}

enum Mode {
    Waiting(Waiting),
    Exchange(Box<Exchange>),
    Stream(Box<dyn Stream>),
}

/// What crosses a reload. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Saved {
    Waiting(Waiting),
    Stream(Box<SavedStream>),
    Http2(Box<SavedFront>),
}

impl Http {
    /// A connection that is `stream` from its first byte.
    pub fn of_stream(stream: Box<dyn Stream>, link: &mut Link<'_, Self>) -> Self {
        let mut http = Self::open(link);
        http.become_stream(stream, link);
        http
    }

    #[cold]
    fn refuse_or_begin_http_2(
        &mut self,
        refusal: Refusal,
        input: &[u8],
        link: &mut Link<'_, Self>,
    ) -> usize {
        // Later, a proxy that shares the connection among its clients would not expect the change.
        let is_first =
            matches!(&self.mode, Mode::Waiting(waiting) if waiting.is_for_first_request());
        match link.context().service() {
            Some(service) if is_first && input.starts_with(HTTP_2_PREFACE) => {
                self.become_stream(service.open_http_2(link), link);
            }
            Some(_) | None => self.refuse(refusal, input, link),
        }
        self.stream().map_or(0, |stream| stream.receive(input, link))
    }

    fn become_stream(&mut self, mut stream: Box<dyn Stream>, link: &mut Link<'_, Self>) {
        link.set_timer(None);
        link.resume();
        link.count_as(stream.kind());
        stream.begin(link);
        self.mode = Mode::Stream(stream);
    }

    fn as_stream(&self) -> Option<&dyn Stream> {
        match &self.mode {
            Mode::Stream(stream) => Some(&**stream),
            Mode::Waiting(_) | Mode::Exchange(_) => None,
        }
    }

    pub(crate) fn stream(&mut self) -> Option<&mut dyn Stream> {
        match &mut self.mode {
            Mode::Stream(stream) => Some(&mut **stream),
            Mode::Waiting(_) | Mode::Exchange(_) => None,
        }
    }
}

impl Protocol for Http {
    type Context = App;
    const NAME: &'static str = "http/1.1";
    const ALPN: &'static [&'static str] = &["http/1.1", "http/1.0"];

    const IS_HTTP: bool = true;

    fn alpn(app: &App) -> &'static [&'static str] {
        if app.service().is_some() { &["h2", "http/1.1", "http/1.0"] } else { Self::ALPN }
    }

    fn open(link: &mut Link<'_, Self>) -> Self {
        link.count_as(Some(ConnectionKind::Http1));
        Self { mode: Mode::Waiting(Waiting::for_first_request(link)), pipelined: None }
    }

    #[inline]
    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize {
        match &mut self.mode {
            Mode::Waiting(waiting) => {
                // RFC 9112, section 2.2: empty lines before a request are ignored.
                if let blank @ 1.. =
                    input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
                {
                    return blank;
                }
                match waiting.read_head(input, link) {
                    Ok(Some((head, began_after_stop))) => {
                        self.dispatch(head, input, began_after_stop, link)
                    }
                    Ok(None) => 0,
                    Err(refusal) => self.refuse_or_begin_http_2(refusal, input, link),
                }
            }
            Mode::Exchange(_) => self.step(link, |exchange, link| exchange.receive(input, link)),
            Mode::Stream(stream) => stream.receive(input, link),
        }
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Self>) {
        match &mut self.mode {
            Mode::Waiting(_) => link.close(),
            Mode::Exchange(_) => self.step(link, Exchange::end_of_input),
            Mode::Stream(stream) => stream.end_of_input(link),
        }
    }

    /// HTTP's own framing shows what is whole.
    fn input_cut_short(&mut self, link: &mut Link<'_, Self>) {
        match self.stream() {
            Some(stream) => stream.input_cut_short(link),
            None => self.end_of_input(link),
        }
    }

    fn hung_up(&mut self, link: &mut Link<'_, Self>) {
        match self.stream() {
            Some(stream) => stream.hung_up(link),
            None => self.step(link, |_, _| ()),
        }
    }

    fn woken(&mut self, link: &mut Link<'_, Self>) {
        match self.stream() {
            Some(stream) => stream.woken(link),
            None => self.step(link, Exchange::meet_demand),
        }
    }

    #[inline]
    fn flushed(&mut self, link: &mut Link<'_, Self>) {
        match &mut self.mode {
            Mode::Waiting(waiting) => waiting.flushed(link),
            Mode::Exchange(_) => self.step(link, |_, _| ()),
            Mode::Stream(stream) => stream.flushed(link),
        }
    }

    fn timer(&mut self, link: &mut Link<'_, Self>) {
        match &mut self.mode {
            Mode::Waiting(waiting) => {
                if let Err(refusal) = waiting.timer(link) {
                    self.refuse(refusal, &[], link);
                }
            }
            Mode::Exchange(_) => self.step(link, Exchange::timer),
            Mode::Stream(stream) => stream.timer(link),
        }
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
        match &mut self.mode {
            Mode::Waiting(waiting) => waiting.arm(link),
            Mode::Exchange(_) => {}
            Mode::Stream(stream) => stream.drain(link),
        }
    }

    fn closed(&mut self, link: &mut Link<'_, Self>) {
        match &mut self.mode {
            Mode::Waiting(_) => {}
            Mode::Exchange(exchange) => exchange.closed(link),
            Mode::Stream(stream) => stream.closed(link),
        }
    }

    fn is_idle(&self) -> bool {
        match &self.mode {
            Mode::Waiting(_) => true,
            Mode::Exchange(_) => false,
            Mode::Stream(stream) => stream.is_idle(),
        }
    }

    fn save(&self) -> Save {
        match &self.mode {
            Mode::Waiting(waiting) => Save::now(&Saved::Waiting(*waiting)),
            Mode::Exchange(exchange) if exchange.is_event_stream() => Save::after_stream(),
            Mode::Exchange(_) => Save::later(),
            Mode::Stream(stream) => stream.save(),
        }
    }

    fn restore(state: &State, app: &'static App) -> Result<Self> {
        let mode = match state.decode()? {
            Saved::Waiting(waiting) => Mode::Waiting(waiting),
            Saved::Stream(saved) => Mode::Stream(session::restore(*saved, app)?),
            Saved::Http2(saved) => {
                let service = app.service().ok_or("this release does not speak HTTP/2")?;
                Mode::Stream(service.restore_http_2(*saved))
            }
        };
        Ok(Self { mode, pipelined: None })
    }

    #[inline]
    fn cargo(&self) -> Option<Cargo> {
        self.as_stream()?.cargo()
    }

    fn prepare_to_move(&mut self, link: &mut Link<'_, Self>) {
        if let Some(stream) = self.stream() {
            stream.prepare_to_move(link);
        }
    }

    fn attachments(&self) -> Vec<BorrowedFd<'_>> {
        self.as_stream().map(Stream::attachments).unwrap_or_default()
    }

    fn attach(&mut self, attachments: Vec<OwnedFd>) {
        if let Some(stream) = self.stream() {
            stream.attach(attachments);
        }
    }

    fn resumed(&mut self, link: &mut Link<'_, Self>) {
        link.count_as(self.as_stream().map_or(Some(ConnectionKind::Http1), Stream::kind));
        if let Mode::Stream(stream) = &mut self.mode {
            stream.resumed(link);
        }
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Http").field("is_idle", &self.is_idle()).finish_non_exhaustive()
    }
}
