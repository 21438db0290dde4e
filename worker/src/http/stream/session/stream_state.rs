//! tine's side of a stream, whatever its session's type: framing, pings, and the way to its end.

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::place::Place;
use super::resuming::Resumable;
use super::sse::COMMENT;
use super::websocket::{CLOSE_PATIENCE, Decoder};
use super::{Closed, Event, Message, websocket};
use crate::Link;
use crate::http::Http;
use crate::http::router::request::Request;
use crate::http::syntax::chunk::{LAST_CHUNK, write_piece};
use crate::process::SessionOrigin;

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Framing {
    WebSocket {
        decoder: Decoder,
        subprotocol: Option<String>,
    },
    Sse {
        is_chunked: bool,
    },
    /// To a socket pair, from which HTTP/2's front takes it.
    RelayedSse,
}

impl Framing {
    pub fn is_websocket(&self) -> bool {
        matches!(self, Self::WebSocket { .. })
    }

    /// Writes the bytes that end the stream properly.
    pub fn write_end(&self, out: &mut Vec<u8>, closed: &Closed) {
        match self {
            Self::WebSocket { .. } => websocket::write_close(out, closed),
            Self::Sse { is_chunked: true } => out.extend_from_slice(LAST_CHUNK),
            Self::Sse { is_chunked: false } => {}
            Self::RelayedSse => out.push(super::sse::END_MARK),
        }
    }

    /// Writes a part of an event stream.
    pub fn write_events(&self, out: &mut Vec<u8>, text: &[u8]) {
        write_piece(out, text, matches!(self, Self::Sse { is_chunked: true }));
    }
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Clocks {
    /// The session's own timer.
    pub timer: Option<Moment>,
    /// When a WebSocket's client was last heard or pinged, or an event stream last written to.
    pub quiet_since: Moment,
    pub is_pinged: bool,
}

#[derive(Debug)]
pub(super) enum Ending {
    Open,
    /// tine will close it then, with this code.
    Leaving {
        at: Moment,
        code: u16,
    },
    /// It gets no more events, and is saved for another host once its work is back. Redis has until then.
    Saving {
        until: Option<Moment>,
    },
    /// The session has had its `drain`. It is closed as soon as its work is back.
    Draining {
        code: u16,
    },
    /// The close has been sent, and a WebSocket's client has until then to answer.
    Closing {
        closed: Box<Closed>,
        until: Option<Moment>,
    },
}

#[derive(Debug)]
pub(super) struct StreamState {
    pub request: Request,
    pub route: &'static str,
    pub framing: Framing,
    pub clocks: Clocks,
    pub place: Place,
    pub ending: Ending,
    /// Set if its client has asked to resume.
    pub resumable: Option<Box<Resumable>>,
    /// The session's work that is on the pool.
    pub jobs: u32,
    pub origin: SessionOrigin,
    /// The messages, broadcasts and timers that it has had in this worker, up to the type's limit.
    pub events: u8,
}

impl StreamState {
    pub fn new(
        mut request: Request,
        route: &'static str,
        framing: Framing,
        clocks: Clocks,
    ) -> Self {
        request.head.shrink();
        Self {
            resumable: request.caller.resume.take().map(|asked| Resumable::new(&asked, &request)),
            request,
            route,
            framing,
            clocks,
            place: Place::Unused,
            ending: Ending::Open,
            jobs: 0,
            origin: SessionOrigin::Opened,
            events: 0,
        }
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.ending, Ending::Closing { .. })
    }

    pub fn send(&mut self, message: Message, link: &mut Link<'_, Http>) {
        match (&self.framing, message) {
            _ if self.is_closing() => {}
            (Framing::WebSocket { .. }, message) => {
                websocket::write_message(
                    link.output(),
                    matches!(message, Message::Text(_)),
                    message.as_bytes(),
                );
            }
            (_, Message::Text(text)) => self.send_event(Event::new(text), link),
            (_, Message::Binary(bytes)) => {
                self.send_event(Event::new(String::from_utf8_lossy(&bytes)), link)
            }
        }
    }

    pub fn send_event(&mut self, event: Event, link: &mut Link<'_, Http>) {
        match self.framing {
            _ if self.is_closing() => {}
            Framing::WebSocket { .. } => self.send(Message::Text(event.data), link),
            Framing::Sse { .. } | Framing::RelayedSse => {
                self.clocks.quiet_since = link.now();
                self.place.on_event(event.id.as_deref(), || link.broadcast_place());
                self.framing.write_events(link.output(), event.to_string().as_bytes());
                if let Some((own, id)) = self.resumable.as_mut().zip(event.id) {
                    own.last_id = id;
                }
            }
        }
    }

    /// For a session that has nothing under way.
    pub fn tell_place(&mut self, link: &mut Link<'_, Http>) {
        if self.place == Place::Due
            && !self.framing.is_websocket()
            && !self.is_closing()
            && let Some(id) = link.broadcast_place()
        {
            self.place = Place::Known;
            self.write_id(&id.to_string(), link);
            if let Some(own) = &mut self.resumable {
                own.last_id = id.to_string();
            }
        }
    }

    /// Gives an event stream's client an id without an event.
    pub fn write_id(&self, id: &str, link: &mut Link<'_, Http>) {
        // Firefox forgets an id that has no data with it. So it gets an event, of a type that no page listens to.
        let is_firefox =
            self.request.header("user-agent").is_some_and(|own| own.contains("Firefox/"));
        let filler = if is_firefox { "event: tine-id\ndata:\n" } else { "" };
        self.framing.write_events(link.output(), format!("id: {id}\n{filler}\n").as_bytes());
    }

    /// Begins the closing handshake, or ends an event stream.
    pub fn close(&mut self, closed: Closed, link: &mut Link<'_, Http>) {
        if self.is_closing() {
            return;
        }
        self.framing.write_end(link.output(), &closed);
        link.mark_parting();
        self.ending = Ending::Closing { closed: Box::new(closed), until: None };
        match self.framing {
            Framing::WebSocket { .. } => link.resume(),
            Framing::Sse { .. } | Framing::RelayedSse => link.close(),
        }
    }

    /// Closes without waiting for an answer: this is one, or the client cannot be understood.
    pub fn close_now(&mut self, closed: Closed, link: &mut Link<'_, Http>) {
        self.close(closed, link);
        link.close();
    }

    pub fn flushed(&mut self, link: &mut Link<'_, Http>) {
        if let Ending::Closing { until: until @ None, .. } = &mut self.ending {
            *until = Some(link.now() + CLOSE_PATIENCE);
            self.arm(link);
        }
    }

    fn ping_at(&self, link: &Link<'_, Http>) -> Option<Moment> {
        Some(self.clocks.quiet_since + link.settings().ping_interval?)
    }

    /// Sets the connection's one timer to the first thing that is due.
    pub fn arm(&self, link: &mut Link<'_, Http>) {
        let due = match self.ending {
            Ending::Open => [self.clocks.timer, self.ping_at(link), None],
            Ending::Leaving { at, .. } => [self.clocks.timer, self.ping_at(link), Some(at)],
            Ending::Draining { .. } => [None; 3],
            Ending::Saving { until } | Ending::Closing { until, .. } => [until, None, None],
        };
        link.set_timer(due.into_iter().flatten().min());
    }

    /// Finds out whether a quiet client is still there, and keeps proxies from giving up on it.
    pub fn ping_if_due(&mut self, link: &mut Link<'_, Http>) {
        if self.ping_at(link).is_none_or(|due| due > link.now()) {
            return;
        }
        self.clocks.quiet_since = link.now();
        match self.framing {
            // Its input may be unread through no fault of its own. If it is gone, the write stalls.
            _ if link.unsent() > 0 || self.jobs > 0 => self.clocks.is_pinged = false,
            Framing::WebSocket { .. } if self.clocks.is_pinged => link.reset(),
            Framing::WebSocket { .. } => {
                self.clocks.is_pinged = true;
                websocket::write_ping(link.output());
            }
            Framing::Sse { .. } | Framing::RelayedSse => {
                self.place.refresh();
                self.framing.write_events(link.output(), COMMENT);
            }
        }
    }
}
