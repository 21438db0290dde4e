//! Of which topics the broadcast log has overwritten messages.
//!
//! A reader that the writer has overtaken cannot see what it has missed, and may have missed nothing
//! of its own. So the master notes, for each topic, where its last overwritten message ended. Topics
//! share the cells, two to each: a reader may be told of a loss that was another topic's, if both of
//! its cells are shared, but is never left unaware of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::broadcast::Position;
use crate::cluster_memory::stable_hash;

/// The whole file. Cells that were never written take no memory.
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
    use super::*;
    use crate::broadcast::{Writer, encode};
    use crate::cluster_memory::ClusterMemory;
    use crate::{Moment, sys};

    #[test]
    fn only_a_topic_whose_message_was_overwritten_after_the_position_has_lost_one() {
        let cluster_memory: &ClusterMemory =
            sys::map_shared(&sys::shared_file::<ClusterMemory>("a").unwrap()).unwrap();
        let evictions = sys::map_shared(&sys::shared_file::<Evictions>("b").unwrap()).unwrap();
        let (start, mut writer) = (
            cluster_memory.log.end(),
            Writer::new(&cluster_memory.log, evictions, sys::private(), Default::default()),
        );
        writer.append(&encode("quiet", b"", Moment::default()));
        let after_quiet = cluster_memory.log.end();
        for number in 0..2000 {
            writer.append(&encode(&format!("room {number}"), &[0; 16 << 10], Moment::default()));
        }
        assert!(evictions.has_lost(b"quiet", start) && evictions.has_lost(b"room 0", after_quiet));
        assert!(!evictions.has_lost(b"quiet", after_quiet));
        let kept = (1000..2000).map(|number| format!("room {number}"));
        assert!(kept.filter(|room| evictions.has_lost(room.as_bytes(), start)).count() <= 2);
    }

    #[test]
    fn the_layout_is_that_of_format_1() {
        assert_eq!((size_of::<Evictions>(), TopicKey::of(b"a").0), (512 << 10, [24773, 61763]));
    }
}
