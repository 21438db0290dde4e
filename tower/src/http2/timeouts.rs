//! When an HTTP/2 connection gets its GOAWAY, and when it is closed.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::settings::Settings;
use tine_worker::Phase;

/// How long a client has to leave after the GOAWAY that it got for being idle.
const GOAWAY_PATIENCE: Duration = Duration::from_secs(2);

/// What a connection's streams are doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    /// There has been none yet.
    Unused,
    Idle,
    Busy,
    /// A response waits for a window that its client has no right to keep shut.
    HeldBack,
}

#[derive(Clone, Copy, PartialEq)]
enum Goaway {
    NotSent,
    Sent,
    /// The client has stirred since. It ends the connection itself, once it has read all.
    Noticed,
}

pub(super) enum Step {
    Wait(Option<Moment>),
    SendGoaway,
    Close,
    Reset,
}

pub(super) struct Timeouts {
    settings: &'static Settings,
    opened: Moment,
    activity: Activity,
    goaway: Goaway,
    idle_until: Moment,
    /// Since when a response has been held back, and nothing at all has been sent.
    stalled_since: Moment,
    /// In a stop, since when the client has been idle and silent.
    silent_since: Option<Moment>,
}

impl Timeouts {
    pub fn new(settings: &'static Settings, now: Moment) -> Self {
        Self {
            settings,
            opened: now,
            activity: Activity::Unused,
            goaway: Goaway::NotSent,
            idle_until: now + settings.header_timeout,
            stalled_since: now,
            silent_since: None,
        }
    }

    pub fn on_input(&mut self) {
        self.silent_since = None;
        if self.goaway == Goaway::Sent {
            self.goaway = Goaway::Noticed;
        }
    }

    /// Output has been written to the socket.
    pub fn on_flush(&mut self, now: Moment) {
        self.stalled_since = now;
        // The answers to its pings keep a client here, but not once it has been told to go.
        if self.goaway == Goaway::NotSent {
            self.renew(now);
        }
    }

    fn renew(&mut self, now: Moment) {
        self.idle_until = now + self.settings.keep_alive;
        self.silent_since = None;
    }

    /// While the socket `has_unsent` output, its client is the engine's to time.
    pub fn next_step(
        &mut self,
        activity: Activity,
        has_unsent: bool,
        phase: Phase,
        now: Moment,
    ) -> Step {
        let earlier = std::mem::replace(&mut self.activity, activity);
        if matches!(earlier, Activity::Busy | Activity::HeldBack) {
            self.renew(now);
        }
        if earlier != Activity::HeldBack {
            self.stalled_since = now;
        }
        // Not in lame duck: a client would come straight back, and be sent away again.
        // Nor just before its first request: clients take that for a failure of the server.
        let leave_at = (phase >= Phase::Retire && self.goaway == Goaway::NotSent).then(|| {
            if activity == Activity::Unused { self.opened + self.settings.idle_grace } else { now }
        });
        if leave_at.is_some_and(|leave_at| leave_at <= now) {
            self.goaway = Goaway::Sent;
            return Step::SendGoaway;
        }
        let deadline = match activity {
            _ if has_unsent => return Step::Wait(leave_at),
            Activity::Busy => return Step::Wait(None),
            Activity::HeldBack => self.stalled_since + self.settings.body_timeout,
            Activity::Unused | Activity::Idle
                if phase == Phase::Drain && self.goaway != Goaway::Noticed =>
            {
                self.idle_until
                    .min(*self.silent_since.get_or_insert(now) + self.settings.idle_grace)
            }
            Activity::Unused | Activity::Idle => self.idle_until,
        };
        match (activity, self.goaway) {
            _ if now < deadline => Step::Wait(leave_at.into_iter().chain([deadline]).min()),
            (Activity::HeldBack, _) => Step::Reset,
            (_, Goaway::NotSent) => {
                self.goaway = Goaway::Sent;
                self.idle_until = now + GOAWAY_PATIENCE;
                Step::SendGoaway
            }
            (_, Goaway::Sent | Goaway::Noticed) => Step::Close,
        }
    }
}
