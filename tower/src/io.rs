//! What hyper reads and writes through. It shows the connection's task what hyper keeps to itself.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::overtaking::Overtaking;
use crate::stream::{Duplex, Stream};

/// Up to this size, copying a response together costs less than `writev`'s way through the kernel.
const JOIN_LIMIT: usize = 1024;

/// What is going on in one connection. Bodies and upgraded connections can go to other threads.
#[derive(Clone, Default)]
pub(crate) struct Flow(Arc<Mutex<FlowState>>);

#[derive(Default)]
pub(crate) struct FlowState {
    /// Request bodies that are not read to their end, and responses that hyper has not taken whole.
    busy: u32,
    /// Whether hyper may hold output. Taking it apart before a flush would lose that.
    pub is_unflushed: bool,
    /// Whether a request's body was left unread, so that the connection must end.
    pub is_tainted: bool,
    pub is_upgraded: bool,
    /// Whether it is among the hub's connections that wait for room to move.
    pub awaits_room: bool,
    /// Whether the next request is kept from hyper, so that it runs out of work.
    pub holds_input: bool,
    /// Whether input has arrived since the last request began.
    pub has_head_begun: bool,
    pub is_write_blocked: bool,
    /// These three are cleared by the task when it looks.
    pub has_read: bool,
    pub has_written: bool,
    pub has_served: bool,
    /// The stream, once hyper or the application has dropped it.
    pub returned: Option<Stream>,
    pub waker: Option<Waker>,
}

impl FlowState {
    pub fn is_idle(&self) -> bool {
        self.busy == 0 && !self.is_unflushed
    }

    pub fn is_in_use(&self) -> bool {
        self.is_upgraded || !self.is_idle()
    }
}

impl Flow {
    pub fn lock(&self) -> MutexGuard<'_, FlowState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the connection's task look again.
    pub fn wake(&self) {
        self.lock().waker.iter().for_each(Waker::wake_by_ref);
    }

    /// Keeps the connection from counting as idle, for as long as the guard lives.
    pub fn occupy(&self) -> Busy {
        let mut state = self.lock();
        (state.busy, state.has_head_begun, state.has_served) = (state.busy + 1, false, true);
        Busy(self.clone())
    }
}

pub(crate) struct Busy(pub Flow);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.lock().busy -= 1;
    }
}

pub(crate) struct Io {
    stream: Option<Stream>,
    /// Input that was read before hyper started, and comes first.
    pub replay: Bytes,
    /// Set for HTTP/2.
    pub overtaking: Option<Box<Overtaking>>,
    flow: Flow,
}

impl Io {
    pub fn new(stream: Stream, flow: Flow) -> Self {
        Self { stream: Some(stream), replay: Bytes::new(), overtaking: None, flow }
    }

    fn stream(&mut self) -> io::Result<Pin<&mut (dyn Duplex + Send)>> {
        Ok(Pin::new(self.stream.as_mut().ok_or(ErrorKind::NotConnected)?.get()))
    }

    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut flow = self.flow.lock();
        (flow.is_unflushed, flow.is_write_blocked) = (true, outcome.is_pending());
        flow.has_written |= outcome.is_ready();
        outcome
    }
}

impl AsyncRead for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let mut flow = this.flow.lock();
        if flow.holds_input && flow.busy == 0 {
            return Poll::Pending;
        }
        let filled = buffer.filled().len();
        if this.replay.is_empty() {
            let stream = this.stream.as_mut().ok_or(ErrorKind::NotConnected)?;
            ready!(Pin::new(stream.get()).poll_read(context, buffer))?;
        } else {
            let length = this.replay.len().min(buffer.remaining());
            buffer.put_slice(&this.replay[..length]);
            this.replay.advance(length);
        }
        if let Some(overtaking) = &mut this.overtaking {
            overtaking.apply(&mut buffer.filled_mut()[filled..]);
        }
        flow.has_read = true;
        flow.has_head_begun |= flow.busy == 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream()?.poll_write(context, bytes);
        self.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [head, body] = slices
            && let length @ ..=JOIN_LIMIT = head.len() + body.len()
        {
            let mut joined = [0; JOIN_LIMIT];
            joined[..head.len()].copy_from_slice(head);
            joined[head.len()..length].copy_from_slice(body);
            return self.poll_write(context, &joined[..length]);
        }
        let outcome = self.stream()?.poll_write_vectored(context, slices);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = self.stream()?.poll_flush(context);
        let mut flow = self.flow.lock();
        (flow.is_unflushed, flow.is_write_blocked) = (outcome.is_pending(), outcome.is_pending());
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(context)
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        self.flow.lock().returned = self.stream.take();
        self.flow.wake();
    }
}
