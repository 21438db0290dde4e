//! The framing of HTTP/1.1: waiting for a head, and then one exchange at a time.

mod chunk_line;
mod decode;
mod dispatch;
mod encode;
mod exchange;
mod inbound;
mod parts;
mod queueing;
mod reply;
mod sending;
#[cfg(test)]
pub(crate) mod tests;
mod waiting;

use exchange::Exchange;
pub(super) use waiting::Waiting;

use crate::Link;
use crate::http::Http;
use crate::http::stream::Stream;

/// The methods without docs are those of [`Protocol`](crate::Protocol).
pub(super) struct Http1 {
    mode: Mode,
    /// Once the connection is ending: how many bytes of pipelined requests had arrived by then,
    /// and are still to be answered.
    pipelined: Option<u32>,
}

enum Mode {
    Waiting(Waiting),
    Exchange(Box<Exchange>),
    /// The head has been written after which the connection is this stream's, once that is taken.
    Upgraded(Option<Box<dyn Stream>>),
}

impl Http1 {
    pub fn new(waiting: Waiting) -> Self {
        Self { mode: Mode::Waiting(waiting), pipelined: None }
    }

    /// Its whole state, between two requests.
    pub fn waiting(&self) -> Option<Waiting> {
        if let Mode::Waiting(waiting) = self.mode { Some(waiting) } else { None }
    }

    pub fn excuse_pause(&mut self, pause: std::time::Duration) {
        if let Mode::Waiting(waiting) = &mut self.mode {
            waiting.excuse_pause(pause);
        }
    }

    /// Whether no request has been answered on it.
    pub fn is_unused(&self) -> bool {
        matches!(&self.mode, Mode::Waiting(waiting) if waiting.is_for_first_request())
    }

    /// What the connection is to become now.
    #[inline]
    pub fn take_upgrade(&mut self) -> Option<Box<dyn Stream>> {
        if let Mode::Upgraded(stream) = &mut self.mode { stream.take() } else { None }
    }

    #[inline]
    pub fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let waiting = match &mut self.mode {
            Mode::Waiting(waiting) => waiting,
            // This is what follows its request. A step could end the exchange, and the 0 that is returned would
            // then say that all this is too little for the next.
            Mode::Exchange(exchange) if exchange.has_all_input() => {
                return exchange.receive(input, link);
            }
            _ => return self.step(link, |exchange, link| exchange.receive(input, link)),
        };
        // RFC 9112, section 2.2: empty lines before a request are ignored.
        if let blank @ 1.. = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count() {
            return blank;
        }
        match waiting.read_head(input, link) {
            Ok(Some((head, arrival))) => {
                self.dispatch(&head, input.len(), arrival, link);
                return head.bytes.len();
            }
            Ok(None) => {}
            Err(refusal) => self.refuse(refusal, input, link),
        }
        0
    }

    pub fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        match self.mode {
            Mode::Waiting(_) => link.close(),
            _ => self.step(link, Exchange::end_of_input),
        }
    }

    pub fn hung_up(&mut self, link: &mut Link<'_, Http>) {
        self.step(link, |_, _| ());
    }

    pub fn woken(&mut self, link: &mut Link<'_, Http>) {
        self.step(link, Exchange::meet_demand);
    }

    #[inline]
    pub fn flushed(&mut self, link: &mut Link<'_, Http>) {
        match &mut self.mode {
            Mode::Waiting(waiting) => waiting.flushed(link),
            _ => self.step(link, |_, _| ()),
        }
    }

    pub fn timer(&mut self, link: &mut Link<'_, Http>) {
        let Mode::Waiting(waiting) = &mut self.mode else {
            return self.step(link, Exchange::timer);
        };
        if let Err(refusal) = waiting.timer(link) {
            self.refuse(refusal, &[], link);
        }
    }

    /// An endless response may never stir again by itself.
    pub fn prepare_to_move(&mut self, link: &mut Link<'_, Http>) {
        if let Mode::Exchange(exchange) = &mut self.mode {
            exchange.watch_for_silence(link);
        }
    }

    pub fn drain(&mut self, link: &mut Link<'_, Http>) {
        if let Mode::Waiting(waiting) = &self.mode {
            waiting.arm(link);
        }
    }

    pub fn closed(&mut self, link: &mut Link<'_, Http>) {
        if let Mode::Exchange(exchange) = &mut self.mode {
            exchange.closed(link);
        }
    }
}
