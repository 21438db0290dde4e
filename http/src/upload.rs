//! A request body that flows from the event loop to its handler, bit by bit.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use crate::{Refusal, rules};

/// The loop stops reading from the client while this many pieces, of up to 64 KiB, are unread.
const PIECE_LIMIT: usize = 4;

/// What the reader wants of the event loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Demand {
    /// The loop waits to be asked: at first, and after the pieces have reached their limit.
    NotYet,
    More,
    /// The loop reads, and need not be woken for that.
    BeingMet,
    /// The reader has been dropped, so the rest is discarded.
    NoMore,
}

#[derive(Debug)]
struct Queue {
    frames: VecDeque<Frame<Bytes>>,
    end: Option<Result<(), Refusal>>,
    demand: Demand,
    reader: Option<Waker>,
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `connection` is woken when the [`Demand`] changes. `length` is the body's, if it has stated one.
pub(crate) fn channel(connection: Waker, length: Option<u64>) -> (Feed, Upload) {
    let queue = Queue { frames: VecDeque::new(), end: None, demand: Demand::NotYet, reader: None };
    let queue = Arc::new(Mutex::new(queue));
    (Feed(Arc::clone(&queue)), Upload { queue, connection, remaining: length, has_failed: false })
}

/// The event loop's end.
pub(crate) struct Feed(Arc<Mutex<Queue>>);

impl Feed {
    /// If there is none, the reader will ask for more once it has made some.
    pub fn has_room(&self) -> bool {
        let mut queue = lock(&self.0);
        let has_room = queue.frames.len() < PIECE_LIMIT;
        if !has_room {
            queue.demand = Demand::NotYet;
        }
        has_room
    }

    /// Reports [`Demand::More`] once each time.
    pub fn take_demand(&self) -> Demand {
        let mut queue = lock(&self.0);
        let demand = queue.demand;
        if demand == Demand::More {
            queue.demand = Demand::BeingMet;
        }
        demand
    }

    pub fn has_reader(&self) -> bool {
        lock(&self.0).demand != Demand::NoMore
    }

    pub fn push(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() && self.has_reader() {
            self.change(|queue| queue.frames.push_back(Frame::data(bytes.into())));
        }
    }

    pub fn end(self, outcome: Result<(), Refusal>, trailers: Option<HeaderMap>) {
        self.change(|queue| {
            queue.frames.extend(trailers.filter(|_| outcome.is_ok()).map(Frame::trailers));
            queue.end = Some(outcome);
        });
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.0);
        change(&mut queue);
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.change(|queue| _ = queue.end.get_or_insert_with(|| Err(rules::body_cut_short())));
    }
}

/// The body of a request, as it arrives.
#[derive(Debug)]
pub struct Upload {
    queue: Arc<Mutex<Queue>>,
    connection: Waker,
    remaining: Option<u64>,
    /// Its error is given once. A reader that passes over errors would otherwise never end.
    has_failed: bool,
}

impl Upload {
    /// Ready if the body will never be whole. For a reader that takes nothing just now.
    pub fn poll_failure(&self, context: &Context<'_>) -> Poll<Refusal> {
        let mut queue = lock(&self.queue);
        queue.reader = Some(context.waker().clone());
        queue.end.clone().and_then(Result::err).map_or(Poll::Pending, Poll::Ready)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let this = self.get_mut();
        let mut queue = lock(&this.queue);
        if queue.frames.len() <= 1 && queue.end.is_none() && queue.demand == Demand::NotYet {
            queue.demand = Demand::More;
            this.connection.wake_by_ref();
        }
        match (queue.frames.pop_front(), &queue.end) {
            (Some(frame), _) => {
                let length = frame.data_ref().map_or(0, Bytes::len) as u64;
                this.remaining = this.remaining.map(|rest| rest.saturating_sub(length));
                Poll::Ready(Some(Ok(frame)))
            }
            (None, Some(Err(refusal))) if !this.has_failed => {
                this.has_failed = true;
                Poll::Ready(Some(Err(refusal.clone())))
            }
            (None, Some(_)) => Poll::Ready(None),
            (None, None) => {
                queue.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut queue = lock(&self.queue);
        queue.frames.clear();
        queue.demand = Demand::NoMore;
        // The loop may be waiting for room, which it would otherwise never get.
        if queue.end.is_none() {
            self.connection.wake_by_ref();
        }
    }
}

/// An [`Upload`] for a thread that may block.
pub(crate) struct BlockingUpload {
    upload: Upload,
    current: Bytes,
}

impl From<Upload> for BlockingUpload {
    fn from(upload: Upload) -> Self {
        Self { upload, current: Bytes::new() }
    }
}

impl Read for BlockingUpload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let waker = Waker::from(Arc::new(Unpark(thread::current())));
            match Pin::new(&mut self.upload).poll_frame(&mut Context::from_waker(&waker)) {
                Poll::Pending => thread::park(),
                Poll::Ready(None) => break,
                Poll::Ready(Some(Ok(frame))) => {
                    self.current = frame.into_data().unwrap_or_default()
                }
                Poll::Ready(Some(Err(refusal))) => {
                    return Err(io::Error::new(ErrorKind::ConnectionAborted, refusal));
                }
            }
        }
        (&mut self.current).reader().read(buffer)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
