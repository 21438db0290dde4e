//! One connection: when to read, to call its protocol, to write, to move and to close.

mod buffer;
pub(super) mod handshake;
pub(super) mod input;
mod linger;
pub(super) mod output;
pub(super) mod saving;
mod writing;

use buffer::Buffer;
use linger::Linger;
use tine_shared::record::Record;
use tine_shared::{Moment, note};

use crate::engine::mailbox::Letter;
use crate::engine::state::{ConnectionState, EngineState, HangUp, Life, Mobility};
use crate::engine::transport::{Arrival, Transport};
use crate::engine::{Link, Protocol};
use crate::{Phase, report_stall};

/// Rounds of reading and writing before other connections get their turn.
const ROUND_LIMIT: usize = 8;
/// A shared output buffer that has grown beyond this is not kept.
const SPARE_LIMIT: usize = 256 << 10;

/// What the event loop should do with a connection next.
#[derive(Debug)]
pub(in crate::engine) enum Next {
    Wait,
    /// It has more to do, after the others.
    Again,
    /// It must not be touched until it has been sent, or that has failed.
    Move(Box<Record>),
    Close,
    Reset,
}

pub(in crate::engine) struct Connection<P: Protocol> {
    /// `None` once it has been told that the connection has ended.
    pub protocol: Option<P>,
    pub state: ConnectionState,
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
}

impl<P: Protocol> Connection<P> {
    pub fn new(state: ConnectionState) -> Self {
        Self {
            protocol: None,
            state,
            input: Buffer::default(),
            give_up_at: None,
            linger: Linger::default(),
            written: u16::MAX,
            may_read: true,
            may_write: true,
            has_input_ended: false,
        }
    }

    /// Starts its protocol: afresh, or from the record of a hand-off.
    pub fn start(&mut self, arrival: Option<Arrival>, engine: &mut EngineState<P>) {
        match arrival {
            None if self.is_shut_out(engine) => {
                self.warn_of_refusal(handshake::NO_CERTIFICATE, engine);
                self.state.life = Life::Closed;
            }
            None => {
                self.written = 0;
                self.open_with(P::open, engine);
            }
            Some(arrival) => {
                self.resume(arrival, engine);
                self.drain_if_due(engine);
            }
        }
    }

    pub fn open_with(
        &mut self,
        open: impl FnOnce(&mut Link<'_, P>) -> P,
        engine: &mut EngineState<P>,
    ) {
        self.protocol = Some(open(&mut Link { state: &mut self.state, engine }));
        self.drain_if_due(engine);
    }

    fn drain_if_due(&mut self, engine: &mut EngineState<P>) {
        if engine.phase == Phase::Drain {
            self.drain(engine);
        }
    }

    /// Makes one callback, unless the protocol has closed the connection.
    #[inline]
    pub fn call(
        &mut self,
        engine: &mut EngineState<P>,
        callback: impl FnOnce(&mut P, &mut Link<'_, P>),
    ) {
        let Some(protocol) = self.protocol.as_mut().filter(|_| self.state.life == Life::Open)
        else {
            return;
        };
        let unsent = self.state.output.len();
        if self.state.output.own.bytes.capacity() == 0 {
            std::mem::swap(&mut self.state.output.own.bytes, &mut engine.spare_output);
        }
        callback(protocol, &mut Link { state: &mut self.state, engine });
        if unsent >= engine.worker.settings().max_unsent
            && self.state.output.len() > unsent
            && self.state.life == Life::Open
        {
            note!(
                Warn,
                "resetting a client that reads too slowly: {unsent} bytes are unsent (see --max-unsent)"
            );
            self.state.life = Life::Reset;
        }
    }

    pub fn deliver(&mut self, letter: Letter<P>, engine: &mut EngineState<P>) {
        self.state.note_delivery(letter.origin);
        self.call(engine, letter.content);
    }

    pub fn drain(&mut self, engine: &mut EngineState<P>) {
        match self.state.life {
            Life::Handshaking(_) => {
                self.give_up_at =
                    self.give_up_at.min(Some(engine.now + engine.worker.settings().idle_grace))
            }
            Life::Lingering => {
                self.linger.renew(engine.now, engine.phase, engine.worker.settings())
            }
            // Room that is too small for epoll to report must not pass for progress later.
            Life::Open | Life::Closing { .. } => self.may_write = true,
            Life::Closed | Life::Reset => {}
        }
        self.call(engine, P::drain);
    }

    pub fn on_hang_up(&mut self, hang_up: HangUp, engine: &mut EngineState<P>) {
        self.may_read = true;
        if self.state.hang_up < Some(hang_up) {
            self.state.hang_up = Some(hang_up);
            self.call(engine, engine.hooks.hung_up);
        }
    }

    fn is_parting_at_stop(&self, engine: &EngineState<P>) -> bool {
        self.state.is_parting && engine.phase == Phase::Drain
    }

    /// The socket has an error. While there is input to read, the read will find it in its turn.
    pub fn on_error(&mut self) {
        if self.has_input_ended {
            self.state.life = Life::Reset;
        }
    }

    /// Whether cutting it would lose something.
    pub fn is_in_use(&self) -> bool {
        let is_busy =
            self.state.life == Life::Open && !self.protocol.as_ref().is_some_and(P::is_idle);
        is_busy || !self.state.output.is_empty()
    }

    /// Tells the protocol that the connection has ended, once.
    pub fn finish(&mut self, engine: &mut EngineState<P>) {
        self.state.close_remotes();
        if let Some(mut protocol) = self.protocol.take() {
            protocol.closed(&mut Link { state: &mut self.state, engine });
        }
    }

    /// When [`on_time`](Self::on_time) is next needed.
    #[inline]
    pub fn deadline(&self) -> Option<Moment> {
        match self.state.life {
            Life::Open => {
                let timer = self.state.timer.filter(|_| self.state.mobility != Mobility::Held);
                let close_at = self.state.close_at.filter(|_| self.state.jobs == 0);
                [timer, close_at, self.give_up_at].into_iter().flatten().min()
            }
            Life::Lingering => Some(self.linger.deadline()),
            Life::Handshaking(_) | Life::Closing { .. } | Life::Closed | Life::Reset => {
                self.give_up_at
            }
        }
    }

    /// Acts on what was due at `due`.
    pub fn on_time(
        &mut self,
        due: Moment,
        transport: &mut impl Transport,
        engine: &mut EngineState<P>,
    ) {
        let has_passed = |moment: Option<Moment>| moment.is_some_and(|moment| moment <= due);
        if matches!(self.state.life, Life::Handshaking(_) | Life::Lingering) {
            if has_passed(self.deadline()) && !self.linger.extend(engine.now, transport.backlog()) {
                self.state.life = Life::Closed;
            }
            return;
        }
        if has_passed(self.give_up_at) {
            // epoll says "writable" only once much of the buffer is free. A slow reader frees little.
            self.may_write = true;
            self.write(transport, engine);
            if has_passed(self.give_up_at) {
                if self.is_parting_at_stop(engine) {
                    note!(Info, "resetting a stream whose client does not read its close");
                } else {
                    report_stall();
                }
                self.state.life = Life::Reset;
            }
        }
        if has_passed(self.state.timer) && self.state.mobility != Mobility::Held {
            self.state.timer = None;
            self.call(engine, P::timer);
        }
        if has_passed(self.state.close_at) && self.state.jobs == 0 {
            self.state.close_at = None;
            self.call(engine, |_, link| link.close());
        }
    }

    /// Does all that can be done without waiting. `scratch` is where input is read to.
    #[inline]
    pub fn drive(
        &mut self,
        transport: &mut impl Transport,
        scratch: &mut [u8],
        engine: &mut EngineState<P>,
    ) -> Next {
        let next = self.run_rounds(transport, scratch, engine);
        engine.time_responses();
        if self.state.output.own.is_empty() {
            let output = std::mem::take(&mut self.state.output.own.bytes);
            if (1..=SPARE_LIMIT).contains(&output.capacity()) {
                engine.spare_output = output;
            }
        } else if self.state.subscriber.is_some() && matches!(next, Next::Wait | Next::Again) {
            self.state.output.share(&mut engine.shared_outputs);
        }
        next
    }

    #[inline]
    fn run_rounds(
        &mut self,
        transport: &mut impl Transport,
        scratch: &mut [u8],
        engine: &mut EngineState<P>,
    ) -> Next {
        for _ in 0..ROUND_LIMIT {
            engine.time_responses();
            self.write(transport, engine);
            let has_advanced = match self.state.life {
                Life::Handshaking(step) => self.shake_hands(step, transport, engine),
                Life::Open => match self.try_to_move(engine) {
                    Some(record) => return Next::Move(Box::new(record)),
                    None => {
                        (self.take_input(transport, scratch, engine) | self.take_broadcasts(engine))
                            || (self.may_write && self.has_unsent(transport))
                    }
                },
                Life::Closing { .. } if self.has_last_words(transport) => {
                    self.may_write || self.discard_input(transport, scratch)
                }
                // A TLS client that has no more to say may still send its close_notify.
                Life::Closing { linger }
                    if !self.has_input_ended
                        && (linger || self.state.is_tls || self.has_backlog(transport)) =>
                {
                    transport.end_output();
                    self.state.life = Life::Lingering;
                    self.finish(engine);
                    self.input = Buffer::default();
                    self.linger = Linger::new(engine.now, engine.phase, engine.worker.settings());
                    if self.is_parting_at_stop(engine) {
                        self.linger.measure_from(transport.backlog());
                    }
                    true
                }
                Life::Lingering if !self.has_input_ended => {
                    let has_read = self.discard_input(transport, scratch);
                    if has_read {
                        self.linger.renew(engine.now, engine.phase, engine.worker.settings());
                    }
                    has_read
                }
                Life::Closing { .. } | Life::Lingering | Life::Closed => return Next::Close,
                Life::Reset => return Next::Reset,
            };
            let has_just_ended = match self.state.life {
                Life::Handshaking(_) | Life::Open | Life::Lingering => false,
                Life::Closing { .. } => self.may_write || !self.has_unsent(transport),
                Life::Closed | Life::Reset => true,
            };
            if !has_advanced && !has_just_ended {
                return Next::Wait;
            }
        }
        Next::Again
    }
}
