//! What hyper reads and writes through. It shows the connection's task what hyper keeps to itself.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::flow::Flow;
use crate::overtaking::Overtaking;
use crate::stream::{Duplex, Stream};

/// Up to this size, copying a response together costs less than `writev`'s way through the kernel.
const JOIN_LIMIT: usize = 1024;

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
