//! One instance of hyper's HTTP/2 server, which reads and writes memory.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use axum::body::HttpBody;
use hyper::body::Incoming;
use hyper::rt::{Executor, Read, ReadBufCursor, Write};
use hyper::server::conn::http2::Builder;
use hyper::service::HttpService;
use tine_http::h2::{GREETING, Limits};
use tine_worker::Error;

/// What h2 takes of one response's body, ahead of the client's window.
const SEND_BUFFER: usize = 64 << 10;

pub(super) struct Instance {
    /// `None` once it has ended.
    server: Option<Pin<Box<dyn Future<Output = hyper::Result<()>>>>>,
    buffers: Rc<RefCell<Buffers>>,
    alarm: Arc<Alarm>,
    waker: Waker,
}

impl Instance {
    /// Whenever it has something to say, it wakes `owner`.
    pub fn new<S>(service: S, limits: Limits, owner: Waker) -> Self
    where
        S: HttpService<Incoming, Error: Into<Error>, ResBody: HttpBody<Error: Into<Error>>>
            + 'static,
    {
        let buffers = Rc::<RefCell<Buffers>>::default();
        // The front counts the streams, over all instances.
        let server = Builder::new(Streams::default())
            .max_concurrent_streams(None)
            .max_header_list_size(limits.head)
            .initial_stream_window_size(limits.window)
            .initial_connection_window_size(limits.window)
            .max_send_buf_size(SEND_BUFFER)
            .serve_connection(Memory(Rc::clone(&buffers)), service);
        let alarm = Alarm::new(owner);
        let waker = Arc::clone(&alarm).into();
        let mut instance = Self { server: Some(Box::pin(server)), buffers, alarm, waker };
        // By itself, so that its window is open before the client's bodies come.
        instance.run(&mut GREETING.to_vec());
        instance
    }

    pub fn set_owner(&mut self, owner: Waker) {
        self.alarm = Alarm::new(owner);
        self.waker = Arc::clone(&self.alarm).into();
    }

    pub fn has_ended(&self) -> bool {
        self.server.is_none()
    }

    /// Has it read all of `input`, and do what it can.
    pub fn run(&mut self, input: &mut Vec<u8>) {
        self.buffers.borrow_mut().give(input);
        let context = &mut Context::from_waker(&self.waker);
        loop {
            self.alarm.state.store(Alarm::POLLING, SeqCst);
            // An error is the client's, and has been written as a GOAWAY.
            self.server.take_if(|server| server.as_mut().poll(context).is_ready());
            if self.alarm.state.swap(Alarm::WAITING, SeqCst) == Alarm::POLLING {
                return;
            }
        }
    }

    /// Its output is bounded by the credit that the front has lent it.
    pub fn take_output(&mut self, take: impl FnOnce(&[u8])) {
        let output = &mut self.buffers.borrow_mut().output;
        take(output);
        output.clear();
    }
}

/// h2 wakes its task for each response, even in the middle of a poll. That needs no letter.
struct Alarm {
    state: AtomicU8,
    owner: Waker,
}

impl Alarm {
    const WAITING: u8 = 0;
    const POLLING: u8 = 1;
    const WOKEN: u8 = 2;

    fn new(owner: Waker) -> Arc<Self> {
        Arc::new(Self { state: AtomicU8::new(Self::WAITING), owner })
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if self.state.swap(Self::WOKEN, SeqCst) == Self::WAITING {
            self.owner.wake_by_ref();
        }
    }
}

/// Runs each stream as a task. So the handlers of all connections run back to back, and then their responses
/// are written, which the processor's caches repay: a gRPC call takes a third less time.
///
/// Only an instance's first stream is polled at once. On a quiet connection that is the only one, and if it
/// is done then, the instance's memory is free before the next connection needs any.
#[derive(Clone, Default)]
struct Streams {
    has_begun: Rc<Cell<bool>>,
}

impl<F: Future<Output = ()> + 'static> Executor<F> for Streams {
    fn execute(&self, future: F) {
        let mut future = Box::pin(future);
        if self.has_begun.replace(true)
            || future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            tokio::task::spawn_local(future);
        }
    }
}

#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    /// How much of `input` has been read.
    read: usize,
    output: Vec<u8>,
}

impl Buffers {
    fn give(&mut self, more: &mut Vec<u8>) {
        self.input.drain(..std::mem::take(&mut self.read));
        if self.input.is_empty() {
            std::mem::swap(&mut self.input, more);
        } else {
            self.input.append(more);
        }
    }
}

/// hyper's end. It needs no waker, since [`Instance::run`] polls whenever it gives input.
struct Memory(Rc<RefCell<Buffers>>);

impl Read for Memory {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut room: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let Buffers { input, read, .. } = &mut *self.0.borrow_mut();
        let length = room.remaining().min(input.len() - *read);
        room.put_slice(&input[*read..][..length]);
        *read += length;
        if length > 0 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Write for Memory {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().output.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
