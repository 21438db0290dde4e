//! The broadcast log: a ring of sequenced messages that the master writes and the workers read.
//!
//! A publisher sends its message to the master in one datagram, so one that is killed or stopped
//! can neither tear a message nor hold a lock. A reader takes no lock either: it copies an entry,
//! and then checks that the writer has not come round to it meanwhile.
//!
//! An entry is its sequence number, the time of publishing, the lengths of its topic and payload,
//! and then those two, padded to whole words.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::evictions::TopicKey;
use crate::restart::{CopiedLog, Message};
use crate::subscriptions::{MessageId, Position};
use crate::{Moment, Region};

/// The most bytes in a message's topic and payload together.
pub const MESSAGE_LIMIT: usize = 1 << 20;
/// The longest datagram from [`encode`].
pub const DATAGRAM_LIMIT: u64 = MESSAGE_LIMIT as u64 + 16;
const WORDS: u64 = 2 << 20;

/// The ring. Offsets count words since the master started, and never wrap.
#[derive(Debug)]
#[repr(C)]
pub struct Log {
    /// Where the next entry will be. Its sequence number is there already.
    head: AtomicU64,
    /// The oldest entry that is whole.
    tail: AtomicU64,
    words: [AtomicU64; WORDS as usize],
}

/// The outcome of [`Log::read`].
#[derive(Debug, PartialEq)]
pub enum Reading<'a> {
    /// A topic and its payload.
    Message(&'a str, &'a [u8]),
    /// A message that was not wanted.
    Skipped,
    /// This many messages were overwritten before they were read.
    Missed(u64),
    /// There is nothing more for now.
    End,
}

/// A message as its publisher sends it: an entry without the sequence number.
pub fn encode(topic: &str, payload: &[u8], now: Moment) -> Vec<u8> {
    let lengths = (topic.len() as u64) << 32 | payload.len() as u64;
    [&now.0.to_ne_bytes(), &lengths.to_ne_bytes(), topic.as_bytes(), payload].concat()
}

/// The reverse of [`encode`]: the topic, the payload and the time.
pub fn decode(datagram: &[u8]) -> Option<(&[u8], &[u8], Moment)> {
    let ([time, lengths, ..], _) = datagram.as_chunks() else { return None };
    let (topic, payload) = split_lengths(u64::from_ne_bytes(*lengths));
    let is_whole = 16 + topic + payload == datagram.len() && topic + payload <= MESSAGE_LIMIT;
    is_whole.then(|| {
        (&datagram[16..16 + topic], &datagram[16 + topic..], Moment(u64::from_ne_bytes(*time)))
    })
}

fn split_lengths(word: u64) -> (usize, usize) {
    ((word >> 32) as usize, word as u32 as usize)
}

impl Log {
    fn word(&self, offset: u64) -> &AtomicU64 {
        &self.words[(offset % WORDS) as usize]
    }

    /// Whether what was just read at `offset` and after it was intact.
    fn is_intact(&self, offset: u64) -> bool {
        fence(Acquire);
        self.tail.load(Relaxed) <= offset
    }

    fn position_of(&self, end: &AtomicU64) -> Position {
        loop {
            let offset = end.load(Acquire);
            let sequence = self.word(offset).load(Relaxed);
            if self.is_intact(offset) || end.load(Acquire) == offset {
                return Position { offset, sequence };
            }
        }
    }

    /// Where the oldest message is.
    pub fn start(&self) -> Position {
        self.position_of(&self.tail)
    }

    /// Where the next message will be.
    pub fn end(&self) -> Position {
        self.position_of(&self.head)
    }

    /// Reads one entry, and moves `position` past it. Its payload is copied only if `is_wanted`
    /// says so of its topic and time.
    pub fn read<'a>(
        &self,
        position: &mut Position,
        buffer: &'a mut Vec<u8>,
        is_wanted: impl FnOnce(&[u8], Moment) -> bool,
    ) -> Reading<'a> {
        let Position { offset, sequence } = *position;
        if offset >= self.head.load(Acquire) {
            return Reading::End;
        }
        let time = Moment(self.word(offset + 1).load(Relaxed));
        let (topic, payload) = split_lengths(self.word(offset + 2).load(Relaxed));
        // Lengths that are being overwritten can be anything.
        let (topic, length) = (topic.min(MESSAGE_LIMIT), (topic + payload).min(MESSAGE_LIMIT));
        let copy = |buffer: &mut Vec<u8>, bytes: usize| {
            let words = buffer.len() as u64 / 8..bytes.div_ceil(8) as u64;
            words.for_each(|word| {
                buffer.extend_from_slice(&self.word(offset + 3 + word).load(Relaxed).to_ne_bytes())
            });
        };
        buffer.clear();
        copy(buffer, topic);
        let is_wanted = is_wanted(&buffer[..topic], time);
        if is_wanted {
            copy(buffer, length);
        }

        if !self.is_intact(offset) {
            *position = self.position_of(&self.tail);
            return Reading::Missed(position.sequence.wrapping_sub(sequence));
        }
        *position = Position {
            offset: offset + 3 + length.div_ceil(8) as u64,
            sequence: sequence.wrapping_add(1),
        };
        match str::from_utf8(&buffer[..topic]) {
            Ok(name) if is_wanted => Reading::Message(name, &buffer[topic..length]),
            Ok(_) | Err(_) => Reading::Skipped,
        }
    }
}

/// The master's end. It keeps its own index, and so reads nothing that a worker could have changed.
#[derive(Debug)]
pub struct Writer {
    region: &'static Region,
    index: LogIndex,
}

/// What a [`Writer`] knows of its log. The default is for an empty one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogIndex {
    head: Position,
    tail: u64,
    /// The size in words and the topic of each entry in the ring, oldest first.
    entries: VecDeque<(u32, TopicKey)>,
}

impl Writer {
    /// Goes on where `index` ends.
    pub fn new(region: &'static Region, index: LogIndex) -> Self {
        Self { region, index }
    }

    /// For the master that takes over.
    pub fn index(&self) -> &LogIndex {
        &self.index
    }

    /// The log as a restart carries it. No worker may be running.
    pub fn copy_out(&self) -> CopiedLog {
        let (end, count) = (self.index.head, self.index.entries.len());
        let start = Position { offset: self.index.tail, sequence: end.sequence - count as u64 };
        let (mut position, mut buffer) = (start, Vec::new());
        let read = |_| {
            let mut time = Moment::default();
            let note_time = |_: &[u8], published| {
                time = published;
                true
            };
            match self.region.log.read(&mut position, &mut buffer, note_time) {
                Reading::Message(topic, payload) => {
                    Some(Message { topic: topic.to_owned(), payload: payload.to_vec(), time })
                }
                Reading::Skipped | Reading::Missed(_) | Reading::End => None,
            }
        };
        match (0..count).map(read).collect() {
            Some(messages) => {
                CopiedLog { start, end, first_id: self.region.numbering.id_at(start), messages }
            }
            // A worker has scribbled on it.
            None => CopiedLog { start: end, end, ..CopiedLog::default() },
        }
    }

    /// Goes on in a new region, so that a subscriber's place means what it did.
    pub fn resume(region: &'static Region, copy: &CopiedLog) -> Self {
        let CopiedLog { start, first_id, ref messages, .. } = *copy;
        let index = LogIndex { head: start, tail: start.offset, entries: VecDeque::new() };
        let mut writer = Self::new(region, index);
        if start.offset > 0 {
            region.evictions.record_all(start.offset);
        }
        region.log.word(start.offset).store(start.sequence, Relaxed);
        region.log.tail.store(start.offset, Release);
        region.log.head.store(start.offset, Release);
        if let Some(first) = first_id {
            writer.begin_run(first, 0);
        }
        for Message { topic, payload, time } in messages {
            writer.append(&encode(topic, payload, *time));
        }
        writer
    }

    /// Has the ids begin now, in a log that gets its messages from nowhere else.
    pub fn number_by_itself(&mut self) {
        let epoch = UNIX_EPOCH.elapsed().map_or(0, |age| age.as_micros() as u64).max(1);
        self.begin_run(MessageId { epoch, number: 1 }, 0);
        self.set_complete_until(Moment(u64::MAX));
    }

    /// The next message has the id `first`. If some are `missing` before it, the log is emptied, so that
    /// every reader finds that it has missed them.
    pub fn begin_run(&mut self, first: MessageId, missing: u64) {
        if missing > 0 {
            let Position { offset, sequence } = self.index.head;
            let head =
                Position { offset: offset + 1, sequence: sequence + missing.min(u32::MAX.into()) };
            self.index = LogIndex { head, tail: head.offset, entries: VecDeque::new() };
            self.region.evictions.record_all(head.offset);
            // The word may be the oldest entry's.
            self.region.log.tail.store(offset, Release);
            fence(Release);
            self.region.log.word(head.offset).store(head.sequence, Relaxed);
            self.region.log.tail.store(head.offset, Release);
            self.region.log.head.store(head.offset, Release);
        }
        self.region.numbering.begin_run(self.index.head.sequence, first);
    }

    /// Says that the log has every message that had an id before `moment`.
    pub fn set_complete_until(&self, moment: Moment) {
        self.region.numbering.set_complete_until(moment);
    }

    /// Appends a datagram from [`encode`]. Anything else is ignored.
    pub fn append(&mut self, datagram: &[u8]) {
        let Some((topic, ..)) = decode(datagram) else { return };
        let size = 1 + datagram.len().div_ceil(8) as u64;
        let next = Position {
            offset: self.index.head.offset + size,
            sequence: self.index.head.sequence + 1,
        };
        while next.offset - self.index.tail >= WORDS
            && let Some((size, topic)) = self.index.entries.pop_front()
        {
            self.index.tail += u64::from(size);
            self.region.evictions.record(topic, self.index.tail);
        }
        self.region.log.tail.store(self.index.tail, Release);
        fence(Release);
        for (offset, bytes) in (self.index.head.offset + 1..).zip(datagram.chunks(8)) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            self.region.log.word(offset).store(u64::from_ne_bytes(word), Relaxed);
        }
        self.region.log.word(next.offset).store(next.sequence, Relaxed);
        self.region.numbering.note(next);
        self.region.log.head.store(next.offset, Release);
        self.index.entries.push_back((size as u32, TopicKey::of(topic)));
        self.index.head = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_races_the_writer_gets_each_message_whole_or_counts_it_as_missed() {
        const COUNT: u64 = 3000;
        let region = crate::sys::private();
        let log = &region.log;
        let payload = |number: u64| vec![number as u8; (number * 37 % 30_000) as usize];
        let (mut position, mut buffer) = (log.end(), Vec::new());
        let mut writer = Writer::new(region, Default::default());
        let mut write = move |number: u64| {
            writer.append(&encode(&number.to_string(), &payload(number), Moment::default()))
        };
        // The reader starts a lap behind, where the writer is at work.
        (0..COUNT / 2).for_each(&mut write);
        std::thread::spawn(move || (COUNT / 2..COUNT).for_each(write));
        let (mut next, mut missed) = (0, 0);
        while next < COUNT {
            match log.read(&mut position, &mut buffer, |_, _| true) {
                Reading::Message(topic, bytes) => {
                    assert!(
                        topic == next.to_string() && bytes == payload(next),
                        "message {next} is torn"
                    );
                    next += 1;
                }
                Reading::Missed(count) => {
                    next += count;
                    missed += count;
                }
                Reading::End => std::thread::yield_now(),
                Reading::Skipped => panic!("message {next} was skipped"),
            }
        }
        assert!(next == COUNT && (1..COUNT).contains(&missed));
    }
}
