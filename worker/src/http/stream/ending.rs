//! When a stream that cannot move is ended, because the server stops or its worker retires.
//!
//! | stream | at a stop | in a retiring worker |
//! |---|---|---|
//! | A session | At its [turn](Link::next_close_delay) within `close-spread` | The same |
//! | An application's own WebSocket | Its turn after `stream-grace` of quiet, or at the last call | The same |
//! | Its own event stream, which may be finite | Just before the deadline | Or sooner, its turn after `drain-timeout` of quiet |
//! | A gRPC stream | It is cut at the deadline | Just before the deadline |
//!
//! The last call comes shortly before the deadline, and at once when a reload needs the worker's place. A quiet
//! stream does not wait for that, since it may be waiting for what only the new worker will hear.
//!
//! While a worker parks its connections, all others wait for it. So a WebSocket is closed at once, and a stream that
//! may be finite has until it is `stream-grace` old.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;

use crate::http::request::grpc;
use crate::http::response::Response;
use crate::http::{Http, rules};
use crate::{Link, Phase};
use tine_shared::in_flight::ShortMethod;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    WebSocket,
    Events,
    Grpc,
}

impl Kind {
    /// What a response is, if it has no length.
    pub fn of(response: &Response, method: ShortMethod) -> Option<Self> {
        match response.value_of(&http::header::CONTENT_TYPE)? {
            kind if grpc::is_content_type(kind) => Some(Self::Grpc),
            kind if method == ShortMethod::GET && rules::is_event_stream(kind) => {
                Some(Self::Events)
            }
            _ => None,
        }
    }
}

/// What could go on for ever.
#[derive(Debug)]
pub(crate) struct Endless {
    pub kind: Kind,
    /// To be set when a message passes.
    pub has_message: bool,
    began: Moment,
    /// Once its worker is on its way out: its turn, as a delay, and since when it has been quiet.
    leaving: Option<(Duration, Moment)>,
}

impl Endless {
    pub fn new(kind: Kind) -> Self {
        Self { kind, has_message: false, began: Moment::now(), leaving: None }
    }

    pub fn end_at(&mut self, link: &mut Link<'_, Http>) -> Option<Moment> {
        if link.phase() < Phase::Retire {
            return None;
        }
        let (turn, quiet_since) =
            self.leaving.get_or_insert_with(|| (link.next_close_delay(), link.now()));
        if std::mem::take(&mut self.has_message) {
            *quiet_since = link.now();
        }
        let (after_quiet, last) =
            (|patience| *quiet_since + patience + *turn, last_call(self.began, link));
        match (self.kind, link.phase()) {
            // Its client needs the time that is left to answer the close.
            (Kind::WebSocket, _) if last.is_some() => Some(link.now()),
            (Kind::WebSocket, _) => Some(after_quiet(link.settings().stream_grace)),
            (Kind::Events, Phase::Retire) => {
                last.into_iter().chain([after_quiet(link.settings().drain_timeout)]).min()
            }
            (Kind::Events, _) => last,
            (Kind::Grpc, _) => call_ends_at(self.began, link),
        }
    }
}

fn last_call(began: Moment, link: &Link<'_, Http>) -> Option<Moment> {
    let last = link.streams_end_at()?;
    Some(if link.is_parking() { last.min(began + link.settings().stream_grace) } else { last })
}

/// When a gRPC call that is still open has to be ended.
pub(crate) fn call_ends_at(began: Moment, link: &Link<'_, Http>) -> Option<Moment> {
    last_call(began, link).filter(|_| link.phase() == Phase::Retire)
}

/// Counts a response that is broken off because its time has come.
pub(crate) fn count_broken_off(link: &Link<'_, Http>) {
    link.worker().0.lifecycle.broken_streams.adjust(1);
    if link.phase() == Phase::Retire {
        link.meter().count_hand_off(HandOff::Unmovable);
    }
}
