//! Leaving connections on queues that nobody reads yet.
//!
//! A socket pair holds some hundreds. So each event loop makes as many as it needs, and gives the master the
//! receiving end of each before it fills that.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use socket2::Socket;
use tine_shared::queue::{self, Moving};
use tine_shared::{Moment, note, packet};

use super::{HandOffError, Intake};
use crate::lock;

/// The kernel lowers this to `net.core.wmem_max`.
const BUFFER: usize = 4 << 20;
/// So many descriptors, or a quarter, are left for the master's own messages.
const LEFT_IN_FLIGHT: u64 = 512;

impl Intake {
    pub(super) fn park(
        &self,
        mut batch: Vec<Moving>,
        sockets: &[BorrowedFd<'_>],
    ) -> Result<(), HandOffError> {
        let now = Moment::now();
        batch.iter_mut().for_each(|moving| moving.parked_at = Some(now));
        let weight = batch.iter().map(|moving| 1 + moving.attachments as i64).sum();
        let parked = &self.worker.scoreboard().header.parked;
        let total = parked.adjust(weight).saturating_add_signed(weight);
        let outcome = require_room(total).and_then(|()| self.send_to_own_queue(&batch, sockets));
        outcome.map_err(|error| {
            parked.adjust(-weight);
            if error.raw_os_error() != Some(Errno::ETOOMANYREFS as i32) {
                return HandOffError::Full;
            }
            note!(
                Warn,
                "closing the connections beyond {}, since no more can be parked (raise the descriptor limit)",
                parked.get()
            );
            HandOffError::Closed
        })
    }

    fn send_to_own_queue(&self, batch: &[Moving], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
        let (batch, mut own): (Vec<_>, _) = (batch.iter().collect(), lock(&self.parking_queue));
        match own.as_ref().map(|queue| queue::put_back(queue, &batch, sockets)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(outcome) => return outcome,
            // It may have no other descriptor.
            None => lock(&self.common.reserve).release(),
        }
        *own = None;
        queue::put_back(own.insert(self.open_parking_queue()?), &batch, sockets)
    }

    fn open_parking_queue(&self) -> io::Result<Socket> {
        let (sender, receiver) = packet::pair()?;
        sender.set_send_buffer_size(BUFFER)?;
        packet::send(&self.supply.parking, &[], &[receiver.as_fd()])?;
        Ok(sender)
    }
}

/// A user may have no more descriptors in flight than a process may have open; see unix(7).
fn require_room(total: u64) -> io::Result<()> {
    let limit = tine_shared::sys::descriptor_limit();
    match total <= limit - LEFT_IN_FLIGHT.min(limit / 4) {
        true => Ok(()),
        false => Err(Errno::ETOOMANYREFS.into()),
    }
}
