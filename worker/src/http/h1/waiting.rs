//! A connection between two requests: reading the next head, and the timeouts for that.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use crate::http::Http;
use crate::http::refusal::Refusal;
use crate::http::request::admission::Arrival;
use crate::http::syntax::head;
use crate::http::syntax::head::Head;
use crate::{Link, Phase};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Waiting {
    deadline: Moment,
    /// Whether `deadline` is that of `keep-alive`, and not of `header-timeout`.
    is_kept_alive: bool,
    /// How much of an incomplete head has been searched for its end.
    searched: u32,
    began_before_stop: bool,
    /// Whether a request has come before. `is_kept_alive` forgets that once a head has begun.
    #[serde(default)]
    has_served: bool,
}

impl Waiting {
    pub fn is_for_first_request(&self) -> bool {
        !self.has_served && !self.is_kept_alive
    }

    pub fn excuse_pause(&mut self, pause: std::time::Duration) {
        self.deadline = self.deadline + pause;
    }

    pub fn for_first_request(link: &mut Link<'_, Http>) -> Self {
        Self::until(link.now() + link.settings().header_timeout, false, link)
    }

    #[inline]
    pub fn for_next_request(link: &mut Link<'_, Http>) -> Self {
        Self::until(link.now() + link.settings().keep_alive, true, link)
    }

    #[inline]
    fn until(deadline: Moment, is_kept_alive: bool, link: &mut Link<'_, Http>) -> Self {
        let waiting = Self {
            deadline,
            is_kept_alive,
            searched: 0,
            began_before_stop: false,
            has_served: is_kept_alive,
        };
        waiting.arm(link);
        waiting
    }

    /// At a stop, the client may be silent for `idle-grace` at most.
    #[inline]
    pub fn arm(&self, link: &mut Link<'_, Http>) {
        let grace = (link.phase() == Phase::Drain).then(|| link.now() + link.settings().idle_grace);
        link.set_timer(Some(grace.map_or(self.deadline, |grace| grace.min(self.deadline))));
    }

    /// Returns the head once it is whole.
    #[inline]
    pub fn read_head<'a>(
        &mut self,
        input: &'a [u8],
        link: &mut Link<'_, Http>,
    ) -> Result<Option<(Head<'a>, Arrival)>, Refusal> {
        let limit = link.settings().max_head;
        let window = &input[..input.len().min(limit)];
        let is_stopping = link.worker().is_server_stopping();
        if self.may_be_whole(window)
            && let Some(head) = head::parse(window)?
        {
            let began_after_stop = is_stopping && !self.began_before_stop;
            let arrival =
                Arrival { now: link.now(), weight: link.weigh_request(), began_after_stop };
            return Ok(Some((head, arrival)));
        }
        if window.len() == limit {
            let message = format!("the request head is larger than {limit} bytes");
            let status = if window.contains(&b'\n') {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            } else {
                StatusCode::URI_TOO_LONG
            };
            return Err(Refusal::new(status, message));
        }
        if std::mem::take(&mut self.is_kept_alive) {
            self.deadline = link.now() + link.settings().header_timeout;
        }
        self.began_before_stop |= !is_stopping;
        self.searched = window.len().try_into().unwrap_or(u32::MAX);
        self.arm(link);
        Ok(None)
    }

    /// Spares a head that dribbles in from being parsed again for each byte.
    #[inline]
    fn may_be_whole(&self, head: &[u8]) -> bool {
        // A short one is always parsed, so that garbage is refused at once.
        const SHORT: u32 = 256;
        self.searched < SHORT || {
            let fresh = head.get(self.searched as usize - 2..).unwrap_or(head);
            fresh.windows(2).any(|pair| pair == b"\n\n")
                || fresh.windows(3).any(|triple| triple == b"\n\r\n")
        }
    }

    /// The wait counts from when the client has been sent its last response.
    #[inline]
    pub fn flushed(&mut self, link: &mut Link<'_, Http>) {
        let settings = link.settings();
        self.deadline = link.now()
            + if self.is_kept_alive { settings.keep_alive } else { settings.header_timeout };
        self.arm(link);
    }

    pub fn timer(&mut self, link: &mut Link<'_, Http>) -> Result<(), Refusal> {
        match (link.unsent(), self.searched) {
            (1.., _) => {}
            (0, 0) => link.close_without_linger(),
            (0, 1..) => {
                return Err(Refusal::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "the request head took too long",
                ));
            }
        }
        Ok(())
    }
}
