//! HTTP/2 on a connection of the engine: the shell between the front and its sources.

mod attachments;
mod instance;
mod left_behind;
mod requests;
mod sessions;
#[cfg(test)]
mod tests;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use attachments::Attachments;
use instance::Instance;
use left_behind::LeftBehind;
use requests::{Notices, Requests};
use tine_http::h2::{Circumstances, Front, Limits, SavedFront, Source, Step, Wire};
use tine_http::{Http, Stream};
use tine_shared::Moment;
use tine_shared::scoreboard::{Cargo, ConnectionKind};
use tine_worker::{Adoptee, DUPLEX_OUTPUT, Link, Phase, Save, report_stall};

use crate::service::{Application, Gateway};

/// An instance takes a hundred times the memory of the front. It is kept for this long without a
/// stream, and only on a connection whose requests have come as close together.
const SPARE_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Http2<A: 'static> {
    gateway: &'static Gateway<A>,
    front: Front,
    current: Option<Box<Current>>,
    attachments: Attachments,
    /// The sources whose descriptors come with a move.
    expected: Vec<Source>,
    /// When the last stream of an instance ended.
    idle_since: Option<Moment>,
    waker: Waker,
}

/// The instance that gets new streams.
struct Current {
    instance: Instance,
    notices: Rc<Notices>,
    spare_time: Duration,
}

/// Input goes on while a body is sent, so the output stays below the engine's back-pressure.
fn wire<'a>(link: &'a mut Link<'_, Http>) -> Wire<'a> {
    let room = DUPLEX_OUTPUT.min(link.settings().max_unsent).saturating_sub(link.unsent());
    let now = link.now();
    Wire::new(link.output(), room, now)
}

impl<A: Application> Http2<A> {
    pub fn new(gateway: &'static Gateway<A>, link: &mut Link<'_, Http>) -> Self {
        let front = Front::new(Limits::of(link.settings()), &mut wire(link));
        Self::restore(gateway, SavedFront { front, attachments: Vec::new() })
    }

    pub fn restore(gateway: &'static Gateway<A>, saved: SavedFront) -> Self {
        Self {
            gateway,
            front: saved.front,
            current: None,
            attachments: Attachments::default(),
            expected: saved.attachments,
            idle_since: None,
            waker: Waker::noop().clone(),
        }
    }

    fn start_instance(&mut self, link: &Link<'_, Http>) {
        let notices = Rc::new(Notices::new());
        let requests = Requests::new(self.gateway, Rc::clone(&notices), link);
        let is_busy = self.idle_since.is_some_and(|since| link.now() < since + SPARE_TIME);
        self.current = Some(Box::new(Current {
            instance: Instance::new(requests, self.front.limits(), self.waker.clone()),
            notices,
            spare_time: if is_busy { SPARE_TIME } else { Duration::ZERO },
        }));
    }

    /// Passes on all that can be, and then does what is due. `opened` is the stream that is new.
    fn advance(&mut self, opened: Option<u32>, link: &mut Link<'_, Http>) {
        let ending = match link.phase() {
            Phase::Retire if link.is_ending() => Some(Phase::Retire),
            Phase::Drain | Phase::Cleanup => Some(Phase::Drain),
            // Not in lame duck: a client would come straight back, and be sent away again.
            _ => None,
        };
        let (settings, too_old_at, now) = (link.settings(), link.too_old_at(), link.now());
        let output = &mut wire(link);
        self.front.flush(output);
        self.attachments.read(&mut self.front, output, &mut Context::from_waker(&self.waker));
        self.run_current(opened, output);
        if ending == Some(Phase::Retire) {
            self.end_sessions(output);
        }
        let spare_until = self.drop_spare_instance(opened.is_some(), now, output);

        let around = Circumstances { settings, ending, too_old_at, has_unsent: link.unsent() > 0 };
        let output = &mut wire(link);
        let step = self.front.conclude(around, output);
        self.attachments.write(&mut self.front, output, &mut Context::from_waker(&self.waker));
        match step {
            Step::Wait(until) => link.set_timer(until.into_iter().chain(spare_until).min()),
            Step::Close => link.close(),
            Step::Abandon => link.close_without_linger(),
            Step::Stalled => {
                report_stall();
                link.reset();
            }
            Step::Vanished => link.reset(),
        }
    }

    fn run_current(&mut self, opened: Option<u32>, output: &mut Wire<'_>) {
        while let (Some(current), Some(source)) = (&mut self.current, self.front.current())
            && let Some(outbox) = self.front.outbox(source)
        {
            current.notices.stream.set(opened);
            current.instance.run(outbox);
            if let Some(call) = current.notices.call.take() {
                self.front.let_hold_back(call);
            }
            current.instance.take_output(|bytes| self.front.receive_from(source, bytes, output));
            for (stream, socket) in current.notices.take_sessions() {
                self.front.give_to_session(stream, output);
                self.attachments.insert(Source::Session(stream), socket);
                // Its socket has yet to be polled.
                self.waker.wake_by_ref();
            }
            if current.instance.has_ended() {
                self.front.lose(source, output);
            }
            self.front.flush(output);
            if self.front.outbox(source).is_some_and(|outbox| outbox.is_empty()) {
                return;
            }
        }
        self.current = None;
        self.front.flush(output);
    }

    /// They have moved to a build that will never have this connection, and would keep it open.
    fn end_sessions(&mut self, output: &mut Wire<'_>) {
        for source in self.attachments.sources() {
            if matches!(source, Source::Session(_)) {
                self.front.lose(source, output);
            }
        }
    }

    /// Returns when to look again.
    fn drop_spare_instance(
        &mut self,
        has_opened: bool,
        now: Moment,
        output: &mut Wire<'_>,
    ) -> Option<Moment> {
        let spare_time = self.current.as_ref()?.spare_time;
        let is_in_use = self.front.is_current_in_use();
        if is_in_use || has_opened {
            self.idle_since = None;
        }
        if is_in_use {
            return None;
        }
        let until = *self.idle_since.get_or_insert(now) + spare_time;
        if until <= now {
            self.front.retire_current(output);
            self.current = None;
        }
        self.current.is_some().then_some(until)
    }
}

impl<A: Application> Stream for Http2<A> {
    fn kind(&self) -> Option<ConnectionKind> {
        Some(ConnectionKind::Http2)
    }

    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.waker = link.waker();
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let received = self.front.receive(input, &mut wire(link));
        if self.current.is_none() && self.front.current().is_some() {
            self.start_instance(link);
        }
        self.advance(received.opened, link);
        received.consumed
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        link.close();
    }

    fn woken(&mut self, link: &mut Link<'_, Http>) {
        self.advance(None, link);
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.front.flushed(link.now());
        self.advance(None, link);
    }

    fn timer(&mut self, link: &mut Link<'_, Http>) {
        self.advance(None, link);
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        self.advance(None, link);
    }

    fn is_idle(&self) -> bool {
        self.front.is_idle()
    }

    fn cargo(&self) -> Option<Cargo> {
        Some(Cargo::Http2)
    }

    /// The instance is left behind even if the move then fails, so that nothing has to be undone.
    fn prepare_to_move(&mut self, link: &mut Link<'_, Http>) {
        if self.current.is_none() {
            return;
        }
        self.advance(None, link);
        let mut pair = None;
        if self.front.is_current_in_use() {
            // Without descriptors the connection waits, until there are some or those streams are done.
            let Ok(sockets) = sessions::socket_pair() else { return };
            pair = Some(sockets);
        }
        let retired = self.front.retire_current(&mut wire(link));
        if let (Some(current), Some(source), Some((ours, theirs))) =
            (self.current.take(), retired, pair)
        {
            current.notices.leave_behind();
            self.attachments.insert(source, ours);
            let adoptee = Adoptee::new(theirs.into(), link.peer(), Vec::new(), None);
            self.gateway.adopt(adoptee, Box::new(LeftBehind(current.instance)));
            self.waker.wake_by_ref();
        }
    }

    fn save(&self) -> Save {
        self.front.save(self.attachments.sources())
    }

    fn attachments(&self) -> Vec<BorrowedFd<'_>> {
        self.attachments.descriptors()
    }

    fn attach(&mut self, descriptors: Vec<OwnedFd>) {
        for (&source, descriptor) in self.expected.iter().zip(descriptors) {
            self.attachments.adopt(source, descriptor);
        }
    }

    fn resumed(&mut self, link: &mut Link<'_, Http>) {
        self.begin(link);
        for source in std::mem::take(&mut self.expected) {
            if !self.attachments.has(source) {
                self.front.lose(source, &mut wire(link));
            }
        }
        self.advance(None, link);
    }
}
