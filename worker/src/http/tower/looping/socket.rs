//! What an async session's loop sees: its socket, and the state beside it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use crate::http::stream::session::{Event, Message};
use crate::{Published, SendError};

/// `send` waits while this much is unsent, or half of `max-unsent` if that is less.
pub(super) const SEND_LIMIT: usize = 1 << 20;
/// What a message counts for beside its payload, so that empty ones are bounded too.
const OVERHEAD: usize = 64;

/// What [`Socket::recv`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Received {
    /// A WebSocket's client has sent this.
    Message(Message),
    /// This has been published on a topic of [`Socket::subscribe`].
    Published(Published),
    /// So many published messages were skipped. It comes only after [`Socket::report_missed`].
    Missed(u64),
    /// The time of [`Socket::set_timer`] has come.
    Timer,
}

pub(super) enum Order {
    Send(Message),
    SendEvent(Event),
    Subscribe(String),
    ResumeAfter(String),
    Unsubscribe(String),
    SetTimer(Duration),
    Close(u16, String),
}

/// What a loop and its session share.
pub(super) struct Shared<T> {
    /// The state is here just while the loop waits for its next message, and only then can it move.
    pub parked: Option<T>,
    /// Input is held back while the loop is busy, so this has one message at most, and a timer.
    pub inbox: VecDeque<Received>,
    pub orders: Vec<Order>,
    /// How much more may be sent before `send` waits.
    pub room: usize,
    pub wants_missed: bool,
    pub is_closed: bool,
}

/// A WebSocket or an event stream that moves at a reload, with a state of type `T`.
///
/// It moves while its loop waits in [`recv`](Self::recv). The loop is then dropped, and started again in
/// the new worker, with the [`state`](Self::state), the subscriptions and the timer. So what the loop has
/// begun for a message is finished first, and what follows the loop runs only when the stream has ended.
pub struct Socket<T> {
    pub(super) shared: Rc<RefCell<Shared<T>>>,
    pub(super) state: Option<T>,
    pub(super) is_resumed: bool,
}

impl<T> Socket<T> {
    /// What moves with the socket. Any other variable of the loop is lost then.
    pub fn state(&mut self) -> &mut T {
        self.state.as_mut().expect("the future of `recv` has been leaked")
    }

    /// Whether the socket has come from another worker, so that what is done once has been done.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Waits for whatever comes next. Returns `None` once the stream has ended.
    ///
    /// It can be used in `select!`, and loses nothing if it is dropped. A move drops the other branches.
    pub async fn recv(&mut self) -> Option<Received> {
        struct Parked<'a, T>(&'a mut Socket<T>);
        impl<T> Drop for Parked<'_, T> {
            fn drop(&mut self) {
                self.0.state = self.0.shared.borrow_mut().parked.take();
            }
        }
        self.shared.borrow_mut().parked = self.state.take();
        let parked = Parked(self);
        // It needs no waker: the session polls the loop whenever it has added something.
        poll_fn(|_| {
            let shared = &mut parked.0.shared.borrow_mut();
            match shared.inbox.pop_front() {
                None if !shared.is_closed => Poll::Pending,
                received => Poll::Ready(received),
            }
        })
        .await
    }

    /// Sends a message; on an event stream it is the data of an event. It waits while 1 MiB is unsent.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), SendError> {
        let message = message.into();
        self.send_order(message.as_bytes().len(), Order::Send(message)).await
    }

    /// Like [`send`](Self::send), for an event with an id or a name.
    pub async fn send_event(&mut self, event: Event) -> Result<(), SendError> {
        self.send_order(event.data.len(), Order::SendEvent(event)).await
    }

    /// Has [`recv`](Self::recv) give what any worker publishes on `topic` from now on. A repeat changes nothing.
    pub fn subscribe(&mut self, topic: &str) {
        self.order(Order::Subscribe(topic.to_owned()));
    }

    /// Like [`Client::resume_after`](crate::Client::resume_after). Call it right after `subscribe`, and
    /// not when the socket [is resumed](Self::is_resumed).
    pub fn resume_after(&mut self, id: &str) {
        self.order(Order::ResumeAfter(id.to_owned()));
    }

    /// Has [`recv`](Self::recv) give [`Received::Missed`] if the client has read too slowly, or has come back too
    /// late. Otherwise the stream is then closed, with code 1013. Call it each time that the loop starts.
    pub fn report_missed(&mut self) {
        self.shared.borrow_mut().wants_missed = true;
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, topic: &str) {
        self.order(Order::Unsubscribe(topic.to_owned()));
    }

    /// Has [`recv`](Self::recv) give [`Received::Timer`] once, after `delay`, in place of any earlier timer.
    pub fn set_timer(&mut self, delay: Duration) {
        self.order(Order::SetTimer(delay));
    }

    /// Closes the stream after what has been sent. A loop that simply returns closes it with code 1000.
    pub fn close(self, code: u16, reason: &str) {
        self.order(Order::Close(code, reason.to_owned()));
    }

    async fn send_order(&self, size: usize, order: Order) -> Result<(), SendError> {
        poll_fn(|_| match &mut *self.shared.borrow_mut() {
            Shared { is_closed: true, .. } => Poll::Ready(Err(SendError::Gone)),
            Shared { room: 0, .. } => Poll::Pending,
            Shared { room, .. } => {
                *room = room.saturating_sub(size + OVERHEAD);
                Poll::Ready(Ok(()))
            }
        })
        .await
        .map(|()| self.order(order))
    }

    fn order(&self, order: Order) {
        let shared = &mut self.shared.borrow_mut();
        if !shared.is_closed {
            shared.orders.push(order);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Socket<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Socket").field("state", &self.state).finish_non_exhaustive()
    }
}
