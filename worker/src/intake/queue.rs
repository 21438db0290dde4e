//! A worker's two ends of the hand-off queue.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use socket2::Socket;
use tine_shared::record::{self, BATCH, Record};
use tine_shared::scoreboard::HandOff;
use tine_shared::{note, packet, sys};

use super::Intake;

/// Why connections were not handed off. They are still the sender's, and unharmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandOffError {
    /// Try again after [`Intake::RETRY`].
    #[error("the hand-off queue has no room")]
    Full,
    /// The server is stopping, so the connections are to be drained where they are.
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
        record::send(&self.supply.queue_sender, records, sockets).map_err(|error| {
            match error.kind() {
                ErrorKind::BrokenPipe => HandOffError::Closed,
                // Too many descriptors in flight, and none left for a large state, pass as well.
                _ => HandOffError::Full,
            }
        })
    }

    pub(super) fn receive_batch(&mut self) -> io::Result<()> {
        let queue = &self.supply.queue_receiver;
        if queue.peek(&mut [MaybeUninit::uninit()])? == 0 {
            self.has_queue_ended = true;
            return Ok(());
        }
        ensure_room(queue)?;
        let Some(packet) = packet::receive(queue, u64::MAX)? else { return Ok(()) };

        let records = record::decode::<Vec<Record>>(&packet.payload).unwrap_or_else(|error| {
            note!(Error, "cannot read the records of a hand-off: {error}");
            Vec::new()
        });
        let lost = records.len().abs_diff(packet.descriptors.len());
        if lost > 0 {
            note!(Error, "{lost} connections were lost in hand-off");
            (0..lost).for_each(|_| self.meter().count_hand_off(HandOff::Lost));
        }
        for (record, socket) in records.into_iter().zip(packet.descriptors) {
            self.admit(
                socket.into(),
                record.peer,
                record.is_plain,
                (!record.protocol.is_empty()).then(|| Box::new(record)),
            );
        }
        Ok(())
    }
}

/// The kernel closes the connections for which a receiver has no descriptor, so first prove that
/// there is room for a whole batch and its memfd.
fn ensure_room(queue: &Socket) -> io::Result<()> {
    const NEEDED: usize = BATCH + 1;
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0.try_into().unwrap_or(0);
    // Numbers are given out from the bottom. Once the top is reached, only trying finds the gaps.
    if !sys::are_last_unused::<NEEDED>(limit) {
        drop((0..NEEDED).map(|_| queue.try_clone()).collect::<io::Result<Vec<_>>>()?);
    }
    Ok(())
}
