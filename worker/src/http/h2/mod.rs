//! The framing of HTTP/2, on a connection that moves while its requests run.
//!
//! ```text
//! client ── front ─┬─ the current instance    in this worker; gets every new stream
//!                  ├─ older instances         in retiring workers; finish the streams that they have
//!                  └─ sessions                in any worker; give the plain body of one stream
//! ```
//!
//! The front is all that moves. An instance is the connection's requests in one worker, which cannot.
//! This file is the shell between them.
//!
//! | problem | what the front does |
//! |---|---|
//! | A new instance has not seen the client's HPACK table | It passes each request's fields on decoded |
//! | Two instances would both fill the client's table | It allows them none |
//! | SETTINGS must be acknowledged once, and an old worker may be frozen | It answers settings and pings itself, and waits for no instance |
//! | Instances share the client's window | It lends each only the room that there is, and holds what does not fit |
//! | A move must not refill what a flooding client has used up | It has one allowance for frames that ask for nothing, which moves |

mod attachments;
mod exchange;
mod fields;
mod frame;
pub mod front;
mod hpack;
mod inbound;
mod instance;
mod internal;
mod left_behind;
mod outlet;
mod relay;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::task::{Context, Waker};
use std::time::Duration;

use attachments::Attachments;
use front::{Circumstances, Front, Limits, Source, Step, Wire};
use instance::Instance;
use left_behind::LeftBehind;
use outlet::{Outlet, wire};
use serde::{Deserialize, Serialize};
use tine_shared::note;
use tine_shared::scoreboard::ConnectionKind;

use crate::http::Http;
use crate::http::request::upload::unread_in_worker;
use crate::http::stream::Stream;
use crate::{Adoptee, Link, Phase, Save, report_stall};

/// So much of bodies may always be unread in a worker, however small `max-buffered` is.
const LEAST_UNREAD: usize = 16 << 20;
/// How often a connection that has no descriptor to move with looks for one.
const MOVE_RETRY: Duration = Duration::from_millis(50);

pub(super) struct Http2 {
    front: Front,
    /// An idle connection has none.
    instance: Option<Box<Instance>>,
    attachments: Attachments,
    /// The sources whose descriptors come with a move.
    expected: Vec<Source>,
    /// Set while it is to be parked: new streams wait for the next worker, and the move for the old streams.
    is_held: bool,
    waker: Waker,
}

/// What crosses a reload. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SavedHttp2<F = Front> {
    front: F,
    /// What each of its attached descriptors leads to.
    attachments: Vec<Source>,
}

impl Http2 {
    pub fn open(link: &mut Link<'_, Http>) -> Box<Self> {
        let front = Front::new(Limits::of(link.settings()), link.opened(), &mut wire(link));
        Self::restore(SavedHttp2 { front, attachments: Vec::new() })
    }

    pub fn restore(SavedHttp2 { front, attachments: expected }: SavedHttp2) -> Box<Self> {
        let (attachments, waker) = (Attachments::default(), Waker::noop().clone());
        Box::new(Self { front, instance: None, attachments, expected, is_held: false, waker })
    }

    /// Returns when it is next needed.
    fn run_instance(&mut self, link: &mut Link<'_, Http>) -> Option<tine_shared::Moment> {
        let input = self.front.outbox(self.front.current()).map(std::mem::take).unwrap_or_default();
        if self.instance.is_none() && input.is_empty() {
            return None;
        }
        let instance =
            self.instance.get_or_insert_with(|| Box::new(Instance::new(self.waker.clone(), link)));
        let outlet = &mut Outlet::Front {
            front: &mut self.front,
            attachments: &mut self.attachments,
            waker: &self.waker,
        };
        let due = instance.run(&input, outlet, link);
        self.instance.take_if(|instance| instance.is_idle());
        due
    }

    /// Reports the streams that the front has reset meanwhile.
    fn with_wire<T>(
        &mut self,
        link: &mut Link<'_, Http>,
        act: impl FnOnce(&mut Self, &mut Wire<'_>) -> T,
    ) -> T {
        let (meter, mut wire) = (link.meter(), wire(link));
        let outcome = act(self, &mut wire);
        if wire.stalled > 0 {
            report_stall();
        }
        if wire.cut > 0 {
            meter.row.cut_streams.add(wire.cut);
            note!(
                Warn,
                "resetting {} of HTTP/2 whose worker has gone",
                tine_shared::count(wire.cut, "stream")
            );
        }
        outcome
    }

    fn leave_instance_behind(&mut self, link: &mut Link<'_, Http>) {
        let Some(mut instance) = self.instance.take() else { return };
        let mut pair = None;
        if !instance.can_restart_all() {
            pair = link.reserve_descriptor().then(relay::socket_pair).and_then(Result::ok);
            if pair.is_none() {
                // It waits here, until the receivers have room or those streams are done.
                self.instance = Some(instance);
                return link.set_timer(Some(link.now() + MOVE_RETRY));
            }
        }
        let restarts = instance.take_restarts(link);
        if let Some((ours, theirs)) = pair {
            self.attachments.insert(self.front.retire_current(), ours, link);
            let adoptee = Adoptee::new(theirs.into(), link.peer(), Vec::new(), None);
            link.adopt(adoptee, |link| Http::of_stream(Box::new(LeftBehind(instance)), link));
        }
        for (stream, frames) in restarts {
            self.front.restart(stream, &frames);
        }
        self.waker.wake_by_ref();
    }
}

impl Stream for Http2 {
    fn kind(&self) -> Option<ConnectionKind> {
        Some(ConnectionKind::Http2)
    }

    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.resumed(link);
    }

    fn resumed(&mut self, link: &mut Link<'_, Http>) {
        self.waker = link.waker();
        let mut descriptors = link.take_attachments().into_iter();
        for source in std::mem::take(&mut self.expected) {
            match descriptors
                .next()
                .and_then(|descriptor| tokio::net::UnixStream::from_std(descriptor.into()).ok())
            {
                Some(socket) => self.attachments.insert(source, socket, link),
                None => self.with_wire(link, |http2, wire| http2.front.lose(source, wire)),
            }
        }
        self.woken(link);
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let consumed = self.front.receive(input, &mut wire(link));
        self.woken(link);
        consumed
    }

    /// Passes on all that can be, and then does what is due.
    fn woken(&mut self, link: &mut Link<'_, Http>) {
        let ending = match link.phase() {
            Phase::Retire if link.is_ending() => Some(Phase::Retire),
            Phase::Drain | Phase::Cleanup => Some(Phase::Drain),
            // Not in lame duck: a client would come straight back, and be sent away again.
            _ => None,
        };
        self.is_held &= ending.is_none();
        self.with_wire(link, |http2, wire| {
            http2.front.flush(wire);
            http2.attachments.read(&mut http2.front, wire, &mut Context::from_waker(&http2.waker));
        });
        let instance_due = if self.is_held { None } else { self.run_instance(link) };
        let unread = unread_in_worker();
        let around = Circumstances {
            settings: link.settings(),
            ending,
            too_old_at: link.too_old_at(),
            has_unsent: link.unsent() > 0,
            is_short_of_memory: unread > LEAST_UNREAD && unread > link.context().budget.limit(),
        };
        let step = self.with_wire(link, |http2, wire| {
            if ending == Some(Phase::Retire) {
                // They have moved to a build that will never have this connection, and would keep it open.
                http2.attachments.end_sessions(&mut http2.front, wire);
            }
            http2.front.flush(wire);
            http2.front.conclude(around, wire)
        });
        self.attachments.write(&mut self.front, &mut Context::from_waker(&self.waker));
        let outbox = self.front.outbox(self.front.current()).filter(|_| !self.is_held);
        if outbox.is_some_and(|outbox| !outbox.is_empty()) {
            self.waker.wake_by_ref();
        }
        match step {
            Step::Wait(until) => link.set_timer(until.into_iter().chain(instance_due).min()),
            Step::Close => link.close(),
            Step::Abandon => link.close_without_linger(),
            Step::Vanished => link.reset(),
        }
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        link.close();
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.front.flushed(link.now());
        self.woken(link);
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        self.woken(link);
    }

    fn closed(&mut self, link: &mut Link<'_, Http>) {
        self.attachments = Attachments::default();
        if let Some(mut instance) = self.instance.take() {
            instance.abandon(link);
        }
    }

    fn is_idle(&self) -> bool {
        self.front.is_idle()
    }

    /// The instance is left behind even if the move then fails, so that nothing has to be undone.
    fn prepare_to_move(&mut self, link: &mut Link<'_, Http>) {
        self.leave_instance_behind(link);
        self.is_held = link.is_parking() && self.instance.is_none();
    }

    fn save(&self) -> Save {
        /// The variant of the connection's `Saved`, without owning the front.
        #[derive(Serialize)]
        #[serde(rename_all = "snake_case")]
        enum Saved<'a> {
            Http2(SavedHttp2<&'a Front>),
        }
        // Without the front, an old instance could not finish, nor its worker exit.
        let is_needed = self.is_held
            && self
                .attachments
                .sources()
                .iter()
                .any(|source| matches!(source, Source::Instance(_)));
        if self.instance.is_some() || self.front.has_failed() || is_needed {
            return Save::later();
        }
        let saved = SavedHttp2 { front: &self.front, attachments: self.attachments.sources() };
        Save::now(&Saved::Http2(saved)).farewell(self.front.farewell())
    }

    fn excuse_pause(&mut self, pause: Duration) {
        self.front.excuse_pause(pause);
    }

    fn attachments(&self) -> Vec<BorrowedFd<'_>> {
        self.attachments.descriptors()
    }
}
