//! A queue of bytes that holds no memory while it is empty.

#[derive(Debug, Default)]
pub(in crate::engine) struct Buffer {
    /// Only ever appended to from outside.
    pub bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops bytes from the front. Moving the rest waits until that is cheap for what it frees.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start >= self.len() {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0 }
    }
}
