//! Letters from other threads to connections on the event loop.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Wake, Waker};

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::state::{ConnectionId, ConnectionState};
use super::{Link, Protocol};
use crate::{Result, lock};

/// What a letter weighs beside its content, so that empty ones are bounded too.
const LETTER_WEIGHT: usize = 128;

pub(super) type Content<P> = Box<dyn FnOnce(&mut P, &mut Link<'_, P>) + Send>;

pub(super) struct Letter<P: Protocol> {
    pub to: ConnectionId,
    pub origin: Origin,
    pub content: Content<P>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Job,
    /// With what the letter adds to its [`RemoteState`].
    Remote {
        weight: usize,
    },
    Waker,
}

/// How the event loop is woken.
pub(super) enum Bell {
    Epoll(mio::Waker),
    /// The loop is a task on an async runtime.
    Task(Waker),
}

/// Its length is bounded by the connections' limits on jobs and on the weight of letters. A waker
/// has one letter in it at most.
pub(super) struct Mailbox<P: Protocol> {
    sender: Sender<Letter<P>>,
    receiver: Receiver<Letter<P>>,
    bell: Bell,
    /// Whether the loop has been woken since it last looked, so that a batch costs one wake.
    has_rung: AtomicBool,
    /// Held by the loop while connections move, so that no letter is accepted and then left behind.
    gate: Mutex<()>,
}

impl<P: Protocol> Mailbox<P> {
    pub fn new(bell: Bell) -> Self {
        let (sender, receiver) = unbounded();
        Self { sender, receiver, bell, has_rung: AtomicBool::new(false), gate: Mutex::new(()) }
    }

    pub fn post(&self, letter: Letter<P>) {
        let _ = self.sender.send(letter);
        self.ring();
    }

    pub fn ring(&self) {
        if !self.has_rung.swap(true, SeqCst) {
            match &self.bell {
                Bell::Epoll(waker) => _ = waker.wake(),
                Bell::Task(waker) => waker.wake_by_ref(),
            }
        }
    }

    pub fn has_rung(&self) -> bool {
        self.has_rung.load(SeqCst)
    }

    /// Takes the letters that are there now. Later ones wake the loop again.
    pub fn collect(&self) -> impl Iterator<Item = Letter<P>> {
        self.has_rung.store(false, SeqCst);
        self.receiver.try_iter().take(self.receiver.len())
    }

    pub fn close_gate(&self) -> MutexGuard<'_, ()> {
        lock(&self.gate)
    }
}

impl<P: Protocol> Wake for Mailbox<P> {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// What is behind [`Link::waker`].
pub(super) struct ConnectionWaker<P: Protocol> {
    pub to: ConnectionId,
    pub mailbox: Arc<Mailbox<P>>,
    pub is_posted: AtomicBool,
}

impl<P: Protocol> Wake for ConnectionWaker<P> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_posted.swap(true, SeqCst) {
            let waker = Arc::clone(self);
            let content: Content<P> = Box::new(move |protocol, link| {
                waker.is_posted.store(false, SeqCst);
                (link.engine.hooks.woken)(protocol, link);
            });
            self.mailbox.post(Letter { to: self.to, origin: Origin::Waker, content });
        }
    }
}

/// What a connection and its [`Remote`]s know of each other.
#[derive(Debug, Default)]
pub(super) struct RemoteState {
    is_closed: AtomicBool,
    /// The weight of the letters that are yet to be delivered.
    pending: AtomicUsize,
}

impl ConnectionState {
    pub fn close_remotes(&mut self) {
        self.remotes.take().inspect(|remotes| remotes.is_closed.store(true, SeqCst));
    }

    pub fn has_letters(&self) -> bool {
        self.remotes.as_ref().is_some_and(|remotes| remotes.pending.load(SeqCst) > 0)
    }

    pub fn note_delivery(&mut self, origin: Origin) {
        match (origin, &self.remotes) {
            (Origin::Remote { weight }, Some(own)) => _ = own.pending.fetch_sub(weight, SeqCst),
            (Origin::Remote { .. }, None) | (Origin::Waker, _) => {}
            (Origin::Job, _) => self.jobs -= 1,
        }
    }
}

/// Takes the result of work that a connection waits for. Dropping it gives an error in its place.
#[must_use]
pub struct Completion<T>(Option<Box<dyn FnOnce(Result<T>) + Send>>);

impl<T: Send + 'static> Completion<T> {
    pub(super) fn new<P: Protocol>(
        to: ConnectionId,
        mailbox: Arc<Mailbox<P>>,
        done: impl FnOnce(&mut P, Result<T>, &mut Link<'_, P>) + Send + 'static,
    ) -> Self {
        Self(Some(Box::new(move |outcome| {
            let content: Content<P> = Box::new(|protocol, link| done(protocol, outcome, link));
            mailbox.post(Letter { to, origin: Origin::Job, content });
        })))
    }

    /// Passes the result to the event loop.
    pub fn complete(mut self, outcome: Result<T>) {
        if let Some(post) = self.0.take() {
            post(outcome);
        }
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        if let Some(post) = self.0.take() {
            post(Err("the work was abandoned".into()));
        }
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Completion").finish_non_exhaustive()
    }
}

/// Why something was not sent to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The connection has closed, or has moved to another worker. This handle is of no more use.
    #[error("the connection has closed or moved")]
    Gone,
    /// `max-unsent` is already waiting for the event loop.
    #[error("too much is waiting for the connection")]
    Full,
}

/// Reaches a connection from any thread of its worker. See [`Link::remote`].
pub struct Remote<P: Protocol> {
    to: ConnectionId,
    remotes: Arc<RemoteState>,
    mailbox: Arc<Mailbox<P>>,
    limit: usize,
}

impl<P: Protocol> Link<'_, P> {
    /// A handle through which any thread of this worker can reach the connection.
    pub fn remote(&mut self) -> Remote<P> {
        let remotes = Arc::clone(self.state.remotes.get_or_insert_default());
        let (mailbox, limit) = (Arc::clone(&self.engine.mailbox), self.settings().max_unsent);
        Remote { to: self.state.id, remotes, mailbox, limit }
    }
}

impl<P: Protocol> Remote<P> {
    /// Has `call` run on the event loop, in the order of these calls, and before the connection
    /// moves. `size` is the number of bytes that it holds.
    pub fn call(
        &self,
        size: usize,
        call: impl FnOnce(&mut P, &mut Link<'_, P>) + Send + 'static,
    ) -> Result<(), SendError> {
        let _gate = self.mailbox.close_gate();
        if self.is_gone() {
            return Err(SendError::Gone);
        }
        if self.remotes.pending.load(SeqCst) >= self.limit {
            return Err(SendError::Full);
        }
        let weight = size.min(self.limit) + LETTER_WEIGHT;
        self.remotes.pending.fetch_add(weight, SeqCst);
        self.mailbox.post(Letter {
            to: self.to,
            origin: Origin::Remote { weight },
            content: Box::new(call),
        });
        Ok(())
    }

    /// Whether the connection has closed, or has moved to another worker.
    pub fn is_gone(&self) -> bool {
        self.remotes.is_closed.load(SeqCst)
    }
}

impl<P: Protocol> Clone for Remote<P> {
    fn clone(&self) -> Self {
        Self { remotes: Arc::clone(&self.remotes), mailbox: Arc::clone(&self.mailbox), ..*self }
    }
}

impl<P: Protocol> fmt::Debug for Remote<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Remote").field("is_gone", &self.is_gone()).finish_non_exhaustive()
    }
}
