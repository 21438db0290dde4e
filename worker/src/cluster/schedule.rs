//! When a periodic singleton of one host is due: whenever the wall clock passes a multiple of its period.
//!
//! That needs no memory, so a restart does not put a call off. The last call is remembered by the monotonic
//! clock, only so that no worker repeats it.

use std::time::Duration;

use tine_shared::Moment;

/// The wall clock is read again at least so often, since it may be set. Less of a step repeats no call.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub period: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    /// A call has been due since then.
    Due(Moment),
    Wait(Duration),
}

impl Schedule {
    fn margin(self) -> Duration {
        CLOCK_SLACK.min(self.period / 2)
    }

    /// What stands for the last call of a schedule that begins `now`.
    pub fn origin(self, now: Moment) -> Moment {
        before(now, self.margin())
    }

    /// `wall` is the time since 1970.
    pub fn turn(self, last: Moment, now: Moment, wall: Duration) -> Turn {
        let since_multiple = Duration::from_nanos_u128(wall.as_nanos() % self.period.as_nanos());
        if now - last > since_multiple + self.margin() {
            Turn::Due(before(now, since_multiple))
        } else {
            Turn::Wait(CLOCK_SLACK.min(self.period - since_multiple))
        }
    }
}

fn before(moment: Moment, time: Duration) -> Moment {
    Moment::default() + (moment - Moment::default()).saturating_sub(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_call_is_made_at_midnight_once_whenever_the_server_has_started() {
        let schedule = Schedule { period: Duration::from_hours(24) };
        for start in [1, 12 * 60, 24 * 60 - 1].map(Duration::from_mins) {
            let started = Moment::default() + Duration::from_mins(2);
            let (mut now, mut last, mut calls) = (started, schedule.origin(started), Vec::new());
            while now - started < Duration::from_hours(48) {
                let wall = 20_000 * schedule.period + start + (now - started);
                match schedule.turn(last, now, wall) {
                    Turn::Due(due) => {
                        last = due;
                        calls.push(wall.as_secs() - 20_000 * 86_400);
                    }
                    Turn::Wait(pause) => now = now + pause,
                }
            }
            assert_eq!(calls, [86_400, 2 * 86_400]);
        }
    }
}
