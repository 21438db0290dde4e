//! A running session: which of its callbacks each event leads to, and saving it.

use std::any::Any;

use http::Extensions;
use serde::{Deserialize, Serialize};
use tine_shared::note;
use tine_worker::{Link, Phase, Save, State, catch_handler};

use super::mounting::Placement;
use super::sse::COMMENT;
use super::tether::{Clocks, Course, Framing, Tether};
use super::websocket::{self, Incoming};
use super::{Client, Closed, Session};
use crate::h1::Saved;
use crate::h1::encode::write_piece;
use crate::{Http, Stream};

/// What crosses a reload. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedStream {
    /// The head of the request that opened it, by which the receiver finds the route.
    #[serde(with = "serde_bytes")]
    pub(super) head: Vec<u8>,
    pub(super) framing: Framing,
    pub(super) clocks: Clocks,
    pub(super) session: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) placement: Option<Placement>,
}

pub(super) struct Live<S: Session> {
    pub session: S,
    pub context: &'static S::Context,
    pub tether: Tether,
}

impl<S: Session> Live<S> {
    /// The session of a connection, for a letter from another thread.
    pub fn of(http: &mut Http) -> Option<&mut Self> {
        (http.stream()? as &mut dyn Any).downcast_mut()
    }

    /// Makes one of the session's callbacks, and then does what has become due.
    pub fn call(
        &mut self,
        link: &mut Link<'_, Http>,
        callback: impl FnOnce(&mut S, &mut Client<'_, S>),
    ) {
        let mut client =
            Client { tether: &mut self.tether, link: link.reborrow(), context: self.context };
        if let Err(error) = catch_handler(|| callback(&mut self.session, &mut client)) {
            note!(Error, "a session of {} {error}", self.tether.route);
            self.tether.close_now(Closed::new(Closed::INTERNAL_ERROR, "internal error"), link);
        }
        if let (Course::Draining { code }, 0) = (&self.tether.course, self.tether.jobs) {
            self.tether.close(Closed::departure(*code), link);
        }
        self.tether.arm(link);
    }

    fn on_incoming(&mut self, incoming: Incoming, link: &mut Link<'_, Http>) {
        match (incoming, &self.tether.course) {
            // A message that crossed tine's own close frame is not lost. One that crossed the
            // session's is not wanted.
            (Incoming::Message(_), Course::Closing { closed, .. })
                if **closed != Closed::departure(closed.code) => {}
            (Incoming::Message(message), _) => {
                self.call(link, |session, client| session.message(message, client))
            }
            (Incoming::Ping(_), Course::Closing { .. }) | (Incoming::Pong, _) => {}
            (Incoming::Ping(payload), _) => websocket::write_pong(link.output(), &payload),
            (Incoming::Close(_), Course::Closing { .. }) => link.close_without_linger(),
            (Incoming::Close(closed), _) => self.tether.close_now(closed, link),
        }
    }
}

impl<S: Session> Stream for Live<S> {
    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.tether.clocks.quiet_since = link.now();
        self.call(link, S::open);
        if let Some(mounted) = &mut self.tether.request.mounted {
            mounted.extensions = Extensions::new();
        }
        if link.phase() >= Phase::Drain || (link.phase() == Phase::Retire && link.is_ending()) {
            self.drain(link);
        }
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let Framing::WebSocket { decoder, .. } = &mut self.tether.framing else {
            return input.len();
        };
        self.tether.clocks.quiet_since = link.now();
        self.tether.clocks.is_pinged = false;
        match decoder.decode(input, link.settings().max_message) {
            Ok((consumed, incoming)) => {
                if let Some(incoming) = incoming {
                    self.on_incoming(incoming, link);
                }
                consumed
            }
            Err(closed) => {
                self.tether.close_now(closed, link);
                0
            }
        }
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        match self.tether.framing {
            Framing::WebSocket { .. } => link.close(),
            // Only a write tells a client that has gone from one that has merely stopped sending.
            Framing::Sse { is_chunked } => write_piece(link.output(), COMMENT, is_chunked),
        }
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.tether.flushed(link);
    }

    fn timer(&mut self, link: &mut Link<'_, Http>) {
        let now = link.now();
        match self.tether.course {
            Course::Closing { until, .. } if until.is_some_and(|until| until <= now) => {
                link.close_without_linger()
            }
            Course::Closing { .. } | Course::Draining { .. } => {}
            Course::Leaving { at, code } if at <= now => {
                self.tether.course = Course::Draining { code };
                // Or a chatty session would always have work on the pool.
                link.pause();
                self.call(link, S::drain);
            }
            Course::Open | Course::Leaving { .. } => {
                self.tether.ping_if_due(link);
                if self.tether.clocks.timer.take_if(|due| *due <= now).is_some() {
                    self.call(link, S::timer);
                }
            }
        }
        self.tether.arm(link);
    }

    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Http>) {
        if !self.tether.is_closing() {
            self.call(link, |session, client| session.published(topic, payload, client));
        }
    }

    fn missed(&mut self, count: u64, link: &mut Link<'_, Http>) {
        if !self.tether.is_closing() {
            self.call(link, |session, client| session.missed(count, client));
        }
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        if let Course::Open = self.tether.course {
            let code = Closed::code_for(link.phase());
            self.tether.course = Course::Leaving { at: link.now() + link.next_close_delay(), code };
            self.tether.arm(link);
        }
    }

    fn closed(&mut self, link: &mut Link<'_, Http>) {
        let closed = match &self.tether.course {
            Course::Closing { closed, .. } => Closed::clone(closed),
            Course::Open | Course::Leaving { .. } | Course::Draining { .. } => {
                Closed::new(Closed::ABNORMAL, "")
            }
        };
        self.tether.course = Course::Closing { closed: Box::new(closed.clone()), until: None };
        self.call(link, |session, client| session.close(closed, client));
    }

    fn save(&self) -> Save {
        let Tether { request, route, framing, clocks, course: Course::Open, .. } = &self.tether
        else {
            return Save::later();
        };
        let session = match catch_handler(|| {
            self.session.is_movable().then(|| State::encode(&self.session)).transpose()
        })
        .flatten()
        {
            Ok(Some(session)) => session,
            Ok(None) => return Save::never(),
            Err(error) => {
                note!(Warn, "cannot save a session of {route}: {error}");
                return Save::never();
            }
        };
        let mut farewell = Vec::new();
        framing.write_end(&mut farewell, &Closed::departure(Closed::RESTART));
        let saved = SavedStream {
            head: request.head.to_vec(),
            framing: framing.clone(),
            clocks: *clocks,
            session,
            placement: request.mounted.as_ref().map(|mounted| mounted.placement.clone()),
        };
        Save::now(&Saved::Stream(Box::new(saved))).route(*route).farewell(farewell)
    }

    fn resumed(&mut self, link: &mut Link<'_, Http>) {
        self.tether.request.peer = link.peer();
        self.call(link, S::resumed);
    }
}
