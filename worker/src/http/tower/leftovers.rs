//! Waiting for the work that requests have left behind, once a worker has drained.
//!
//! tokio tells only how many tasks are alive. So those beyond the number that set-up left are taken for such work.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::select;
use tine_shared::{Moment, count, note};

use super::blocking;
use super::worker::AsyncWorker;
use crate::{Cut, Phase};

const LOOK_INTERVAL: Duration = Duration::from_millis(5);

/// The fewest tasks that the application has had since its set-up. A set-up's own may end later.
static LASTING_TASKS: AtomicUsize = AtomicUsize::new(usize::MAX);

/// To be called once set-up is over, and then now and again.
pub(super) fn note_tasks(worker: AsyncWorker) {
    LASTING_TASKS.fetch_min(worker.applications_tasks(), Relaxed);
}

fn further_tasks(worker: AsyncWorker) -> usize {
    worker.applications_tasks().saturating_sub(LASTING_TASKS.load(Relaxed))
}

/// Ends at the deadline, if not before. The application has been dropped.
pub(super) async fn finish(worker: AsyncWorker) {
    let work = async {
        let patience = Moment::now() + worker.settings().task_grace;
        while worker.jobs() > 0 || (further_tasks(worker) > 0 && Moment::now() < patience) {
            worker.sleep(LOOK_INTERVAL).await;
        }
        blocking::finish_jobs().await;
    };
    select(Box::pin(worker.reaches(Phase::Cleanup)), Box::pin(work)).await;
    worker.report_cut(Cut { requests: blocking::unfinished_jobs(), connections: 0 });
    if let tasks @ 1.. = further_tasks(worker) {
        note!(
            Warn,
            "leaving {} of tokio's unfinished (see --task-grace; worker.spawn is waited for like a request)",
            count(tasks, "task")
        );
    }
}
