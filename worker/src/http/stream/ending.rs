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

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;

use crate::http::Http;
use crate::{Link, Phase};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    WebSocket,
    Events,
    Grpc,
}

/// What could go on for ever.
#[derive(Debug)]
pub(crate) struct Endless {
    pub kind: Kind,
    /// To be set when a message passes.
    pub has_message: bool,
    /// Once its worker is on its way out: its turn, as a delay, and since when it has been quiet.
    leaving: Option<(Duration, Moment)>,
}

impl Endless {
    pub fn new(kind: Kind) -> Self {
        Self { kind, has_message: false, leaving: None }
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
            (|patience| *quiet_since + patience + *turn, link.streams_end_at());
        match (self.kind, link.phase()) {
            // Its client needs the time that is left to answer the close.
            (Kind::WebSocket, _) if last.is_some() => Some(link.now()),
            (Kind::WebSocket, _) => Some(after_quiet(link.settings().stream_grace)),
            (Kind::Events, Phase::Retire) => {
                last.into_iter().chain([after_quiet(link.settings().drain_timeout)]).min()
            }
            (Kind::Events, _) => last,
            (Kind::Grpc, _) => calls_end_at(link),
        }
    }
}

/// When the gRPC calls that are still open have to be ended.
pub(crate) fn calls_end_at(link: &Link<'_, Http>) -> Option<Moment> {
    link.streams_end_at().filter(|_| link.phase() == Phase::Retire)
}

/// Counts a response that is broken off because its time has come.
pub(crate) fn count_broken_off(link: &Link<'_, Http>) {
    link.meter().count_broken_stream();
    if link.phase() == Phase::Retire {
        link.meter().count_hand_off(HandOff::Unmovable);
    }
}
