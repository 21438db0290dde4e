//! When a stream that cannot move is ended, because the server stops or its worker retires.
//!
//! | stream | at a stop | in a retiring worker |
//! |---|---|---|
//! | A session | At its [turn](Link::next_close_delay) within `close-spread` | The same |
//! | An application's own WebSocket | So much later than `stream-grace` of quiet, or at the last call | At the last call |
//! | Its own event stream, which may be finite | Just before the deadline | The same |
//! | A gRPC stream | It is cut at the deadline | Just before the deadline |
//!
//! The last call comes shortly before the deadline, and at once when a reload needs the worker's place.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;

use crate::http::Http;
use crate::{Link, Phase};

/// What could go on for ever.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endless {
    /// From the stop on, it has its turn, as a delay, and the time of its last message.
    WebSocket(Option<(Duration, Moment)>),
    Events,
    Grpc,
}

impl Endless {
    pub fn end_at(self, link: &Link<'_, Http>) -> Option<Moment> {
        match (self, link.streams_end_at()) {
            // Its client needs the time that is left to answer the close.
            (Self::WebSocket(_), Some(_)) => Some(link.now()),
            (Self::WebSocket(stopping), None) => stopping
                .map(|(turn, quiet_since)| quiet_since + link.settings().stream_grace + turn),
            (Self::Events, last) => last,
            (Self::Grpc, last) => last.filter(|_| link.phase() == Phase::Retire),
        }
    }

    pub fn must_end(self, link: &Link<'_, Http>) -> bool {
        self.end_at(link).is_some_and(|end| end <= link.now())
    }
}

/// Counts a response that is broken off because its time has come.
pub(crate) fn count_broken_off(link: &Link<'_, Http>) {
    link.meter().count_broken_stream();
    if link.phase() == Phase::Retire {
        link.meter().count_hand_off(HandOff::Unmovable);
    }
}
