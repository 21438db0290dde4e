//! How many frames that carry no work a client may send.
//!
//! Floods of resets, pings, settings and empty frames are all one abuse: frames that cost the server
//! something, and ask for nothing. So they share one allowance, which work and time refill.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use crate::http::h2::frame::Code;

/// Beside that, a client may open all its streams and cancel them again.
const BURST: i64 = 1000;
const PER_SECOND: i64 = 100;
/// For a piece of a response a client may send two window updates and a ping, and for a request
/// the request itself, a priority and a reset.
const PER_PIECE: i64 = 5;
/// A reset that was sent along with its request takes back more than a short response has earned.
pub const HASTY_RESET: usize = 3 * PER_PIECE as usize;
/// A client that cancels after this long has given up waiting, as many do under overload.
pub const FAIR_WAIT: Duration = Duration::from_millis(100);
/// A client may answer much later what it has been sent, so work also earns ahead, this much at most.
const SAVINGS: i64 = 50_000;

/// This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Allowance {
    left: i64,
    /// Time refills it up to here.
    usual: i64,
    refilled_at: Moment,
    /// The pieces of responses that have been counted.
    sent: u64,
}

impl Allowance {
    pub fn new(max_streams: u32, now: Moment) -> Self {
        let usual = BURST + 2 * i64::from(max_streams);
        Self { left: usual, usual, refilled_at: now, sent: 0 }
    }

    /// `sent` is how many pieces of responses there have been so far.
    pub fn earn_for_responses(&mut self, sent: u64) {
        let more = sent.saturating_sub(self.sent).min(SAVINGS as u64);
        self.sent = sent;
        self.refund(more as i64 * PER_PIECE);
    }

    /// So many frames have turned out to be work.
    pub fn refund(&mut self, frames: i64) {
        self.left = (self.left + frames).min(self.usual + SAVINGS);
    }

    pub fn spend(&mut self, frames: usize, now: Moment) -> Result<(), Code> {
        if let seconds @ 1.. = (now - self.refilled_at).as_secs() as i64 {
            self.left = self.left.max(self.usual.min(self.left + seconds * PER_SECOND));
            self.refilled_at = now;
        }
        self.left -= frames as i64;
        if self.left >= 0 { Ok(()) } else { Err(Code::ENHANCE_YOUR_CALM) }
    }
}
