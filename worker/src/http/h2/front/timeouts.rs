//! When an HTTP/2 connection gets a ping or its GOAWAY, and when it is closed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;
use tine_shared::settings::Settings;

use crate::Phase;

/// How long a client has to leave after the GOAWAY that it got for being idle.
const GOAWAY_PATIENCE: Duration = Duration::from_secs(2);
/// How long it can put the second GOAWAY off, by not answering the ping behind the first.
const PING_PATIENCE: Duration = Duration::from_secs(30);

/// What the engine knows of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances<'a> {
    /// Those of the worker that has it now.
    pub settings: &'a Settings,
    /// Set if it has to end: [`Phase::Drain`], or [`Phase::Retire`] if it cannot move.
    pub ending: Option<Phase>,
    /// When it reaches `max-connection-age`.
    pub too_old_at: Option<Moment>,
    /// While the socket has unsent output, its client is the engine's to time.
    pub has_unsent: bool,
    /// Whether too much of requests' bodies is unread in the whole worker.
    pub is_short_of_memory: bool,
}

/// What is to be done with a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Nothing, until an event or this time.
    Wait(Option<Moment>),
    /// Close it, once the client has had its output.
    Close,
    /// Close it at once: its client is silent.
    Abandon,
    /// Reset it: its client has not answered a ping.
    Vanished,
}

pub(super) enum Due {
    Goaway,
    Ping,
    Step(Step),
}

/// What a connection's streams are doing. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Activity {
    /// There has been none yet.
    #[default]
    Unused,
    Idle,
    Busy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Goaway {
    #[default]
    NotSent,
    Sent,
    /// The client has stirred since. It ends the connection itself, once it has read all.
    Noticed,
}

/// This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Timeouts {
    opened: Moment,
    activity: Activity,
    /// The number of pieces of responses, at the last look and at the last flush.
    pieces: u64,
    flushed_pieces: u64,
    goaway: Goaway,
    goaway_at: Moment,
    /// Set while a request's head is unfinished. Nothing else may come before its end.
    pub head_since: Option<Moment>,
    /// Set by the GOAWAY for being idle, and unset by a request that crosses it.
    leave_by: Option<Moment>,
    /// Since when the activity has been the same, and no response has advanced.
    stalled_since: Moment,
    /// Since when the client has been silent and no response has advanced, or it was last pinged.
    quiet_since: Moment,
    is_pinged: bool,
}

impl Timeouts {
    pub fn new(now: Moment) -> Self {
        Self { opened: now, stalled_since: now, quiet_since: now, ..Self::default() }
    }

    pub fn excuse_pause(&mut self, pause: Duration) {
        let Self { opened, goaway_at, stalled_since, quiet_since, head_since, leave_by, .. } = self;
        let set = [opened, goaway_at, stalled_since, quiet_since].into_iter();
        set.chain(head_since).chain(leave_by).for_each(|moment| *moment = *moment + pause);
    }

    pub fn on_input(&mut self, now: Moment) {
        self.stir(now);
        if self.goaway == Goaway::Sent {
            self.goaway = Goaway::Noticed;
        }
    }

    /// The wait for the next request counts from when the last response has left. Pings put nothing off.
    pub fn on_flush(&mut self, now: Moment) {
        if self.flushed_pieces != self.pieces {
            self.flushed_pieces = self.pieces;
            self.stalled_since = now;
        }
    }

    pub fn has_sent_goaway(&self) -> bool {
        self.goaway != Goaway::NotSent
    }

    pub fn is_goaway_ignored(&self, now: Moment) -> bool {
        self.has_sent_goaway() && now - self.goaway_at >= PING_PATIENCE
    }

    fn send_goaway(&mut self, now: Moment) -> Due {
        self.goaway = Goaway::Sent;
        self.goaway_at = now;
        Due::Goaway
    }

    fn stir(&mut self, now: Moment) {
        self.quiet_since = now;
        self.is_pinged = false;
    }

    pub fn next(
        &mut self,
        activity: Activity,
        pieces: u64,
        around: Circumstances<'_>,
        now: Moment,
    ) -> Due {
        self.observe(activity, pieces, around.has_unsent, now);
        let leave_at = self.leave_at(around);
        if leave_at.is_some_and(|leave_at| leave_at <= now) {
            self.stir(now);
            return self.send_goaway(now);
        }
        let interval = around.settings.ping_interval.filter(|_| activity == Activity::Busy);
        let ping_at = interval.map(|interval| self.quiet_since + interval);
        if ping_at.is_some_and(|due| due <= now) {
            self.quiet_since = now;
            let is_pinged = std::mem::replace(&mut self.is_pinged, true);
            return if is_pinged { Due::Step(Step::Vanished) } else { Due::Ping };
        }
        let deadline = self.deadline(around).filter(|_| !around.has_unsent);
        if deadline.is_none_or(|deadline| now < deadline) {
            return Due::Step(Step::Wait(
                [leave_at, ping_at, deadline].into_iter().flatten().min(),
            ));
        }
        if self.head_since.is_some() || self.has_sent_goaway() {
            return Due::Step(Step::Abandon);
        }
        self.leave_by = Some(now + GOAWAY_PATIENCE);
        self.send_goaway(now)
    }

    fn observe(&mut self, activity: Activity, pieces: u64, has_unsent: bool, now: Moment) {
        let earlier = std::mem::replace(&mut self.activity, activity);
        let has_advanced = self.pieces != pieces;
        self.pieces = pieces;
        if has_advanced || has_unsent {
            self.stir(now);
        }
        if has_advanced || earlier != activity {
            self.stalled_since = now;
        }
        if has_advanced || earlier == Activity::Busy {
            self.leave_by = None;
        }
    }

    /// Not just before a first request: clients take a GOAWAY then for a failure of the server.
    fn leave_at(&self, around: Circumstances<'_>) -> Option<Moment> {
        match (self.goaway, around.ending, self.activity) {
            (Goaway::Sent | Goaway::Noticed, ..) | (_, None, Activity::Unused) => None,
            (_, None, _) => around.too_old_at,
            (_, Some(_), Activity::Unused) => Some(self.opened + around.settings.idle_grace),
            (_, Some(_), _) => Some(self.opened),
        }
    }

    fn deadline(&self, around: Circumstances<'_>) -> Option<Moment> {
        let Settings { keep_alive, header_timeout, idle_grace, .. } = *around.settings;
        let idle_until = match (self.activity, self.head_since) {
            (Activity::Unused, _) => self.opened + header_timeout,
            (_, Some(since)) => return Some(since + header_timeout),
            (Activity::Busy, None) => return None,
            (Activity::Idle, None) => self.stalled_since + keep_alive,
        };
        let idle_until = match self.goaway {
            Goaway::NotSent => idle_until,
            // With a short `keep-alive`, the client still needs time to answer the ping.
            Goaway::Sent | Goaway::Noticed => {
                self.leave_by.unwrap_or(idle_until.max(self.stalled_since + GOAWAY_PATIENCE))
            }
        };
        if around.ending == Some(Phase::Drain) && self.goaway == Goaway::Sent {
            return Some(idle_until.min(self.quiet_since.max(self.stalled_since) + idle_grace));
        }
        Some(idle_until)
    }
}
