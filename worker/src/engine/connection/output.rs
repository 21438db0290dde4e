//! A connection's unsent output, in which large bodies are not copied, and subscribers keep one copy between them.
//!
//! Each session frames a broadcast for itself, and may change it. So the copies are found by their
//! bytes, and only where a client is slow enough to leave some unsent. That also finds them in the
//! records of a hand-off.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::{Arc, Weak};

use bytes::{Buf, Bytes};

use super::buffer::Buffer;

/// Less is not worth sharing.
const LEAST_SHARED: usize = 16 << 10;
/// What a connection may have of its own before a shared message: the earlier ones that it was
/// given before back-pressure set in.
const MOST_PRIVATE: usize = 68 << 10;
/// The most outputs that are compared with a new one.
const REMEMBERED: usize = 64;
const BLOCK: usize = 1024;

/// Bytes that other connections may have yet to send as well.
struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug, Default)]
struct Pieces {
    /// None is empty.
    queue: VecDeque<Bytes>,
    length: usize,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Output {
    /// These come first. Most connections never have any.
    pieces: Option<Box<Pieces>>,
    pub own: Buffer,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.own.len() + self.pieces.as_ref().map_or(0, |pieces| pieces.length)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.pieces.is_none()
    }

    /// The first bytes, as far as they are in one place.
    #[inline]
    pub fn front(&self) -> &[u8] {
        match self.pieces.as_ref().and_then(|pieces| pieces.queue.front()) {
            Some(piece) => piece,
            None => self.own.as_slice(),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let pieces = self.pieces.iter().flat_map(|pieces| &pieces.queue);
        pieces.map(|piece| &piece[..]).chain([self.own.as_slice()])
    }

    /// The first bytes, for one system call.
    pub fn first_parts(&self) -> [IoSlice<'_>; 16] {
        let mut parts = self.parts();
        std::array::from_fn(|_| IoSlice::new(parts.next().unwrap_or_default()))
    }

    /// Drops bytes that have been written.
    #[inline]
    pub fn consume(&mut self, mut count: usize) {
        if let Some(pieces) = &mut self.pieces {
            while let Some(piece) = pieces.queue.front_mut().filter(|_| count > 0) {
                let taken = count.min(piece.len());
                piece.advance(taken);
                pieces.length -= taken;
                count -= taken;
                pieces.queue.pop_front_if(|piece| piece.is_empty());
            }
            self.pieces.take_if(|pieces| pieces.queue.is_empty());
        }
        self.own.consume(count);
    }

    /// Appends bytes without copying them.
    pub fn push(&mut self, bytes: Bytes) {
        let earlier = Bytes::copy_from_slice(self.own.as_slice());
        self.own.consume(earlier.len());
        let pieces = self.pieces.get_or_insert_default();
        pieces.length += earlier.len() + bytes.len();
        pieces.queue.extend([earlier, bytes].into_iter().filter(|piece| !piece.is_empty()));
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.parts().collect::<Vec<_>>().concat()
    }

    /// Gives up the bytes of its own that another connection has too, or offers them to the next.
    pub fn share(&mut self, shared: &mut SharedOutputs) {
        if self.own.len() < LEAST_SHARED {
            // The rest of a large message would keep all of its memory.
            if self.own.bytes.capacity() > 4 * LEAST_SHARED {
                self.own = self.own.as_slice().to_vec().into();
            }
            return;
        }
        let own = std::mem::take(&mut self.own);
        let found = shared.find(own.as_slice());
        let common = found.as_ref().map_or(0, Bytes::len);
        let private = Arc::new(own.as_slice()[..own.len() - common].to_vec());
        if found.is_none() {
            shared.remember(&private);
        }
        let pieces = self.pieces.get_or_insert_default();
        pieces.length += own.len();
        let private = (!private.is_empty()).then(|| Bytes::from_owner(Shared(private)));
        pieces.queue.extend(private.into_iter().chain(found));
    }
}

impl From<Vec<u8>> for Output {
    fn from(bytes: Vec<u8>) -> Self {
        Self { pieces: None, own: bytes.into() }
    }
}

/// The outputs that some connection of a worker still holds.
#[derive(Debug, Default)]
pub(in crate::engine) struct SharedOutputs(Vec<Weak<Vec<u8>>>);

impl SharedOutputs {
    /// A piece that is the same as all but the beginning of `bytes`.
    fn find(&self, bytes: &[u8]) -> Option<Bytes> {
        self.0.iter().rev().filter_map(Weak::upgrade).find_map(|other| {
            let blocks = bytes.rchunks_exact(BLOCK).zip(other.rchunks_exact(BLOCK));
            let common = BLOCK * blocks.take_while(|(ours, theirs)| ours == theirs).count();
            let is_enough = common >= LEAST_SHARED && bytes.len() - common <= MOST_PRIVATE;
            let start = other.len() - common;
            is_enough.then(|| Bytes::from_owner(Shared(other)).slice(start..))
        })
    }

    fn remember(&mut self, bytes: &Arc<Vec<u8>>) {
        self.0.retain(|other| other.strong_count() > 0);
        let length = |place: &usize| self.0[*place].upgrade().map(|other| other.len());
        if let Some(shortest) =
            (0..self.0.len()).min_by_key(length).filter(|_| self.0.len() == REMEMBERED)
        {
            self.0.remove(shortest);
        }
        self.0.push(Arc::downgrade(bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_that_end_alike_keep_one_copy_and_each_its_own_bytes() {
        let message: Vec<u8> = (0..1_000_000_u32).map(|number| (number % 251) as u8).collect();
        let mut changed = message.clone();
        changed[500_000] ^= 1;
        let wanted = [
            message.clone(),
            [b"earlier", &message[..]].concat(),
            message[300_001..].to_vec(),
            changed,
        ];

        let mut shared = SharedOutputs::default();
        let mut outputs = wanted.clone().map(Output::from);
        outputs.iter_mut().for_each(|output| output.share(&mut shared));
        assert_eq!(shared.0.iter().map(Weak::strong_count).collect::<Vec<_>>(), [3, 1]);

        for (mut output, wanted) in outputs.into_iter().zip(wanted) {
            output.own.bytes.extend(b"later");
            let (wanted, mut sent) = ([&wanted[..], b"later"].concat(), Vec::<u8>::new());
            assert!(output.len() == wanted.len() && output.to_vec() == wanted);
            while !output.is_empty() {
                let count = output.front().len().min(70_000);
                sent.extend(&output.front()[..count]);
                output.consume(count);
            }
            assert!(sent == wanted);
        }
        assert!(shared.0.iter().all(|bytes| bytes.strong_count() == 0));
    }
}
