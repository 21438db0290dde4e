//! Putting connections on the hand-off queue.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tine_shared::queue::{self, BATCH, Moving};
use tine_shared::record::Record;

use super::Intake;

/// Why connections were not handed off. They are still the sender's, and unharmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandOffError {
    /// Try again after [`Intake::RETRY`].
    #[error("the hand-off queue has no room")]
    Full,
    /// The server is stopping, or no more can be parked, so the connections are to be drained where they are.
    #[error("the hand-off queue is closed")]
    Closed,
}

impl Intake {
    /// The most connections in one [`hand_off`](Self::hand_off).
    pub const BATCH: usize = BATCH;
    /// How long to wait when the queue is full. It may poll as writable even then (`ETOOMANYREFS`).
    pub const RETRY: Duration = Duration::from_millis(2);

    /// Passes connections to the workers of the current generation: all of them, or none.
    ///
    /// After a success the engine removes the sockets from its epoll instance and closes them,
    /// without `shutdown`.
    pub fn hand_off(
        &self,
        records: &[Record],
        sockets: &[BorrowedFd<'_>],
    ) -> Result<(), HandOffError> {
        assert!(
            records.len() == sockets.len() && records.len() <= BATCH,
            "one record per socket, up to a batch"
        );
        let batch = records.iter().cloned().map(Moving::from).collect();
        self.send(batch, sockets, self.worker.is_parking())
    }

    /// Like [`hand_off`](Self::hand_off), for connections that may have TLS or attachments.
    /// They are parked only if they were saved `for_parking`.
    pub(crate) fn send(
        &self,
        batch: Vec<Moving>,
        sockets: &[BorrowedFd<'_>],
        for_parking: bool,
    ) -> Result<(), HandOffError> {
        if for_parking {
            return self.park(batch, sockets);
        }
        queue::send(&self.supply.queue_sender, &batch, sockets).map_err(classify)
    }

    pub(super) fn most_on_queue(&self) -> u64 {
        queue::length(&self.supply.queue_sender) * BATCH as u64
    }

    /// How many attachments this worker may add to its connections, so that their receivers have room for all.
    pub(crate) fn spare_descriptors(&self) -> u64 {
        let workers = self.worker.wanted_workers() as u64;
        let held = self
            .worker
            .scoreboard()
            .sum(|row| row.connections_and_arrivals().saturating_add(row.attachments.get()));
        let spare = self.capacity.descriptors.saturating_mul(workers).saturating_sub(held);
        spare
            .saturating_sub(self.most_on_queue())
            .div_ceil(workers * self.worker.loops().len() as u64)
    }
}

fn classify(error: io::Error) -> HandOffError {
    match error.kind() {
        ErrorKind::BrokenPipe => HandOffError::Closed,
        // Too many descriptors in flight, and none left for a large state, pass as well.
        _ => HandOffError::Full,
    }
}
