//! Watching a connection from outside hyper: its timeouts, and the moment at which it can leave.

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll};

use tine_http::Idle;
use tine_shared::Moment;
use tine_shared::scoreboard::HandOff;
use tine_worker::Phase;
use tokio::time::{Instant, Sleep};

use crate::peer::Peer;

/// Why a connection is taken out of hyper's hands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interruption {
    Move,
    TakeOver,
    /// No request came in time.
    Expired,
    /// The client reads nothing.
    Stalled,
    /// The last request's body was left unread.
    Tainted,
}

pub(crate) struct Supervisor {
    pub peer: Peer,
    pub idle: Idle,
    /// Whether HTTP/2's GOAWAY has been sent, and then whether the client has stirred since.
    pub goaway: Option<bool>,
    pub has_had_request: bool,
    was_busy: bool,
    /// In a drain, since when the client has been silent.
    silent_since: Option<Moment>,
    stalls_at: Option<Moment>,
    alarm: Pin<Box<Sleep>>,
    /// The alarm may be set for before the deadline, which so can be put off for free.
    alarm_at: Option<Moment>,
}

impl Supervisor {
    pub fn new(peer: Peer, idle: Idle) -> Self {
        let alarm = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self {
            peer,
            idle,
            goaway: None,
            has_had_request: false,
            was_busy: false,
            silent_since: None,
            stalls_at: None,
            alarm,
            alarm_at: None,
        }
    }

    /// Polls `step` until it is done, or must be interrupted.
    pub async fn run<T>(
        &mut self,
        mut step: impl FnMut(&mut Context<'_>, &mut Self) -> Poll<T>,
    ) -> Result<T, Interruption> {
        poll_fn(|context| {
            let is_leaving = self.prepare();
            match step(context, self) {
                Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
                Poll::Pending => self.check(is_leaving, context).map(Err),
            }
        })
        .await
    }

    /// Returns whether the connection is to move as soon as it is idle.
    pub fn prepare(&mut self) -> bool {
        let hub = self.peer.hub;
        if hub.phase.get() < Phase::Retire {
            return false;
        }
        let (is_retiring, can_move) = (hub.phase.get() == Phase::Retire, self.peer.can_move());
        let is_leaving = is_retiring && can_move && hub.departure_room() > 0;
        let mut flow = self.peer.flow.lock();
        if is_retiring && !can_move && !std::mem::replace(&mut flow.is_counted, true) {
            hub.meter.count_hand_off(HandOff::Unmovable);
        }
        if is_retiring && can_move && !is_leaving && !std::mem::replace(&mut flow.awaits_room, true)
        {
            hub.waiting.borrow_mut().push_back(self.peer.flow.clone());
        }
        flow.holds_input = is_leaving;
        is_leaving
    }

    fn check(&mut self, is_leaving: bool, context: &mut Context<'_>) -> Poll<Interruption> {
        let (settings, now) = (self.peer.hub.worker.settings(), Moment::now());
        let mut flow = self.peer.flow.lock();
        let (has_read, has_written) = (take(&mut flow.has_read), take(&mut flow.has_written));
        if self.peer.takeover.borrow().is_some() && !flow.is_unflushed {
            return Poll::Ready(Interruption::TakeOver);
        }
        self.stalls_at = flow.is_held_back().then(|| {
            self.stalls_at.filter(|_| !has_written).unwrap_or(now + settings.body_timeout)
        });
        self.goaway = self.goaway.map(|has_stirred| has_stirred || has_read);
        self.has_had_request |= flow.has_served;
        self.was_busy |= take(&mut flow.has_served) || !flow.is_idle();

        let (deadline, interruption) = if flow.is_idle() {
            let is_http_2 = self.peer.is_http_2.get();
            let has_ended =
                take(&mut self.was_busy) || (is_http_2 && has_written && self.goaway.is_none());
            if has_ended {
                self.idle = Idle { deadline: now + settings.keep_alive, is_kept_alive: true };
            }
            if flow.has_head_begun && !is_http_2 && take(&mut self.idle.is_kept_alive) {
                self.idle.deadline = now + settings.header_timeout;
            }
            if flow.is_tainted || is_leaving {
                return Poll::Ready(if flow.is_tainted {
                    Interruption::Tainted
                } else {
                    Interruption::Move
                });
            }
            // An HTTP/2 client that answers its GOAWAY ends the connection itself, once it has read all.
            let has_grace = self.peer.hub.phase.get() == Phase::Drain && self.goaway != Some(true);
            self.silent_since = has_grace
                .then(|| self.silent_since.filter(|_| !has_read && !has_ended).unwrap_or(now));
            let grace = self.silent_since.map(|since| since + settings.idle_grace);
            (
                grace.map_or(self.idle.deadline, |grace| grace.min(self.idle.deadline)),
                Interruption::Expired,
            )
        } else {
            let Some(stalls_at) = self.stalls_at else { return Poll::Pending };
            (stalls_at, Interruption::Stalled)
        };
        drop(flow);
        self.wait_until(deadline, now, context).map(|()| interruption)
    }

    fn wait_until(&mut self, deadline: Moment, now: Moment, context: &mut Context<'_>) -> Poll<()> {
        // Only the alarm decides: when it rings, the runtime has also looked for input.
        if self.alarm_at.take_if(|_| self.alarm.is_elapsed()).is_some() && deadline <= now {
            return Poll::Ready(());
        }
        if self.alarm_at.is_none_or(|alarm_at| deadline < alarm_at) {
            self.alarm_at = Some(deadline);
            self.alarm.as_mut().reset(Instant::now() + (deadline - now));
            if self.alarm.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }
}
