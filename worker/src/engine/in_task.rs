//! Running the event loop as a task of an async runtime, on that runtime's thread.

use std::io;
use std::task::Waker;

use mio::Poll;

use super::mailbox::Bell;
use super::{Hooks, Protocol, Reactor};
use crate::Intake;

impl<P: Protocol> Reactor<P> {
    /// A reactor whose mail wakes `task`, and not its descriptor, which saves two system calls.
    /// That task must call [`turn_to_mail`](Self::turn_to_mail) whenever it is polled.
    pub(crate) fn in_task(
        intake: &Intake,
        context: &'static P::Context,
        hooks: Hooks<P>,
        task: Waker,
    ) -> io::Result<Self> {
        let mut reactor = Self::with_bell(Poll::new()?, Bell::Task(task), intake, context);
        reactor.engine.hooks = hooks;
        Ok(reactor)
    }

    /// Delivers wakes and the results of jobs, while `may_go_on`. Any rest wakes the task again.
    pub(crate) fn turn_to_mail(&mut self, may_go_on: impl Fn() -> bool, intake: &Intake) {
        if self.engine.mailbox.has_rung() {
            self.deliver_mail(may_go_on, intake);
        }
        self.engine.pool.submit();
    }
}
