//! The files that the processes map: what the scoreboard's numbers mean, and the cluster memory word for word.
//!
//! The offsets of the fields are pinned beside their types.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use crate::broadcast::{self, Position, Reading, Writer};
use crate::cluster_memory::ClusterMemory;
use crate::evictions::Evictions;
use crate::message::Restart;
use crate::scoreboard::{HandOff, LATENCY_BOUNDS, QUEUE_SOURCE, Scoreboard, Stage};
use crate::{Moment, sys};

const LOG_OFFSET: u64 = 16 * 1024;

fn cluster_memory() -> (File, &'static ClusterMemory) {
    let file = sys::shared_file::<ClusterMemory>("test").unwrap();
    let cluster_memory = sys::map_shared(&file).unwrap();
    (file, cluster_memory)
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn read(file: &File, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

#[test]
fn the_scoreboards_numbers_keep_their_meaning() {
    use HandOff::*;
    use Restart::*;
    use Stage::*;
    assert_eq!(
        [Starting, Serving, Retiring, Draining, Cleanup].map(|stage| stage as u8),
        [1, 2, 3, 4, 5]
    );
    assert_eq!(
        [Moved, Delayed, Stayed, Unmovable, Unrestorable, Lost].map(|outcome| outcome as u8),
        [0, 1, 2, 3, 4, 5]
    );
    assert_eq!(
        [Crash, Watchdog, Panic, MaxRequests, MaxMemory, MaxAge, Signal, Other]
            .map(|reason| reason as u8),
        [0, 1, 2, 3, 4, 5, 6, 7]
    );
    assert_eq!(
        LATENCY_BOUNDS.map(|micros| micros / 100),
        [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000]
    );
    assert_eq!((QUEUE_SOURCE, offset_of!(Scoreboard, rows)), (63, 512));
}

#[test]
fn a_published_message_and_its_entry_in_the_log() {
    // The time, the two lengths, the topic and the payload.
    let datagram = [&words(&[99, 4 << 32 | 5])[..], b"newshello"].concat();
    assert_eq!(broadcast::encode("news", b"hello", Moment(99)), datagram);

    // Head and tail; an entry, padded; and the next one's sequence number.
    let sample = [&words(&[5, 0, 0])[..], &datagram, &[0; 7], &words(&[1])].concat();
    let (file, written) = cluster_memory();
    let evictions = sys::map_shared(&sys::shared_file::<Evictions>("test").unwrap()).unwrap();
    Writer::new(&written.log, evictions, sys::private(), Default::default()).append(&datagram);
    assert_eq!(read(&file, LOG_OFFSET, sample.len()), sample);

    let ((file, earlier), mut position) = (cluster_memory(), Position::default());
    file.write_all_at(&sample, LOG_OFFSET).unwrap();
    assert_eq!(
        earlier.log.read(&mut position, &mut Vec::new(), |_, time| time == Moment(99)),
        Reading::Message("news", b"hello")
    );
    assert_eq!(position, earlier.log.end());
}

#[test]
fn a_singletons_slot() {
    // The hash of the name "a", and when it was last due.
    let sample = words(&[0xaf63_dc4c_8601_ec8d, 99]);
    let (file, cluster_memory) = cluster_memory();
    file.write_all_at(&words(&[1, 0]), 0).unwrap();
    let (number, slot) = cluster_memory.singleton("a").unwrap();
    slot.set_last_due(Moment(99));
    assert_eq!((number, read(&file, 16, 16)), (1, sample));
}
