//! A text that the master writes and the workers read: the metrics that only the master knows.
//!
//! It has two pages, and the master writes the one that is not being read. So a reader never waits,
//! not even for a master that is frozen in the middle.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

const WORDS: usize = 8192;

/// A page of Prometheus text.
#[derive(Debug)]
#[repr(C)]
pub struct MasterMetrics {
    /// How many texts have been written. Its lowest bit names the page of the last.
    edition: AtomicU64,
    /// A text ends with its page, or at a zero.
    pages: [[AtomicU64; WORDS]; 2],
}

impl MasterMetrics {
    /// Replaces the text with as many whole lines of `text` as fit in 64 KiB.
    pub fn write(&self, text: &str) {
        let fitting = &text[..text.floor_char_boundary(8 * WORDS)];
        let lines = &fitting[..fitting.rfind('\n').map_or(0, |last| last + 1)];
        let edition = self.edition.load(Relaxed).wrapping_add(1);
        fence(Release);
        let pieces = lines.as_bytes().chunks(8).chain([&[][..]]);
        for (word, piece) in self.pages[edition as usize % 2].iter().zip(pieces) {
            let mut bytes = [0; 8];
            bytes[..piece.len()].copy_from_slice(piece);
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.edition.store(edition, Release);
    }

    /// The last text that was written.
    pub fn read(&self) -> String {
        loop {
            let edition = self.edition.load(Acquire);
            let words = self.pages[edition as usize % 2].iter().map(|word| word.load(Relaxed));
            let text: Vec<_> =
                words.flat_map(u64::to_ne_bytes).take_while(|&byte| byte != 0).collect();
            fence(Acquire);
            if self.edition.load(Relaxed) == edition {
                return String::from_utf8_lossy(&text).into_owned();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_text_is_cut_between_lines() {
        let metrics = &crate::sys::private().master_metrics;
        metrics.write(&"ab\n".repeat(30_000));
        assert_eq!(metrics.read(), "ab\n".repeat(21_845));
        for text in ["seven..\n", "é\n", ""] {
            metrics.write(text);
            assert_eq!(metrics.read(), text);
        }
    }
}
