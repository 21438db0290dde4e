//! What a session can do to its client.

use std::fmt;
use std::time::Duration;

use tine_shared::subscriptions::MessageId;

use super::live::Live;
use super::place::Place;
use super::stream_state::{Ending, Framing, StreamState};
use super::{Closed, Event, Message, Session};
use crate::http::Http;
use crate::http::router::request::Request;
use crate::{Completion, Link, Remote, Result, SendError, Worker};

/// A session's means to act on its stream, during one callback.
pub struct Client<'a, S: Session> {
    pub(super) state: &'a mut StreamState,
    pub(super) link: Link<'a, Http>,
    pub(super) context: &'static S::Context,
}

impl<S: Session> Client<'_, S> {
    /// What the worker gave to the session's [`Endpoint`](crate::Endpoint).
    pub fn context(&self) -> &'static S::Context {
        self.context
    }

    /// The worker that serves the session now.
    pub fn worker(&self) -> Worker {
        self.link.worker()
    }

    /// The request that opened the stream. It moves with the session.
    pub fn request(&self) -> &Request {
        &self.state.request
    }

    /// The WebSocket subprotocol that was agreed on.
    pub fn subprotocol(&self) -> Option<&str> {
        match &self.state.framing {
            Framing::WebSocket { subprotocol, .. } => subprotocol.as_deref(),
            Framing::Sse { .. } | Framing::RelayedSse => None,
        }
    }

    /// The id of the last event that a reconnecting client has seen.
    pub fn last_event_id(&self) -> Option<&str> {
        self.request().header("last-event-id")
    }

    /// Sends a message. On an event stream it is the data of an event.
    ///
    /// A client that is sent more while `max-unsent` is still unsent to it is disconnected, and
    /// the session is closed with code 1006.
    pub fn send(&mut self, message: impl Into<Message>) {
        self.state.send(message.into(), &mut self.link);
    }

    /// Sends an event. A WebSocket gets its data, as text.
    pub fn send_event(&mut self, event: Event) {
        self.state.send_event(event, &mut self.link);
    }

    /// How many bytes have been sent but not yet written, to skip updates for a slow client.
    pub fn unsent(&self) -> usize {
        self.link.unsent()
    }

    /// Has [`Session::timer`] called once, after `delay`, in place of any earlier timer.
    pub fn set_timer(&mut self, delay: Duration) {
        self.state.clocks.timer = Some(self.link.now() + delay);
    }

    /// Cancels the timer.
    pub fn cancel_timer(&mut self) {
        self.state.clocks.timer = None;
    }

    /// Has [`Session::published`] called for each message that any worker publishes on `topic`
    /// from now on. The subscription moves with the session.
    pub fn subscribe(&mut self, topic: &str) {
        self.link.subscribe(topic);
    }

    /// Has the subscriptions made so far go on after the message `id`, in place of from now on: for a
    /// client that has reconnected, to whichever host, with its [last id](Self::last_event_id).
    ///
    /// If that is too long ago, or no id, [`Session::missed`] is called first. An empty one changes nothing.
    ///
    /// An event stream's client is then told its place as an id, even before any event, unless the session
    /// sends ids of its own.
    pub fn resume_after(&mut self, id: &str) {
        if !self.state.framing.is_websocket() {
            self.state.place = Place::after(id, self.last_event_id());
        }
        self.link.resume_after(id);
    }

    /// Within [`Session::published`], that message's id.
    pub fn message_id(&self) -> Option<MessageId> {
        self.link.message_id()
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, topic: &str) {
        self.link.unsubscribe(topic);
    }

    /// Closes the stream after what has been sent. An event stream has no use for the arguments.
    pub fn close(&mut self, code: u16, reason: &str) {
        self.state.close(Closed::new(code, reason), &mut self.link);
    }

    /// Runs `work` on the pool, where it may block, and then `done` on the event loop. `done`
    /// gets an error if `work` panicked, and is not called if the stream has ended.
    ///
    /// The session moves, or is closed by a stop, only once its work is back.
    pub fn offload<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    ) {
        self.state.jobs += 1;
        self.link.offload(work, on_return(done));
    }

    /// Like [`offload`](Self::offload), for work that is done elsewhere, such as on an async
    /// runtime: `done` runs once the completion is given the result.
    pub fn defer<T: Send + 'static>(
        &mut self,
        done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
    ) -> Completion<T> {
        self.state.jobs += 1;
        self.link.defer(on_return(done))
    }

    /// Has a session that drives a future polled.
    pub(crate) fn waker(&self) -> std::task::Waker {
        self.link.waker()
    }

    /// Runs `work` to its end on this event loop, even if the stream ends first. Only a tower service can.
    pub(crate) fn spawn_on_loop(&self, work: impl Future<Output = ()> + 'static) {
        self.link.context().service.inspect(|service| service.spawn(Box::pin(work), None));
    }

    /// Holds messages and broadcasts back, or lets them come again.
    pub(crate) fn hold_input(&mut self, is_held: bool) {
        match self.state.ending {
            _ if is_held => self.link.pause(),
            Ending::Open | Ending::Leaving { .. } | Ending::Closing { .. } => self.link.resume(),
            Ending::Saving { .. } | Ending::Draining { .. } => {}
        }
    }

    /// A handle through which any thread of this worker can send to the client.
    pub fn handle(&mut self) -> Handle {
        Handle {
            remote: self.link.remote(),
            state_of: |http| Some(&mut Live::<S>::of(http)?.state),
        }
    }
}

fn on_return<S: Session, T>(
    done: impl FnOnce(&mut S, Result<T>, &mut Client<'_, S>) + Send + 'static,
) -> impl FnOnce(&mut Http, Result<T>, &mut Link<'_, Http>) + Send {
    |http, outcome, link| {
        if let Some(live) = Live::<S>::of(http) {
            live.state.jobs -= 1;
            live.call(link, |session, client| done(session, outcome, client));
        }
    }
}

impl<S: Session> fmt::Debug for Client<'_, S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("request", self.request()).finish_non_exhaustive()
    }
}

/// Sends to a session's client from any thread of its worker.
///
/// What it accepts is sent before the session moves. After the move it fails with
/// [`SendError::Gone`], and [`Session::resumed`] can take a new one.
#[derive(Clone, Debug)]
pub struct Handle {
    remote: Remote<Http>,
    state_of: fn(&mut Http) -> Option<&mut StreamState>,
}

impl Handle {
    /// Like [`Client::send`].
    pub fn send(&self, message: impl Into<Message>) -> Result<(), SendError> {
        let message = message.into();
        self.act(message.as_bytes().len(), |state, link| state.send(message, link))
    }

    /// Like [`Client::send_event`].
    pub fn send_event(&self, event: Event) -> Result<(), SendError> {
        self.act(event.data.len(), |state, link| state.send_event(event, link))
    }

    /// Like [`Client::close`].
    pub fn close(&self, code: u16, reason: &str) -> Result<(), SendError> {
        let closed = Closed::new(code, reason);
        self.act(reason.len(), |state, link| state.close(closed, link))
    }

    /// Whether the stream has ended, or the session has moved to another worker.
    pub fn is_gone(&self) -> bool {
        self.remote.is_gone()
    }

    fn act(
        &self,
        size: usize,
        action: impl FnOnce(&mut StreamState, &mut Link<'_, Http>) + Send + 'static,
    ) -> Result<(), SendError> {
        let state_of = self.state_of;
        self.remote.call(size, move |http, link| {
            if let Some(state) = state_of(http) {
                action(state, link);
            }
        })
    }
}
