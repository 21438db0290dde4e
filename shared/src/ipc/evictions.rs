//! Of which topics the broadcast log has overwritten messages.
//!
//! A reader that the writer has overtaken cannot see what it has missed, and may have missed nothing
//! of its own. So the master notes, for each topic, where its last overwritten message ended. Topics
//! share the cells, two to each: a reader may be told of a loss that was another topic's, if both of
//! its cells are shared, but is never left unaware of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::singletons::stable_hash;
use crate::subscriptions::Position;

/// Where the last overwritten message of each cell's topics ended.
#[derive(Debug)]
#[repr(C)]
pub struct Evictions([AtomicU64; 1 << 16]);

/// The cells of one topic.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct TopicKey([u16; 2]);

impl TopicKey {
    pub fn of(topic: &[u8]) -> Self {
        // FNV leaves its middle bits alike for names that differ only at their end.
        let hash = stable_hash(topic).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self([(hash >> 48) as u16, (hash >> 32) as u16])
    }
}

impl Evictions {
    pub(crate) fn record(&self, topic: TopicKey, end: u64) {
        for cell in topic.0 {
            self.0[usize::from(cell)].store(end, Relaxed);
        }
    }

    /// Every topic may have lost a message before `end`.
    pub(crate) fn record_all(&self, end: u64) {
        self.0.iter().for_each(|cell| cell.store(end, Relaxed));
    }

    /// Whether a message of `topic` at or after `position` may have been overwritten.
    pub fn has_lost(&self, topic: &[u8], position: Position) -> bool {
        let is_later = |cell: u16| self.0[usize::from(cell)].load(Relaxed) > position.offset;
        TopicKey::of(topic).0.into_iter().all(is_later)
    }
}

#[cfg(test)]
mod tests {
    use crate::broadcast::{Writer, encode};
    use crate::{Moment, sys};

    #[test]
    fn only_a_topic_whose_message_was_overwritten_after_the_position_has_lost_one() {
        let region = sys::private();
        let (start, evictions) = (region.log.end(), &region.evictions);
        let mut writer = Writer::new(region, Default::default());
        writer.append(&encode("quiet", b"", Moment::default()));
        let after_quiet = region.log.end();
        for number in 0..2000 {
            writer.append(&encode(&format!("room {number}"), &[0; 16 << 10], Moment::default()));
        }
        assert!(evictions.has_lost(b"quiet", start) && evictions.has_lost(b"room 0", after_quiet));
        assert!(!evictions.has_lost(b"quiet", after_quiet));
        let kept = (1000..2000).map(|number| format!("room {number}"));
        assert!(kept.filter(|room| evictions.has_lost(room.as_bytes(), start)).count() <= 2);
    }
}
