//! The pipe in memory between a connection of the engine and hyper.

use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker, ready};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, ReadBuf, ReadHalf};

use crate::http::Http;
use crate::{DUPLEX_OUTPUT, Link};

/// What the pipe holds in each direction.
const CAPACITY: usize = 64 << 10;

/// The engine's end. Whatever it has to wait for wakes its connection.
pub(crate) struct Pipe {
    pub end: DuplexStream,
    may_end: Arc<AtomicBool>,
    pub waker: Waker,
}

/// What hyper reads from. Like a socket, it tells a connection that has broken from one that its client has ended.
pub(crate) struct FarEnd {
    end: ReadHalf<DuplexStream>,
    /// Set once the client has ended its input properly, or the reader has had its error.
    may_end: Arc<AtomicBool>,
}

impl Pipe {
    /// Also returns hyper's end.
    pub fn new(
        link: &Link<'_, Http>,
    ) -> (Self, tokio::io::Join<FarEnd, tokio::io::WriteHalf<DuplexStream>>) {
        let ((end, far_end), may_end) = (tokio::io::duplex(CAPACITY), Arc::default());
        let (reader, writer) = tokio::io::split(far_end);
        let reader = FarEnd { end: reader, may_end: Arc::clone(&may_end) };
        (Self { end, may_end, waker: link.waker() }, tokio::io::join(reader, writer))
    }

    /// Passes on what there is room for, and says how much. Without a reader, all is discarded.
    pub fn give(&mut self, input: &[u8]) -> usize {
        match pin!(self.end.write(input)).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(written) => written.unwrap_or(input.len()),
            Poll::Pending => 0,
        }
    }

    /// The end of the input, when it comes, is meant.
    pub fn allow_end(&self) {
        self.may_end.store(true, SeqCst);
    }

    pub fn end_input(&mut self) {
        let _ = pin!(self.end.shutdown()).poll(&mut Context::from_waker(&self.waker));
    }

    /// Appends what has come out of the pipe to the connection's output, and returns how much. At the
    /// pipe's end it closes the connection. To be called again when the output has been flushed.
    pub fn take(&mut self, link: &mut Link<'_, Http>) -> usize {
        if link.unsent() > 0 {
            return 0;
        }
        link.output().reserve(DUPLEX_OUTPUT);
        let mut room = link.output().limit(DUPLEX_OUTPUT);
        let polled = pin!(self.end.read_buf(&mut room)).poll(&mut Context::from_waker(&self.waker));
        match polled {
            Poll::Ready(Ok(length @ 1..)) => return length,
            Poll::Ready(Ok(0) | Err(_)) => link.close(),
            Poll::Pending => {}
        }
        0
    }
}

impl AsyncRead for FarEnd {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.end).poll_read(context, buffer))?;
        let is_broken = room > 0 && buffer.remaining() == room && !self.may_end.swap(true, SeqCst);
        Poll::Ready(if is_broken { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}
