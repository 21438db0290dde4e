//! A running session: which of its callbacks each event leads to, and saving it.

use std::any::Any;

use http::Extensions;
use serde::{Deserialize, Serialize};
use tine_shared::note;
use tine_shared::scoreboard::ConnectionKind;

use super::mounting::Placement;
use super::place::Place;
use super::resuming::Resumable;
use super::sse::COMMENT;
use super::stream_state::{Clocks, Ending, Framing, StreamState};
use super::websocket::Incoming;
use super::{Client, Closed, Session, websocket};
use crate::http::Http;
use crate::http::connection::Saved;
use crate::http::stream::Stream;
use crate::process::SessionOrigin;
use crate::{Link, Phase, Result, Save, State, catch_handler};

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
    /// Its route may be one that only this listener has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) listener: Option<String>,
    #[serde(default, skip_serializing_if = "Place::is_unused")]
    pub(super) place: Place,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) resumable: Option<Box<Resumable>>,
}

pub(super) struct Live<S: Session> {
    pub session: S,
    pub endpoint: &'static super::Endpoint<S>,
    pub state: StreamState,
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
        let mut client = Client {
            state: &mut self.state,
            link: link.reborrow(),
            context: &self.endpoint.context,
        };
        if let Err(error) = catch_handler(|| callback(&mut self.session, &mut client)) {
            note!(Error, "a session of {} {error}", self.state.route);
            let has_just_begun = std::mem::replace(&mut self.state.events, u8::MAX) <= 1;
            link.meter().count_session_panic(has_just_begun.then_some(self.state.origin));
            self.state.close_now(Closed::new(Closed::INTERNAL_ERROR, "internal error"), link);
        }
        self.tell_place(link);
        match (&self.state.ending, self.state.jobs) {
            (Ending::Draining { code }, 0) => self.state.close(Closed::departure(*code), link),
            (Ending::Saving { .. }, 0) if !self.is_busy() => self.shelve(link),
            _ => {}
        }
        self.state.arm(link);
    }

    /// Makes the first callback on a new connection.
    pub fn start(&mut self, first: fn(&mut S, &mut Client<'_, S>), link: &mut Link<'_, Http>) {
        self.call(link, first);
        if let Some(mounted) = &mut self.state.request.mounted {
            mounted.extensions = Extensions::new();
        }
        if link.phase() >= Phase::Drain || (link.phase() == Phase::Retire && link.is_ending()) {
            self.drain(link);
        }
    }

    pub fn begin_drain(&mut self, code: u16, link: &mut Link<'_, Http>) {
        self.state.ending = Ending::Draining { code };
        self.state.place.refresh();
        self.call(link, S::drain);
    }

    /// The session's state, unless it cannot move.
    pub fn encode(&self) -> Result<Option<State>> {
        catch_handler(|| {
            self.session.is_movable().then(|| State::encode(&self.session)).transpose()
        })?
    }

    /// The same for a message, a broadcast or the timer.
    fn on_event(
        &mut self,
        link: &mut Link<'_, Http>,
        callback: impl FnOnce(&mut S, &mut Client<'_, S>),
    ) {
        self.state.events = self.state.events.saturating_add(1);
        self.call(link, callback);
    }

    fn is_busy(&self) -> bool {
        self.endpoint.polling.as_ref().is_some_and(|polling| (polling.is_busy)(&self.session))
    }

    #[inline]
    fn tell_place(&mut self, link: &mut Link<'_, Http>) {
        if self.state.place == Place::Due && self.state.jobs == 0 && !self.is_busy() {
            self.state.tell_place(link);
        }
    }

    fn on_incoming(&mut self, incoming: Incoming, link: &mut Link<'_, Http>) {
        match (incoming, &self.state.ending) {
            // A message that crossed tine's own close frame is not lost. One that crossed the
            // session's is not wanted.
            (Incoming::Message(_), Ending::Closing { closed, .. })
                if **closed != Closed::departure(closed.code) => {}
            (Incoming::Message(message), _) => {
                if let Some(own) = &mut self.state.resumable {
                    own.taken += 1;
                }
                self.on_event(link, |session, client| session.message(message, client))
            }
            (Incoming::Ping(_), Ending::Closing { .. }) | (Incoming::Pong, _) => {}
            (Incoming::Ping(payload), _) => websocket::write_pong(link.output(), &payload),
            (Incoming::Close(_), Ending::Closing { .. }) => link.close_without_linger(),
            (Incoming::Close(closed), _) => self.state.close_now(closed, link),
        }
    }
}

impl<S: Session> Stream for Live<S> {
    fn kind(&self) -> Option<ConnectionKind> {
        Some(match self.state.framing {
            Framing::WebSocket { .. } => ConnectionKind::WebSocket,
            Framing::Sse { .. } | Framing::RelayedSse => ConnectionKind::Sse,
        })
    }

    fn begin(&mut self, link: &mut Link<'_, Http>) {
        link.set_peer(self.state.request.peer());
        self.state.clocks.quiet_since = link.now();
        if !self.claim(link) {
            self.start(S::open, link);
        }
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let Framing::WebSocket { decoder, .. } = &mut self.state.framing else {
            return input.len();
        };
        self.state.clocks.quiet_since = link.now();
        self.state.clocks.is_pinged = false;
        match decoder.decode(input, link.settings().max_message) {
            Ok((consumed, incoming)) => {
                if let Some(incoming) = incoming {
                    self.on_incoming(incoming, link);
                }
                consumed
            }
            Err(closed) => {
                self.state.close_now(closed, link);
                0
            }
        }
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        match self.state.framing {
            Framing::WebSocket { .. } => link.close(),
            // Only a write tells a client that has gone from one that has merely stopped sending.
            Framing::Sse { .. } | Framing::RelayedSse => {
                self.state.framing.write_events(link.output(), COMMENT)
            }
        }
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.state.flushed(link);
        self.woken(link);
    }

    #[inline]
    fn woken(&mut self, link: &mut Link<'_, Http>) {
        if !self.state.is_running() {
            self.poll_shelf(link);
        } else if let Some(polling) = &self.endpoint.polling {
            self.call(link, polling.poll);
        }
    }

    fn timer(&mut self, link: &mut Link<'_, Http>) {
        let now = link.now();
        match self.state.ending {
            Ending::Closing { until, .. } if until.is_some_and(|until| until <= now) => {
                // A reset could destroy a token that the client has yet to read.
                if self.state.is_elsewhere() { link.close() } else { link.close_without_linger() }
            }
            Ending::Saving { until: Some(until) } if until <= now => {
                self.give_up_saving("the fleet's Redis has not answered in time", link)
            }
            Ending::Closing { .. } | Ending::Saving { .. } | Ending::Draining { .. } => {}
            Ending::Leaving { at, code } if at <= now => {
                // Or a chatty session would always have work on the pool.
                link.pause();
                if self.is_to_be_saved(code, link) {
                    self.state.ending = Ending::Saving { until: None };
                    self.call(link, |_, _| ());
                } else {
                    self.begin_drain(code, link);
                }
            }
            Ending::Open | Ending::Leaving { .. } => {
                self.state.ping_if_due(link);
                self.tell_place(link);
                if self.state.clocks.timer.take_if(|due| *due <= now).is_some() {
                    self.on_event(link, S::timer);
                }
            }
        }
        self.state.arm(link);
    }

    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Http>) {
        if !self.state.is_closing() {
            self.state.place.on_message();
            self.on_event(link, |session, client| session.published(topic, payload, client));
        }
    }

    fn missed(&mut self, count: u64, link: &mut Link<'_, Http>) {
        if !self.state.is_closing() {
            self.state.place.on_loss();
            self.call(link, |session, client| session.missed(count, client));
        }
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        // One that has yet to start looks at the phase then.
        if matches!(self.state.ending, Ending::Open) && self.state.is_running() {
            let code = Closed::code_for(link.phase());
            self.state.ending = Ending::Leaving { at: link.now() + link.next_close_delay(), code };
            self.state.arm(link);
        }
    }

    fn closed(&mut self, link: &mut Link<'_, Http>) {
        let closed = match &self.state.ending {
            _ if self.state.is_elsewhere() => return,
            Ending::Closing { closed, .. } => Closed::clone(closed),
            _ => Closed::new(Closed::ABNORMAL, ""),
        };
        self.state.ending = Ending::Closing { closed: Box::new(closed.clone()), until: None };
        self.call(link, |session, client| session.close(closed, client));
    }

    fn save(&self) -> Save {
        let StreamState { request, route, framing, clocks, ending: Ending::Open, .. } = &self.state
        else {
            return Save::later();
        };
        if self.is_busy() || !self.state.is_running() {
            return Save::later();
        }
        let session = match self.encode() {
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
            listener: request.listener().map(str::to_owned),
            place: self.state.place,
            resumable: self.state.resumable.as_deref().map(Resumable::copy),
        };
        Save::now(&Saved::Stream(Box::new(saved))).route(*route).farewell(farewell)
    }

    /// The session's own timer is no timeout, and keeps its time.
    fn excuse_pause(&mut self, pause: std::time::Duration) {
        self.state.clocks.quiet_since = self.state.clocks.quiet_since + pause;
    }

    fn resumed(&mut self, link: &mut Link<'_, Http>) {
        self.state.request.caller = link.caller();
        self.state.origin = SessionOrigin::Moved;
        // The reload has brought `tls-client-ca`.
        if !link.context().has_routes_for(&self.state.request.caller) {
            self.state.close_now(Closed::departure(Closed::RESTART), link);
        }
        self.call(link, S::resumed);
    }
}
