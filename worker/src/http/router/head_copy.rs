//! A request's own copy of its head, in a buffer that the thread's last request has left behind.

use std::cell::Cell;
use std::ops::Deref;

/// A larger buffer is not kept.
const SPARE_LIMIT: usize = 4 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct HeadCopy(Vec<u8>);

impl HeadCopy {
    #[inline]
    pub fn new(head: &[u8]) -> Self {
        let mut buffer = SPARE.take();
        buffer.clear();
        buffer.extend_from_slice(head);
        Self(buffer)
    }

    /// For a request that is kept for long.
    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}

impl Deref for HeadCopy {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for HeadCopy {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() <= SPARE_LIMIT {
            // This fails in a thread that is ending.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}
