//! One connection: when to read, to call its protocol, to write, to move and to close.

use std::io::ErrorKind;
use std::time::Duration;

use tine_shared::record::Record;
use tine_shared::{Moment, note};

use super::buffer::Buffer;
use super::linger::Linger;
use super::link::{HangUp, Host, Life, Mobility, Wire};
use super::mailbox::{Letter, Origin};
use super::transport::Transport;
use super::{Link, Protocol};
use crate::{Phase, report_stall};

/// Rounds of reading and writing before other connections get their turn.
const ROUND_LIMIT: usize = 8;
/// A shared output buffer that has grown beyond this is not kept.
const SPARE_LIMIT: usize = 256 << 10;
/// So much output leaves at once, however slowly the client reads: it fits any segment and window.
const FIRST_SEGMENT: u16 = 536;
/// How long a stop waits for a client that does not read on to its stream's close.
const PARTING_PATIENCE: Duration = Duration::from_secs(1);

/// What the event loop should do with a connection next.
#[derive(Debug)]
pub(super) enum Next {
    Wait,
    /// It has more to do, after the others.
    Again,
    /// It must not be touched until it has been sent, or that has failed.
    Move(Box<Record>),
    Close,
    Reset,
}

pub(super) struct Connection<P: Protocol> {
    /// `None` once it has been told that the connection has ended.
    pub protocol: Option<P>,
    pub wire: Wire,
    pub input: Buffer,
    /// When to give up on a client that reads nothing, or does not finish its handshake.
    pub give_up_at: Option<Moment>,
    /// Of use only in [`Life::Lingering`].
    linger: Linger,
    /// At least as much as was ever written, up to the type's limit.
    written: u16,
    pub may_read: bool,
    pub may_write: bool,
    pub has_input_ended: bool,
    pub is_end_told: bool,
}

impl<P: Protocol> Connection<P> {
    pub fn new(wire: Wire) -> Self {
        Self {
            protocol: None,
            wire,
            input: Buffer::default(),
            give_up_at: None,
            linger: Linger::default(),
            written: u16::MAX,
            may_read: true,
            may_write: true,
            has_input_ended: false,
            is_end_told: false,
        }
    }

    /// Starts its protocol: afresh, or from the record of a hand-off.
    pub fn start(&mut self, record: Option<Record>, host: &mut Host<P>) {
        match record {
            None => {
                self.written = 0;
                self.open_with(P::open, host);
            }
            Some(record) => {
                self.resume(record, host);
                self.drain_if_due(host);
            }
        }
    }

    pub fn open_with(&mut self, open: impl FnOnce(&mut Link<'_, P>) -> P, host: &mut Host<P>) {
        self.protocol = Some(open(&mut Link { wire: &mut self.wire, host }));
        self.drain_if_due(host);
    }

    /// Starts its protocol once the TLS handshake is done, which has `header-timeout`.
    pub fn await_handshake(&mut self, host: &mut Host<P>) {
        self.wire.life = Life::Handshaking;
        self.give_up_at = Some(host.now + host.worker.settings().header_timeout);
        self.drain_if_due(host);
    }

    fn shake_hands(&mut self, transport: &mut impl Transport, host: &mut Host<P>) -> bool {
        match transport.shake_hands() {
            Ok(()) => {
                self.wire.life = Life::Open;
                self.give_up_at = None;
                self.may_read = true;
                self.start(None, host);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            // Lingering lets the client read the alert.
            Err(_) => self.wire.life = Life::Closing { linger: true },
        }
        true
    }

    fn drain_if_due(&mut self, host: &mut Host<P>) {
        if host.phase == Phase::Drain {
            self.drain(host);
        }
    }

    /// Makes one callback, unless the protocol has closed the connection.
    #[inline]
    pub fn call(&mut self, host: &mut Host<P>, callback: impl FnOnce(&mut P, &mut Link<'_, P>)) {
        let Some(protocol) = self.protocol.as_mut().filter(|_| self.wire.life == Life::Open) else {
            return;
        };
        let unsent = self.wire.output.len();
        if self.wire.output.own.bytes.capacity() == 0 {
            std::mem::swap(&mut self.wire.output.own.bytes, &mut host.spare_output);
        }
        callback(protocol, &mut Link { wire: &mut self.wire, host });
        if unsent >= host.worker.settings().max_unsent
            && self.wire.output.len() > unsent
            && self.wire.life == Life::Open
        {
            note!(
                Warn,
                "resetting a client that reads too slowly: {unsent} bytes are unsent (see --max-unsent)"
            );
            self.wire.life = Life::Reset;
        }
    }

    pub fn deliver(&mut self, letter: Letter<P>, host: &mut Host<P>) {
        match (letter.origin, &self.wire.door) {
            (Origin::Remote { weight }, Some(door)) => door.delivered(weight),
            (Origin::Remote { .. }, None) | (Origin::Waker, _) => {}
            (Origin::Job, _) => self.wire.jobs -= 1,
        }
        self.call(host, letter.content);
    }

    pub fn drain(&mut self, host: &mut Host<P>) {
        match self.wire.life {
            Life::Handshaking => {
                self.give_up_at =
                    self.give_up_at.min(Some(host.now + host.worker.settings().idle_grace))
            }
            Life::Lingering => self.linger.renew(host.now, host.phase, host.worker.settings()),
            // Room that is too small for epoll to report must not pass for progress later.
            Life::Open | Life::Closing { .. } => self.may_write = true,
            Life::Closed | Life::Reset => {}
        }
        self.call(host, P::drain);
    }

    pub fn on_hang_up(&mut self, hang_up: HangUp, host: &mut Host<P>) {
        self.may_read = true;
        if self.wire.hang_up < Some(hang_up) {
            self.wire.hang_up = Some(hang_up);
            self.call(host, P::hung_up);
        }
    }

    fn is_parting_at_stop(&self, host: &Host<P>) -> bool {
        self.wire.is_parting && host.phase == Phase::Drain
    }

    /// The socket has an error. While there is input to read, the read will find it in its turn.
    pub fn on_error(&mut self) {
        if self.has_input_ended {
            self.wire.life = Life::Reset;
        }
    }

    /// Whether cutting it would lose something.
    pub fn is_in_use(&self) -> bool {
        let is_busy =
            self.wire.life == Life::Open && !self.protocol.as_ref().is_some_and(P::is_idle);
        is_busy || !self.wire.output.is_empty()
    }

    /// Tells the protocol that the connection has ended, once.
    pub fn finish(&mut self, host: &mut Host<P>) {
        if let Some(door) = self.wire.door.take() {
            door.close();
        }
        if let Some(mut protocol) = self.protocol.take() {
            protocol.closed(&mut Link { wire: &mut self.wire, host });
        }
    }

    /// When [`on_time`](Self::on_time) is next needed.
    #[inline]
    pub fn deadline(&self) -> Option<Moment> {
        match self.wire.life {
            Life::Open => {
                let timer = self.wire.timer.filter(|_| self.wire.mobility != Mobility::Held);
                let close_at = self.wire.close_at.filter(|_| self.wire.jobs == 0);
                [timer, close_at, self.give_up_at].into_iter().flatten().min()
            }
            Life::Lingering => Some(self.linger.deadline()),
            Life::Handshaking | Life::Closing { .. } | Life::Closed | Life::Reset => {
                self.give_up_at
            }
        }
    }

    /// Acts on what was due at `due`.
    pub fn on_time(&mut self, due: Moment, transport: &mut impl Transport, host: &mut Host<P>) {
        let has_passed = |moment: Option<Moment>| moment.is_some_and(|moment| moment <= due);
        if matches!(self.wire.life, Life::Handshaking | Life::Lingering) {
            if has_passed(self.deadline()) && !self.linger.extend(host.now, transport.backlog()) {
                self.wire.life = Life::Closed;
            }
            return;
        }
        if has_passed(self.give_up_at) {
            // epoll says "writable" only once much of the buffer is free. A slow reader frees little.
            self.may_write = true;
            self.write(transport, host);
            if has_passed(self.give_up_at) {
                if self.is_parting_at_stop(host) {
                    note!(Info, "resetting a stream whose client does not read its close");
                } else {
                    report_stall();
                }
                self.wire.life = Life::Reset;
            }
        }
        if has_passed(self.wire.timer) && self.wire.mobility != Mobility::Held {
            self.wire.timer = None;
            self.call(host, P::timer);
        }
        if has_passed(self.wire.close_at) && self.wire.jobs == 0 {
            self.wire.close_at = None;
            self.call(host, |_, link| link.close());
        }
    }

    /// Does all that can be done without waiting. `scratch` is where input is read to.
    #[inline]
    pub fn drive(
        &mut self,
        transport: &mut impl Transport,
        scratch: &mut [u8],
        host: &mut Host<P>,
    ) -> Next {
        let next = self.run_rounds(transport, scratch, host);
        host.time_responses();
        if self.wire.output.own.is_empty() {
            let output = std::mem::take(&mut self.wire.output.own.bytes);
            if (1..=SPARE_LIMIT).contains(&output.capacity()) {
                host.spare_output = output;
            }
        } else if self.wire.subscriber.is_some() && matches!(next, Next::Wait | Next::Again) {
            self.wire.output.share(&mut host.shared_outputs);
        }
        next
    }

    #[inline]
    fn run_rounds(
        &mut self,
        transport: &mut impl Transport,
        scratch: &mut [u8],
        host: &mut Host<P>,
    ) -> Next {
        for _ in 0..ROUND_LIMIT {
            host.time_responses();
            self.write(transport, host);
            let has_advanced = match self.wire.life {
                Life::Handshaking => self.shake_hands(transport, host),
                Life::Open => match self.try_to_move(host) {
                    Some(record) => return Next::Move(Box::new(record)),
                    None => {
                        (self.take_input(transport, scratch, host) | self.take_broadcasts(host))
                            || (self.may_write && !self.wire.output.is_empty())
                    }
                },
                Life::Closing { .. } if !self.wire.output.is_empty() => {
                    self.may_write || self.discard_input(transport, scratch)
                }
                Life::Closing { linger }
                    if !self.has_input_ended && (linger || self.has_backlog(transport)) =>
                {
                    transport.end_output();
                    self.wire.life = Life::Lingering;
                    self.finish(host);
                    self.input = Buffer::default();
                    self.linger = Linger::new(host.now, host.phase, host.worker.settings());
                    if self.is_parting_at_stop(host) {
                        self.linger.measure_from(transport.backlog());
                    }
                    true
                }
                Life::Lingering if !self.has_input_ended => {
                    let has_read = self.discard_input(transport, scratch);
                    if has_read {
                        self.linger.renew(host.now, host.phase, host.worker.settings());
                    }
                    has_read
                }
                Life::Closing { .. } | Life::Lingering | Life::Closed => return Next::Close,
                Life::Reset => return Next::Reset,
            };
            let has_just_ended = match self.wire.life {
                Life::Handshaking | Life::Open | Life::Lingering => false,
                Life::Closing { .. } => self.wire.output.is_empty(),
                Life::Closed | Life::Reset => true,
            };
            if !has_advanced && !has_just_ended {
                return Next::Wait;
            }
        }
        Next::Again
    }

    fn has_backlog(&self, transport: &impl Transport) -> bool {
        self.written > FIRST_SEGMENT && transport.backlog() > 0
    }

    #[inline]
    fn write(&mut self, transport: &mut impl Transport, host: &mut Host<P>) {
        if self.wire.output.is_empty()
            || matches!(self.wire.life, Life::Lingering | Life::Closed | Life::Reset)
        {
            return;
        }
        let patience = if self.is_parting_at_stop(host) {
            PARTING_PATIENCE
        } else {
            host.worker.settings().body_timeout
        };
        let front = self.wire.output.front();
        let is_last =
            matches!(self.wire.life, Life::Closing { .. }) && front.len() == self.wire.output.len();
        let send = || if is_last { transport.send_last(front) } else { transport.send(front) };
        match self.may_write.then(send) {
            Some(Ok(written)) => {
                self.may_write = written == front.len();
                self.wire.output.consume(written);
                self.written = self.written.saturating_add(written.try_into().unwrap_or(u16::MAX));
                if self.wire.output.is_empty() {
                    self.give_up_at = None;
                    self.call(host, P::flushed);
                } else {
                    self.give_up_at = Some(host.now + patience);
                }
            }
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                self.wire.life = Life::Reset
            }
            Some(Err(_)) | None => {
                self.may_write = false;
                let latest = host.now + patience;
                self.give_up_at =
                    Some(self.give_up_at.map_or(latest, |earlier| earlier.min(latest)));
            }
        }
    }
}
