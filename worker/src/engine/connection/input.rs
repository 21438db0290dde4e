//! Reading from a connection, and offering the input to its protocol.

use std::io::ErrorKind;

use tine_shared::note;

use super::Connection;
use super::output::Output;
use crate::engine::Protocol;
use crate::engine::state::{ConnectionState, EngineState, Life, Mobility};
use crate::engine::transport::Transport;

/// No input is delivered while this much output is unsent.
const BACK_PRESSURE: usize = 64 << 10;
/// So much output, with its framing, does not yet keep input from being delivered.
pub const DUPLEX_OUTPUT: usize = BACK_PRESSURE - (4 << 10);
/// No input is delivered while this many of the connection's jobs are out.
const JOB_LIMIT: u32 = 16;

impl<P: Protocol> Connection<P> {
    /// Reads once. Returns `None` if there was nothing to read.
    #[inline]
    fn read<'a>(
        &mut self,
        transport: &mut impl Transport,
        scratch: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        if !self.may_read || self.has_input_ended {
            return None;
        }
        match transport.receive(scratch) {
            Ok(length) => {
                self.has_input_ended = length == 0;
                // A short read has emptied the socket (epoll(7)), so no second one is needed.
                self.may_read = length == scratch.len()
                    || self.state.hang_up.is_some()
                    || transport.has_input();
                return Some(&scratch[..length]);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.may_read = false,
            // A reset could destroy the alert that tells the client why.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.state.output = Output::default();
                if self.state.life == Life::Open {
                    self.state.life = Life::Closing { linger: true };
                }
                return Some(&[]);
            }
            Err(_) => self.state.life = Life::Reset,
        }
        None
    }

    pub fn discard_input(&mut self, transport: &mut impl Transport, scratch: &mut [u8]) -> bool {
        self.read(transport, scratch).is_some()
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        let ConnectionState { life, is_paused, mobility, jobs, ref output, .. } = self.state;
        life == Life::Open
            && !is_paused
            && mobility != Mobility::Held
            && jobs < JOB_LIMIT
            && output.len() < BACK_PRESSURE
    }

    /// Gives the protocol what is buffered, or else what one read brings. Returns whether it did.
    #[inline]
    pub fn take_input(
        &mut self,
        transport: &mut impl Transport,
        scratch: &mut [u8],
        engine: &mut EngineState<P>,
    ) -> bool {
        if !self.wants_input() {
            return false;
        }
        if self.input.is_empty() || self.state.needs_more {
            let Some(fresh) = self.read(transport, scratch).filter(|fresh| !fresh.is_empty())
            else {
                return self.tell_end_of_input(transport, engine);
            };
            if self.input.is_empty() {
                // The usual case: the protocol reads straight from the shared buffer.
                let consumed = self.offer(fresh, engine);
                self.input.bytes.extend_from_slice(&fresh[consumed..]);
                return true;
            }
            self.input.bytes.extend_from_slice(fresh);
        }
        let mut input = std::mem::take(&mut self.input);
        let consumed = self.offer(input.as_slice(), engine);
        input.consume(consumed);
        let settings = engine.worker.settings();
        if self.state.needs_more && input.len() > settings.max_message.max(settings.max_head) {
            note!(
                Warn,
                "closing a connection with {} bytes of unconsumed input (see --max-message)",
                input.len()
            );
            self.call(engine, |_, link| link.close());
        } else if !input.is_empty() {
            self.input = input;
        }
        true
    }

    #[inline]
    fn offer(&mut self, input: &[u8], engine: &mut EngineState<P>) -> usize {
        let mut consumed = 0;
        loop {
            let (rest, mut taken) = (&input[consumed..], 0);
            self.call(engine, |protocol, link| {
                taken = protocol.receive(rest, link).min(rest.len())
            });
            consumed += taken;
            self.state.needs_more = taken == 0 && !self.state.is_paused;
            // In a retiring worker, each break between two messages is a chance to move.
            if taken == 0 || consumed == input.len() || !self.wants_input() || engine.is_moving {
                return consumed;
            }
        }
    }

    fn tell_end_of_input(
        &mut self,
        transport: &impl Transport,
        engine: &mut EngineState<P>,
    ) -> bool {
        let is_due = self.has_input_ended && !self.state.is_end_told;
        if is_due {
            self.state.is_end_told = true;
            let tell = if transport.is_cut_short() { P::input_cut_short } else { P::end_of_input };
            self.call(engine, tell);
        }
        is_due
    }
}
