//! The trait for what is spoken on a connection.

use super::{Link, Save, State};
use crate::{Phase, Result};

/// A state machine for one connection: bytes in, bytes out, a timer, and no I/O of its own.
///
/// Every callback runs on the worker's event loop, so none may block; see [`Link::offload`].
/// A panic in one closes its connection, and has the worker replaced gracefully.
///
/// To outlive a reload, derive serde's traits, and implement [`save`](Self::save) and
/// [`restore`](Self::restore) with a line each. The example `lines` shows all of this.
#[allow(unused_variables)]
pub trait Protocol: Sized + 'static {
    /// What all connections of a worker share: the result of its set-up.
    type Context: 'static;

    /// Marks saved states, so that another protocol is never restored from them.
    const NAME: &'static str = "tcp";

    /// The names that are offered to a TLS client, most wanted first (RFC 7301).
    const ALPN: &'static [&'static str] = &[];

    /// A client has connected.
    fn open(link: &mut Link<'_, Self>) -> Self;

    /// Input has arrived. Handle one message, and return how many bytes that consumed.
    ///
    /// The rest is offered again at once, or after a return of 0 when more has arrived. A
    /// connection with more than `max-message` unconsumed is closed.
    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize;

    /// The client will send nothing more, but may still read. After a move it is called again.
    ///
    /// The default closes the connection, once the work that was offloaded is back.
    fn end_of_input(&mut self, link: &mut Link<'_, Self>) {
        link.close_after(std::time::Duration::ZERO);
    }

    /// In place of [`end_of_input`](Self::end_of_input): a TLS client's socket has ended without TLS's own
    /// close_notify. Anybody on the way can cause that, so the input may not be whole.
    ///
    /// The default closes the connection, once the work that was offloaded is back.
    fn input_cut_short(&mut self, link: &mut Link<'_, Self>) {
        link.close_after(std::time::Duration::ZERO);
    }

    /// All output has been written, so this is the time to produce more.
    fn flushed(&mut self, link: &mut Link<'_, Self>) {}

    /// The time of [`Link::set_timer`] has come.
    fn timer(&mut self, link: &mut Link<'_, Self>) {}

    /// A message has been published on a topic of [`Link::subscribe`].
    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Self>) {}

    /// The connection fell off the end of the broadcast log, and missed a message of its topics.
    /// It skipped `count` messages of all topics together. The default closes it.
    fn missed(&mut self, count: u64, link: &mut Link<'_, Self>) {
        link.close();
    }

    /// The connection should come to an end: the server stops ([`Phase::Drain`]), or the worker
    /// retires and the connection cannot move ([`Phase::Retire`]).
    ///
    /// By default, a stop closes it after `idle-grace`, and a retiring worker keeps it until
    /// `retire-timeout`.
    fn drain(&mut self, link: &mut Link<'_, Self>) {
        if link.phase() == Phase::Drain {
            link.close_after(link.settings().idle_grace);
        }
    }

    /// The connection has ended, for whatever reason. A move to another worker is no end.
    fn closed(&mut self, link: &mut Link<'_, Self>) {}

    /// Whether cutting the connection now would lose nothing, and so need not be reported.
    fn is_idle(&self) -> bool {
        false
    }

    /// The worker retires, or a reload wants a sample. It may be called more than once.
    ///
    /// Unconsumed input, unsent output and the timer move along by themselves.
    fn save(&self) -> Save {
        Save::never()
    }

    /// Rebuilds the protocol from what [`save`](Self::save) gave, maybe in an earlier release.
    ///
    /// A reload calls it as a trial too, so it should have no effects.
    fn restore(state: &State, context: &'static Self::Context) -> Result<Self> {
        Err("this protocol restores no state".into())
    }

    /// The connection has arrived in this worker.
    fn resumed(&mut self, link: &mut Link<'_, Self>) {}
}
