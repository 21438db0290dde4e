//! The body of `main` in a worker, and its call of `serve`.
//!
//! The body only offers its application. What serves it runs beside the body, and so goes on whatever that does.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::{Mutex, mpsc};

use futures_util::future::join;
use tine_shared::message::Restart;
use tokio::sync::oneshot;

use super::blueprint::Blueprint;
use super::gateway::Application;
use super::runtime::Runtime;
use super::worker::AsyncWorker;
use super::{catch_future, loops};
use crate::{Result, Worker, lock};

/// Set from the start of the body until its call of [`serve`].
static AWAITING_OFFER: Mutex<Option<(AsyncWorker, oneshot::Sender<Offer>)>> = Mutex::new(None);

struct Offer {
    blueprints: Result<Vec<Blueprint>>,
    /// Lets [`serve`] return.
    drained: oneshot::Sender<()>,
}

/// What the body of `main` may return: `()`, an `ExitCode`, or a `Result` of either.
pub trait MainOutput {
    /// The error is what a `main` would print.
    fn into_result(self) -> Result<()>;
}

impl MainOutput for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl MainOutput for Infallible {
    fn into_result(self) -> Result<()> {
        match self {}
    }
}

impl MainOutput for ExitCode {
    fn into_result(self) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(format!("it has returned {self:?}").into()) }
    }
}

impl<T: MainOutput, E: Debug> MainOutput for Result<T, E> {
    fn into_result(self) -> Result<()> {
        self.map_err(|error| format!("{error:?}"))?.into_result()
    }
}

/// Serves `application`, and returns once the worker has drained and its hooks have run.
pub async fn serve(application: impl Application) -> io::Result<()> {
    offer(application)?.await.map_err(|_| io::Error::other("the worker has ended"))
}

fn offer(application: impl Application) -> io::Result<oneshot::Receiver<()>> {
    let (worker, offers) = lock(&AWAITING_OFFER).take().ok_or_else(|| {
        io::Error::other(
            "tine::serve can be called once, from the body of #[tine::main] or Server::main",
        )
    })?;
    let (drained, has_drained) = oneshot::channel();
    let _ = offers.send(Offer { blueprints: worker.blueprints(application), drained });
    Ok(has_drained)
}

/// Runs `body` as a worker's engine. What follows its call of [`serve`] is the worker's last hook.
pub fn run_main<F: Future<Output: MainOutput>>(
    worker: Worker,
    body: impl FnOnce(AsyncWorker) -> F,
) -> Result<()> {
    let (ended, end) = mpsc::channel();
    let body = async |worker: AsyncWorker| {
        let outcome = catch_future(pin!(async { body(worker).await }))
            .await
            .and_then(MainOutput::into_result);
        let cause = match &outcome {
            Ok(()) => {
                "main has returned while its worker was to serve (it has to await tine::serve)"
                    .to_owned()
            }
            Err(error) => format!("main failed: {error}"),
        };
        if lock(&AWAITING_OFFER).is_none() && !worker.stop_token().is_set() {
            worker.ask_for_successor(Restart::Panic, &cause);
        }
        let _ = ended.send(outcome);
        Err(cause.into())
    };
    run(worker, body, |drained| {
        let finish = move || drained.send(()).map_or(Ok(()), |()| end.recv()?);
        worker.0.lifecycle.add_last_hook("main".to_owned(), Box::new(finish));
    })
}

/// Serves what `set_up` returns, as a worker's engine.
pub fn run_service<F, A>(worker: Worker, set_up: impl FnOnce(AsyncWorker) -> F) -> Result<()>
where
    F: Future<Output = Result<A>>,
    A: Application,
{
    run(worker, async |worker| Ok(offer(set_up(worker).await?).map(drop)?), drop)
}

/// The outcome of `body` counts only if that has made no offer. It returns only if there is no runtime, since
/// the tasks and the hooks need that to the end.
fn run(
    worker: Worker,
    body: impl AsyncFnOnce(AsyncWorker) -> Result<()>,
    on_offer: impl FnOnce(oneshot::Sender<()>),
) -> Result<()> {
    let (runtime, (offers, offered)) = (Runtime::new(worker)?, oneshot::channel());
    *lock(&AWAITING_OFFER) = Some((runtime.worker, offers));
    let main = async {
        let outcome = body(runtime.worker).await;
        if lock(&AWAITING_OFFER).take().is_some() {
            worker.0.lifecycle.end_engine(worker, outcome);
        }
    };
    let serving = async {
        if let Ok(Offer { blueprints, drained }) = offered.await {
            on_offer(drained);
            let outcome = async { loops::run_all(runtime.worker, blueprints?).await }.await;
            worker.0.lifecycle.end_engine(worker, outcome);
        }
        pending::<()>().await
    };
    runtime.block_on(join(main, serving));
    Ok(())
}
