//! When to end an application's own WebSocket, which cannot move.

use std::pin::Pin;
use std::task::Context;

use tine_worker::Phase;
use tokio::time::{Instant, Sleep};

use crate::AsyncWorker;

pub(crate) type Cue = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct StreamEnd {
    worker: AsyncWorker,
    /// `None` once it has come.
    deadline: Option<Cue>,
    quiet: Quiet,
}

enum Quiet {
    /// It does not count before a stop.
    Ignored {
        until: Cue,
    },
    Timed(Pin<Box<Sleep>>),
}

impl StreamEnd {
    pub fn new(worker: AsyncWorker) -> Self {
        let quiet = Quiet::Ignored { until: Box::pin(worker.reaches(Phase::Drain)) };
        Self { worker, deadline: Some(Box::pin(worker.streams_must_end())), quiet }
    }

    /// Whether it must end now, however busy it is. If not, `context` is woken when it must.
    pub fn is_due(&mut self, context: &mut Context<'_>) -> bool {
        self.deadline.take_if(|deadline| deadline.as_mut().poll(context).is_ready());
        self.deadline.is_none()
    }

    /// Whether `stream-grace` has passed in a stop. If not, `context` is woken when it has.
    pub fn has_been_quiet(&mut self, context: &mut Context<'_>) -> bool {
        if let Quiet::Ignored { until } = &mut self.quiet
            && until.as_mut().poll(context).is_ready()
        {
            self.quiet = Quiet::Timed(self.worker.sleep(self.worker.settings().stream_grace));
        }
        match &mut self.quiet {
            Quiet::Ignored { .. } => false,
            Quiet::Timed(grace) => grace.as_mut().poll(context).is_ready(),
        }
    }

    /// A message has passed. Pings go on for ever, and are none.
    pub fn note_activity(&mut self) {
        if let Quiet::Timed(grace) = &mut self.quiet {
            grace.as_mut().reset(Instant::now() + self.worker.settings().stream_grace);
        }
    }
}
