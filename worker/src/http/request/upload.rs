//! A request body that flows from the event loop to its handler, bit by bit.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use crate::http::refusal::Refusal;
use crate::http::request::budget::Budget;
use crate::http::rules;
use crate::{lock, wait_for};

/// The loop stops reading from the client while this many pieces, of up to 64 KiB, are unread.
const PIECE_LIMIT: usize = 4;
/// A piece smaller than this is joined by the next, so that tiny frames cost no more than their bytes.
const SMALL_PIECE: usize = 4 << 10;

static UNREAD: AtomicUsize = AtomicUsize::new(0);

/// How much of all bodies waits for its readers in this worker.
pub(crate) fn unread_in_worker() -> usize {
    UNREAD.load(Relaxed)
}

/// What the reader wants of the event loop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Demand {
    /// The loop waits to be asked: at first, and after the pieces have reached their limit.
    #[default]
    NotYet,
    More,
    /// The loop reads, and need not be woken for that.
    BeingMet,
    /// The reader has been dropped, so the rest is discarded.
    NoMore,
}

#[derive(Debug, Default)]
struct Queue {
    pieces: VecDeque<Vec<u8>>,
    /// The length of them all.
    unread: usize,
    trailers: Option<HeaderMap>,
    end: Option<Result<(), Refusal>>,
    demand: Demand,
    /// Whether the client may be silent here for as long as it likes, as between two messages of gRPC.
    may_rest: bool,
    reader: Option<Waker>,
}

impl Queue {
    fn pop(&mut self) -> Option<Vec<u8>> {
        let piece = self.pieces.pop_front()?;
        self.unread -= piece.len();
        UNREAD.fetch_sub(piece.len(), Relaxed);
        Some(piece)
    }
}

/// `connection` is woken when the [`Demand`] changes. `length` is the body's, if it has stated one.
pub(crate) fn channel(
    connection: Waker,
    length: Option<u64>,
    owes_continue: bool,
) -> (Feed, Upload) {
    let queue = Arc::<Mutex<Queue>>::default();
    let feed = Feed { queue: Arc::clone(&queue), owes_continue };
    (feed, Upload { queue, connection, remaining: length, has_failed: false, share: None })
}

/// The event loop's end.
pub(crate) struct Feed {
    queue: Arc<Mutex<Queue>>,
    /// Whether the client still waits for `100 Continue`.
    pub owes_continue: bool,
}

impl Feed {
    /// If there is none, the reader will ask for more once it has made some.
    pub fn has_room(&self) -> bool {
        let mut queue = lock(&self.queue);
        let has_room = queue.pieces.len() < PIECE_LIMIT;
        if !has_room {
            queue.demand = Demand::NotYet;
        }
        has_room
    }

    /// Reports [`Demand::More`] once each time.
    pub fn take_demand(&self) -> Demand {
        let mut queue = lock(&self.queue);
        let demand = queue.demand;
        if demand == Demand::More {
            queue.demand = Demand::BeingMet;
        }
        demand
    }

    pub fn has_reader(&self) -> bool {
        lock(&self.queue).demand != Demand::NoMore
    }

    /// Whether the rest of the body is still wanted once the response is over: because its handler holds
    /// it, or because what is `remaining` is short enough to skip.
    pub fn reads_on(&self, remaining: Option<u64>) -> bool {
        let is_short = remaining.is_some_and(|rest| rest <= rules::SKIP_LIMIT);
        !self.owes_continue && (self.has_reader() || is_short)
    }

    /// How much waits for the reader. If anything does, that will ask for more when it has taken it.
    pub fn unread(&self) -> usize {
        let mut queue = lock(&self.queue);
        if queue.unread > 0 {
            queue.demand = Demand::NotYet;
        }
        queue.unread
    }

    /// Whether silence here is no reason for `body-timeout`.
    pub fn may_rest(&self) -> bool {
        lock(&self.queue).may_rest
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        self.owes_continue = false;
        self.change(|queue| {
            if bytes.is_empty() || queue.demand == Demand::NoMore {
                return;
            }
            queue.unread += bytes.len();
            UNREAD.fetch_add(bytes.len(), Relaxed);
            match queue.pieces.back_mut().filter(|last| last.len() < SMALL_PIECE) {
                Some(last) => last.extend(bytes),
                None => queue.pieces.push_back(bytes),
            }
        });
    }

    pub fn end(self, outcome: Result<(), Refusal>, trailers: Option<HeaderMap>) {
        self.change(|queue| {
            queue.trailers = trailers.filter(|_| outcome.is_ok());
            queue.end = Some(outcome);
        });
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.queue);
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
pub(crate) struct Upload {
    queue: Arc<Mutex<Queue>>,
    connection: Waker,
    remaining: Option<u64>,
    /// Its error is given once. A reader that passes over errors would otherwise never end.
    has_failed: bool,
    /// The part of `max-buffered` that its connection may have, if that carries many requests at once.
    pub share: Option<Arc<Budget>>,
}

impl Upload {
    /// See [`Feed::may_rest`].
    pub fn let_rest(&self, may_rest: bool) {
        lock(&self.queue).may_rest = may_rest;
    }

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
        if queue.pieces.len() <= 1 && queue.end.is_none() && queue.demand == Demand::NotYet {
            queue.demand = Demand::More;
            this.connection.wake_by_ref();
        }
        let data = queue.pop().map(|piece| Frame::data(piece.into()));
        match (data.or_else(|| queue.trailers.take().map(Frame::trailers)), &queue.end) {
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
        let queue = lock(&self.queue);
        queue.end == Some(Ok(())) && queue.pieces.is_empty() && queue.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut queue = lock(&self.queue);
        while queue.pop().is_some() {}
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
        while self.current.is_empty()
            && let Some(frame) = wait_for(|context| Pin::new(&mut self.upload).poll_frame(context))
        {
            let frame =
                frame.map_err(|cause| io::Error::new(ErrorKind::ConnectionAborted, cause))?;
            self.current = frame.into_data().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
