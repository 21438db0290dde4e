//! Writing a connection's output, and how long its client may leave that unread.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::Connection;
use crate::engine::Protocol;
use crate::engine::state::{EngineState, Life};
use crate::engine::transport::Transport;

/// So much output leaves at once, however slowly the client reads: it fits any segment and window.
const FIRST_SEGMENT: u16 = 536;
/// How long a stop waits for a client that does not read on to its stream's close.
const PARTING_PATIENCE: Duration = Duration::from_secs(1);

impl<P: Protocol> Connection<P> {
    #[inline]
    pub(super) fn has_unsent(&self, transport: &impl Transport) -> bool {
        !self.state.output.is_empty() || transport.has_unsent()
    }

    /// Whether a connection that closes has more to write. The transport has the last word.
    pub(super) fn has_last_words(&self, transport: &mut impl Transport) -> bool {
        if self.state.output.is_empty() {
            transport.say_goodbye();
        }
        self.has_unsent(transport)
    }

    pub(super) fn has_backlog(&self, transport: &impl Transport) -> bool {
        self.written > FIRST_SEGMENT && transport.backlog() > 0
    }

    /// Returns how much the transport has taken, and how much it was offered.
    #[inline]
    fn send(&self, transport: &mut impl Transport) -> io::Result<(usize, usize)> {
        let (output, front) = (&self.state.output, self.state.output.front());
        let is_all = front.len() == output.len();
        if is_all || self.state.is_tls {
            let is_last = is_all && matches!(self.state.life, Life::Closing { .. });
            return Ok((transport.send(front, is_last)?, front.len()));
        }
        let parts = output.first_parts();
        Ok((transport.send_plain(&parts)?, parts.iter().map(|part| part.len()).sum()))
    }

    #[inline]
    pub(super) fn write(&mut self, transport: &mut impl Transport, engine: &mut EngineState<P>) {
        if !self.has_unsent(transport)
            || matches!(self.state.life, Life::Lingering | Life::Closed | Life::Reset)
        {
            return;
        }
        let patience = if self.is_parting_at_stop(engine) {
            PARTING_PATIENCE
        } else {
            engine.worker.settings().body_timeout
        };
        match self.may_write.then(|| self.send(transport)) {
            Some(Ok((written, offered))) => {
                self.may_write = written == offered && !transport.has_unsent();
                self.state.output.consume(written);
                self.written = self.written.saturating_add(written.try_into().unwrap_or(u16::MAX));
                if !self.has_unsent(transport) {
                    self.give_up_at = None;
                    // Otherwise it was the transport's own.
                    if written > 0 {
                        self.call(engine, P::flushed);
                    }
                } else {
                    self.give_up_at = Some(engine.now + patience);
                }
            }
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                self.state.life = Life::Reset
            }
            Some(Err(_)) | None => {
                self.may_write = false;
                let latest = engine.now + patience;
                self.give_up_at =
                    Some(self.give_up_at.map_or(latest, |earlier| earlier.min(latest)));
            }
        }
    }
}
