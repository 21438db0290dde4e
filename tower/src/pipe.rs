//! The pipe in memory between a connection of the engine and hyper.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::BufMut;
use tine_http::Http;
use tine_worker::{DUPLEX_OUTPUT, Link};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// What the pipe holds in each direction.
const CAPACITY: usize = 64 << 10;

/// The engine's end. Whatever it has to wait for wakes its connection.
pub(crate) struct Pipe {
    end: DuplexStream,
    pub waker: Waker,
}

impl Pipe {
    /// Also returns hyper's end.
    pub fn new(link: &Link<'_, Http>) -> (Self, DuplexStream) {
        let (end, far_end) = tokio::io::duplex(CAPACITY);
        (Self { end, waker: link.waker() }, far_end)
    }

    pub fn end(&mut self) -> &mut DuplexStream {
        &mut self.end
    }

    /// Passes on what there is room for, and says how much. Without a reader, all is discarded.
    pub fn give(&mut self, input: &[u8]) -> usize {
        match pin!(self.end.write(input)).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(written) => written.unwrap_or(input.len()),
            Poll::Pending => 0,
        }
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
