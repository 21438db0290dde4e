//! Descriptors that are kept back for reading the hand-off queue.
//!
//! The kernel closes the connections for which a receiver has no descriptor. With this reserve even
//! a full worker can read a whole batch, to pass on or to close properly what it cannot keep.

use std::io;

use socket2::Socket;
use tine_shared::queue::BATCH;
use tine_shared::sys;

/// A whole batch, and its memfd.
const NEEDED: usize = BATCH + 1;

#[derive(Debug, Default)]
pub(super) struct Reserve {
    copies: Vec<Socket>,
    size: usize,
}

impl Reserve {
    /// A worker with hardly any `free` descriptors does without.
    pub fn new(any: &Socket, free: u64) -> Self {
        let size = if free >= 2 * NEEDED as u64 { NEEDED } else { 0 };
        let mut reserve = Self { copies: Vec::new(), size };
        reserve.refill(any);
        reserve
    }

    pub fn len(&self) -> usize {
        self.copies.len()
    }

    pub fn refill(&mut self, any: &Socket) {
        self.copies.extend(copies(any, self.size - self.copies.len()));
    }

    /// How many connections of a batch could be kept. It fails if the batch could not even be read.
    pub fn room(&mut self, any: &Socket) -> io::Result<usize> {
        let limit = sys::descriptor_limit().try_into().unwrap_or(0);
        // Numbers are given out from the bottom. Once the top is reached, only trying finds the gaps.
        if sys::are_last_unused::<NEEDED>(limit) {
            return Ok(usize::MAX);
        }
        self.refill(any);
        match copies(any, NEEDED).len() {
            NEEDED => Ok(usize::MAX),
            free if free + self.copies.len() >= NEEDED => Ok(free),
            _ => Err(nix::errno::Errno::EMFILE.into()),
        }
    }

    /// Whether so many more could be opened, and leave enough to fill the reserve again.
    pub fn has_room_beside(&self, any: &Socket, count: usize) -> bool {
        let needed = count + self.size - self.copies.len();
        count == 0 || copies(any, needed).len() == needed
    }

    /// Frees the descriptors, until [`refill`](Self::refill).
    pub fn release(&mut self) {
        self.copies.clear();
    }
}

/// Up to `count` copies, as far as there are descriptors.
fn copies(any: &Socket, count: usize) -> Vec<Socket> {
    (0..count).map_while(|_| any.try_clone().ok()).collect()
}
