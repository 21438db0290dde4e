//! A response on its way out: whether it has a body, and taking that from its source piece by piece.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, StatusCode};
use tine_shared::in_flight::ShortMethod;
use tine_shared::journal::Causes;
use tine_shared::{Moment, note};

use super::grpc;
use crate::Link;
use crate::http::Http;
use crate::http::body::{Chunks, Content, Frames};
use crate::http::request::budget::Account;
use crate::http::request::tally::Tally;
use crate::http::response::Response;
use crate::http::stream::ending::{Endless, Kind};
use crate::http::syntax::head::content_length;

/// The most frames that are taken in one go, however small they are.
pub(crate) const FRAME_LIMIT: usize = 256;

/// What a response's head says of the length of its body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    /// There is no body, and no length to state.
    Absent,
    Length(u64),
    Unknown,
}

impl Extent {
    #[inline]
    pub fn of(response: &Response, method: ShortMethod) -> Self {
        let declared = || content_length(response.value_of(&CONTENT_LENGTH)?);
        match (response.status, &response.body.0) {
            (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => Self::Absent,
            (StatusCode::RESET_CONTENT, _) => Self::Length(0),
            // The handler may have spared itself a body that `GET` would have got.
            (_, Content::Whole(bytes)) if method == ShortMethod::HEAD && bytes.is_empty() => {
                declared().map_or(Self::Absent, Self::Length)
            }
            (_, Content::Whole(bytes)) => Self::Length(bytes.len() as u64),
            (_, Content::Stream(_)) => declared().map_or(Self::Unknown, Self::Length),
            (_, Content::Polled(frames)) => match frames.size_hint().exact().or_else(declared) {
                Some(length) => Self::Length(length),
                None if method == ShortMethod::HEAD => Self::Absent,
                None => Self::Unknown,
            },
        }
    }

    /// Whether any bytes follow the head.
    #[inline]
    pub fn has_body(self, method: ShortMethod) -> bool {
        method != ShortMethod::HEAD && !matches!(self, Self::Absent | Self::Length(0))
    }
}

enum Source {
    Resting(Chunks),
    /// The iterator is on the pool.
    Working,
    Polled(Frames),
    Ended(Option<Box<HeaderMap>>),
    Failed(String),
}

/// What comes next of a body.
pub(crate) enum Piece {
    Data(Bytes),
    /// Nothing, until there is room or the waker is woken.
    Pending,
    /// The next chunk has to be taken on the pool, and given to [`Outbound::accept`].
    Fetch(Chunks),
    End(Option<Box<HeaderMap>>),
    /// The client must be able to tell that it is not whole. The cause has been logged.
    Failed,
}

pub(crate) struct Outbound {
    pub status: StatusCode,
    pub sent: u64,
    pub extent: Extent,
    /// Set if it may go on for ever, and so has to be ended when its worker must go.
    pub endless: Option<Endless>,
    at_hand: Bytes,
    source: Source,
    account: Option<Account>,
}

impl Outbound {
    /// `extent` is what its head has said. `account` is that of the request's body.
    pub fn new(
        response: Response,
        extent: Extent,
        method: ShortMethod,
        account: Option<Account>,
    ) -> Self {
        let kind = (extent == Extent::Unknown).then(|| Kind::of(&response, method));
        let endless = kind.flatten().map(Endless::new);
        // A stream may last for hours, and need not have kept the request's body.
        let account = account.filter(|_| extent != Extent::Unknown);
        let (extent, at_hand, source) = match response.body.0 {
            _ if !extent.has_body(method) => (Extent::Absent, Bytes::new(), Source::Ended(None)),
            Content::Whole(bytes) => (extent, bytes, Source::Ended(None)),
            Content::Stream(chunks) => (extent, Bytes::new(), Source::Resting(chunks)),
            Content::Polled(frames) => (extent, Bytes::new(), Source::Polled(frames)),
        };
        Self { status: response.status, sent: 0, extent, endless, at_hand, source, account }
    }

    /// Whether its pieces may outlive it. They could keep memory that `max-buffered` counts only until then.
    pub fn may_lend(&self) -> bool {
        self.account.is_none()
    }

    /// When it has to be ended, if it is endless and its worker must go.
    pub fn end_at(&mut self, link: &mut Link<'_, Http>) -> Option<Moment> {
        self.endless.as_mut()?.end_at(link)
    }

    pub fn is_endless(&self) -> bool {
        self.endless.is_some()
    }

    /// How much has been produced, and waits for the client.
    pub fn held(&self) -> usize {
        self.at_hand.len()
    }

    /// Whether all that can still come of a polled body is its trailers.
    pub fn has_given_its_length(&self) -> bool {
        matches!(self.source, Source::Polled(_)) && self.extent == Extent::Length(self.sent)
    }

    /// Whether [`next`](Self::next) would give the end, without trailers.
    pub fn is_at_end(&self) -> bool {
        self.at_hand.is_empty() && matches!(self.source, Source::Ended(None)) && !self.is_short()
    }

    fn is_short(&self) -> bool {
        matches!(self.extent, Extent::Length(length) if self.sent < length)
    }

    /// Gives at most `room` bytes. Even without room it has one frame produced, so that it can be [counted](Self::held).
    pub fn next(&mut self, room: usize, waker: &Waker, tally: &mut Tally) -> Piece {
        if self.at_hand.is_empty()
            && let Source::Polled(frames) = &mut self.source
        {
            let Poll::Ready(frame) = frames.as_mut().poll_frame(&mut Context::from_waker(waker))
            else {
                return Piece::Pending;
            };
            match frame.map(|frame| frame.map(|frame| frame.into_data())) {
                Some(Ok(Ok(data))) if data.is_empty() => return Piece::Data(data),
                Some(Ok(Ok(data))) => self.take(data),
                Some(Ok(Err(frame))) => {
                    self.source = Source::Ended(frame.into_trailers().ok().map(Box::new))
                }
                Some(Err(error)) => self.source = Source::Failed(Causes(&*error).to_string()),
                None => self.source = Source::Ended(None),
            }
        }
        if !self.at_hand.is_empty() {
            let piece = self.at_hand.split_to(self.at_hand.len().min(room));
            self.sent += piece.len() as u64;
            if self.at_hand.is_empty() {
                // Even an empty slice would keep all of the memory.
                self.at_hand = Bytes::new();
            }
            return if piece.is_empty() { Piece::Pending } else { Piece::Data(piece) };
        }
        let cause = match std::mem::replace(&mut self.source, Source::Working) {
            Source::Resting(chunks) => return Piece::Fetch(chunks),
            Source::Working | Source::Polled(_) => return Piece::Pending,
            Source::Ended(_) if self.is_short() => "it is shorter than its content-length".into(),
            Source::Ended(trailers) => {
                let status = trailers.as_ref().and_then(|trailers| trailers.get(grpc::STATUS));
                tally.grpc_status =
                    status.and_then(|own| grpc::parse_status(own.as_bytes())).or(tally.grpc_status);
                return Piece::End(trailers);
            }
            Source::Failed(cause) => cause,
        };
        note!(Error, "the body from {} broke off: {cause}", tally.pattern());
        Piece::Failed
    }

    /// Takes the outcome of [`Piece::Fetch`].
    pub fn accept(&mut self, fetched: crate::Result<Option<(Bytes, Chunks)>>) {
        match fetched {
            Ok(Some((chunk, chunks))) => {
                self.source = Source::Resting(chunks);
                self.take(chunk);
            }
            Ok(None) => self.source = Source::Ended(None),
            Err(error) => self.source = Source::Failed(error.to_string()),
        }
    }

    fn take(&mut self, data: Bytes) {
        if matches!(self.extent, Extent::Length(length) if self.sent + data.len() as u64 > length) {
            self.source = Source::Failed("it is longer than its content-length".to_owned());
        } else {
            // Comments only keep a connection alive.
            let is_comment = |line: &[u8]| matches!(line, [] | [b':' | b'\r', ..]);
            if let Some(endless) = &mut self.endless {
                endless.has_message |= !data.split(|&byte| byte == b'\n').all(is_comment);
            }
            self.at_hand = data;
        }
    }
}
