//! State that is not `Send`, made and used on one thread of its own.
//!
//! That thread may get stuck in foreign code, so a second one hands it the calls and keeps time.

use std::any::Any;
use std::time::Duration;
use std::{fmt, thread};

use crossbeam_channel::{Receiver, Sender, bounded};
use tine_shared::message::Restart;

use crate::{Error, Result, Worker, catch_handler};

/// Calls that may wait for their turn.
const QUEUE_LIMIT: usize = 64;
/// What C code expects of a main thread.
const STACK_SIZE: usize = 8 << 20;

type Value = Box<dyn Any + Send>;
type Work<S> = Box<dyn FnOnce(&mut S) -> Value + Send>;
type Done = Box<dyn FnOnce(Result<Value, SerialError>) + Send>;

/// Why a call on a [`Serial`] has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SerialError {
    /// 64 calls were waiting already. This one did not run.
    #[error("too many calls are waiting")]
    Full,
    /// This call, or one before it, passed the deadline. The worker is being replaced.
    #[error("a call took too long")]
    Overdue,
    /// It panicked.
    #[error(transparent)]
    Failed(Error),
}

/// A handle on state that lives on one thread. See [`Worker::serial`].
pub struct Serial<S>(Sender<(Work<S>, Done)>);

impl Worker {
    /// Makes state on a new thread, which alone will use it, one call at a time. The state need
    /// not be `Send`, and the event loop goes on meanwhile.
    ///
    /// A call that runs for longer than `deadline` fails, and has the worker replaced.
    pub fn serial<S: 'static>(
        self,
        deadline: Duration,
        make: impl FnOnce() -> Result<S> + Send + 'static,
    ) -> Result<Serial<S>> {
        let ((queue, calls), (assign, assigned), (finish, finished)) =
            (bounded(QUEUE_LIMIT), bounded::<Work<S>>(1), bounded(1));
        thread::Builder::new().name("serial".into()).stack_size(STACK_SIZE).spawn(move || {
            let mut state = match catch_handler(make).flatten() {
                Ok(state) => state,
                Err(error) => return finish.send(Err(error)),
            };
            finish.send(Ok(Box::new(()) as Value))?;
            assigned.iter().try_for_each(|work| finish.send(catch_handler(|| work(&mut state))))
        })?;
        finished.recv()??;
        crate::spawn("serial clock", move || self.keep_time(&calls, &assign, &finished, deadline))?;
        Ok(Serial(queue))
    }

    fn keep_time<S>(
        self,
        calls: &Receiver<(Work<S>, Done)>,
        assign: &Sender<Work<S>>,
        finished: &Receiver<Result<Value>>,
        deadline: Duration,
    ) {
        for (work, done) in calls {
            let Some(outcome) =
                assign.send(work).ok().and_then(|()| finished.recv_timeout(deadline).ok())
            else {
                self.ask_for_successor(
                    Restart::Watchdog,
                    &format!("a serial call took more than {deadline:?}"),
                );
                done(Err(SerialError::Overdue));
                break;
            };
            done(outcome.map_err(SerialError::Failed));
        }
        calls.iter().for_each(|(_, done)| done(Err(SerialError::Overdue)));
    }
}

impl<S: 'static> Serial<S> {
    /// Queues `work` without blocking. `done` gets the outcome, on any thread, and must be quick.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> T + Send + 'static,
        done: impl FnOnce(Result<T, SerialError>) + Send + 'static,
    ) {
        let typed =
            |value: Value| *value.downcast().expect("the value is that of this call's work");
        let call: (Work<S>, Done) = (
            Box::new(|state| Box::new(work(state))),
            Box::new(move |outcome| done(outcome.map(typed))),
        );
        if let Err(refused) = self.0.try_send(call) {
            refused.into_inner().1(Err(SerialError::Full));
        }
    }
}

impl<S> Clone for Serial<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Serial<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Serial").field("waiting", &self.0.len()).finish()
    }
}
