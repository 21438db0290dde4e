//! Having some connections moved to one event loop, while all serve on.
//!
//! There is one hand-off queue, so there is one transfer at a time. Meanwhile only its receiver reads the queue.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::{self, Command, Selection};

use super::{Action, Supervisor, WorkerId};

/// How long a sender may wait for its connections to come to a point at which they can move, and for one to be used.
const SENDING: Duration = Duration::from_millis(200);
const SENDING_BUSY: Duration = Duration::from_secs(1);
/// How long they wait for a receiver that is stuck, before any other takes them.
const RECEIVING: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// One event loop of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoopId {
    pub worker: WorkerId,
    pub number: usize,
}

#[derive(Debug)]
pub(super) struct Transfer {
    senders: Vec<LoopId>,
    receiver: LoopId,
    /// The senders that have yet to report, and the deadline that they were given.
    awaited: usize,
    until: Moment,
    given: u64,
    give_up_at: Moment,
    check_at: Moment,
}

impl Transfer {
    pub fn deadlines(&self) -> [Moment; 2] {
        [self.give_up_at, self.check_at]
    }
}

impl Supervisor {
    pub(super) fn begin_transfer(
        &mut self,
        senders: Vec<LoopId>,
        receiver: LoopId,
        selection: Selection,
    ) {
        let until = self.now + if selection == Selection::Busy { SENDING_BUSY } else { SENDING };
        self.actions.push(Action::DirectQueue(Some(receiver)));
        for &LoopId { worker, number } in &senders {
            let order = message::Transfer { from_loop: number, selection, until };
            self.actions.push(Action::Tell(worker, Command::Give(order)));
        }
        let (awaited, give_up_at) = (senders.len(), until + RECEIVING);
        self.transfer = Some(Transfer {
            senders,
            receiver,
            awaited,
            until,
            given: 0,
            give_up_at,
            check_at: self.now,
        });
    }

    pub(super) fn on_given(&mut self, until: Moment, count: u64) {
        if let Some(transfer) = self.transfer.as_mut().filter(|transfer| transfer.until == until) {
            transfer.awaited = transfer.awaited.saturating_sub(1);
            transfer.given = transfer.given.saturating_add(count);
            if count > 0 {
                transfer.give_up_at = transfer.give_up_at.min(self.now + SENDING + RECEIVING);
            }
        }
    }

    pub(super) fn advance_transfer(&mut self) {
        let Some(transfer) = &mut self.transfer else { return };
        let receiver = self.workers.get(&transfer.receiver.worker);
        if !receiver.is_some_and(|worker| worker.is_serving())
            || (transfer.awaited, transfer.given) == (0, 0)
        {
            self.end_transfer();
        } else if transfer.give_up_at <= self.now {
            if transfer.awaited == 0 {
                self.spreading.rest(transfer.receiver, self.now);
            }
            self.end_transfer();
        } else if transfer.awaited == 0 && transfer.check_at <= self.now {
            transfer.check_at = self.now + CHECK_INTERVAL;
            self.actions.push(Action::CheckQueue);
        }
    }

    /// The queue is empty, and no loop is about to add to it.
    pub(super) fn end_transfer_if_sent(&mut self) {
        if self.transfer.as_ref().is_some_and(|transfer| transfer.awaited == 0) {
            self.end_transfer();
        }
    }

    pub(super) fn end_transfer(&mut self) {
        if let Some(Transfer { senders, given, .. }) = self.transfer.take() {
            self.actions.push(Action::DirectQueue(None));
            self.spreading.on_transfer_ended(&senders, given, self.now);
            self.on_probes_sent(given);
        }
    }

    /// Every event loop of these workers.
    pub(super) fn loops_of(&self, workers: &[WorkerId]) -> Vec<LoopId> {
        let loops = |&worker: &WorkerId| {
            (0..self.workers[&worker].loops).map(move |number| LoopId { worker, number })
        };
        workers.iter().flat_map(loops).collect()
    }
}
