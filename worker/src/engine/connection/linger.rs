//! How long to go on discarding a client's input, once the output has ended.
//!
//! Closing a socket with unread input resets it, which destroys what the client has yet to read
//! (RFC 9112, section 9.6).

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::settings::Settings;

use crate::Phase;

/// The deadline of a connection that waits for its client to close.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Linger {
    /// When to give up on a client that has fallen silent, and on one that goes on sending.
    silent_at: Moment,
    give_up_at: Moment,
    /// What the kernel had yet to send at the last look.
    backlog: u32,
}

impl Linger {
    /// How long a silent client is waited for outside a stop, and any client in a stop.
    const PATIENCE: Duration = Duration::from_secs(2);

    /// The output has just ended.
    pub fn new(now: Moment, phase: Phase, settings: &Settings) -> Self {
        let never = now + Duration::MAX;
        let mut linger = Self { silent_at: never, give_up_at: never, backlog: u32::MAX };
        linger.renew(now, phase, settings);
        linger
    }

    /// The client has sent something, or the drain has begun.
    pub fn renew(&mut self, now: Moment, phase: Phase, settings: &Settings) {
        let (silence, in_all) = match phase {
            Phase::Drain => (settings.idle_grace.min(Self::PATIENCE), Self::PATIENCE),
            _ => (Self::PATIENCE, settings.body_timeout),
        };
        self.silent_at = now + silence;
        self.give_up_at = self.give_up_at.min(now + in_all);
    }

    /// Has even the first wait extended only if the kernel's backlog has fallen below this.
    pub fn measure_from(&mut self, backlog: u32) {
        self.backlog = backlog;
    }

    /// When to call [`extend`](Self::extend).
    pub fn deadline(&self) -> Moment {
        self.silent_at.min(self.give_up_at)
    }

    /// Returns whether to wait on: a client that is working through the kernel's `backlog` is
    /// waited for as long as it advances.
    pub fn extend(&mut self, now: Moment, backlog: u32) -> bool {
        let has_advanced = backlog < self.backlog;
        self.backlog = backlog;
        self.silent_at = now + Self::PATIENCE;
        self.give_up_at = now + Self::PATIENCE;
        has_advanced && backlog > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_client_that_never_stops_sending_is_waited_for_briefly_in_a_stop() {
        let settings = Settings::default();
        let mut linger = Linger::new(at(0), Phase::Serving, &settings);
        linger.renew(at(1000), Phase::Serving, &settings);
        assert_eq!(linger.deadline(), at(3000));
        linger.renew(at(2000), Phase::Drain, &settings);
        assert_eq!(linger.deadline(), at(2500));
        linger.renew(at(3900), Phase::Drain, &settings);
        assert_eq!(linger.deadline(), at(4000));
    }

    #[test]
    fn a_reader_is_waited_for_only_while_it_advances() {
        let mut linger = Linger::new(at(0), Phase::Serving, &Settings::default());
        assert_eq!([900, 500, 500].map(|left| linger.extend(at(0), left)), [true, true, false]);
        assert!(!Linger::new(at(0), Phase::Serving, &Settings::default()).extend(at(0), 0));
    }
}
