//! Showing an epoll instance's readiness on an eventfd, so that it need not be nested in another.
//!
//! Linux lets a file be watched through at most 500 nested epoll instances (`path_limits` in
//! fs/eventpoll.c); beyond that `epoll_ctl` gives `EINVAL`. Each worker's intake watches the same
//! listeners, and is watched by its engine. So the workers past that number pay for a thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};
use nix::poll::PollFlags;
use nix::sys::eventfd::EventFd;
use tine_shared::sys;

use crate::Worker;

/// Workers in this many rows of the scoreboard nest their intake's instance in the engine's.
const NESTING_ROWS: usize = 480;

#[derive(Debug)]
pub(super) struct EpollProxy {
    bell: Arc<EventFd>,
    answer: Sender<()>,
}

impl EpollProxy {
    pub fn is_needed(worker: Worker) -> bool {
        let nesting = worker.scoreboard().rows[..NESTING_ROWS].as_ptr_range();
        !nesting.contains(&std::ptr::from_ref(worker.0.row))
    }

    pub fn start(epoll: BorrowedFd<'_>) -> io::Result<Self> {
        let bell = Arc::new(sys::bell()?);
        let (epoll, rung, (answer, answered)) =
            (epoll.try_clone_to_owned()?, Arc::clone(&bell), bounded(1));
        crate::spawn("relay", move || {
            loop {
                sys::wait_for(&epoll, PollFlags::POLLIN, None);
                if rung.write(1).is_err() || answered.recv().is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { bell, answer })
    }

    /// To be called after the instance's events were taken. If it has more, the bell rings again.
    pub fn rearm(&self) {
        if self.bell.read().is_ok() {
            let _ = self.answer.send(());
        }
    }
}

impl AsFd for EpollProxy {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
