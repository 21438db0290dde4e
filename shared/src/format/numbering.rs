//! The ids of the broadcast log's messages, and finding a message by its id.
//!
//! An id is an epoch and a number, and the numbers of an epoch have no gaps. The log only ever holds one
//! unbroken run of them, since its writer empties it at a break. So a message's id follows from its sequence
//! number, and the log itself is as the first release knows it.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::broadcast::{Log, Position, Reading};

/// Every so many messages, the place of one is noted.
const STRIDE: u64 = 64;
/// For more messages than the log can hold.
const PLACES: usize = 1 << 14;

/// Names a published message, alike on every host of a fleet. Its text is for `Last-Event-ID`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageId {
    /// When the numbering began, in microseconds since 1970.
    #[doc(hidden)]
    pub epoch: u64,
    #[doc(hidden)]
    pub number: u64,
}

impl MessageId {
    /// Reads what `Display` writes. Anything else becomes an id that no message has.
    #[doc(hidden)]
    pub fn from_text(text: &str) -> Self {
        let parse = |(epoch, number): (&str, &str)| {
            Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
        };
        text.split_once('-').and_then(parse).unwrap_or_default()
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.epoch, self.number)
    }
}

/// The whole file.
#[derive(Debug)]
#[repr(C)]
pub struct Numbering {
    /// How many runs there have been. Its lowest bit says which of `runs` is the last.
    edition: AtomicU64,
    /// The sequence number, the epoch and the number of a run's first message.
    runs: [[AtomicU64; 3]; 2],
    /// The log has every message that had an id before this moment.
    complete_until: AtomicU64,
    offsets: [AtomicU64; PLACES],
}

/// Where to read on after a message.
#[derive(Debug, PartialEq)]
pub enum Sequel {
    /// Here, and nothing is missing.
    At(Position),
    /// Here, but at least so many messages are missing.
    After(u64, Position),
    /// Another host may have got further than this one.
    NotYet,
}

impl Numbering {
    pub(super) fn begin_run(&self, sequence: u64, first: MessageId) {
        let edition = self.edition.load(Relaxed).wrapping_add(1);
        fence(Release);
        for (word, value) in
            self.runs[edition as usize % 2].iter().zip([sequence, first.epoch, first.number])
        {
            word.store(value, Relaxed);
        }
        self.edition.store(edition, Release);
    }

    pub(super) fn note(&self, next: Position) {
        if next.sequence.is_multiple_of(STRIDE) {
            self.offset_of(next.sequence).store(next.offset, Relaxed);
        }
    }

    pub(super) fn set_complete_until(&self, moment: Moment) {
        self.complete_until.store(moment.0, Release);
    }

    fn offset_of(&self, sequence: u64) -> &AtomicU64 {
        &self.offsets[(sequence / STRIDE) as usize % PLACES]
    }

    /// The id of the message at `position`, unless that is of no run, or not of the last.
    pub fn id_at(&self, position: Position) -> Option<MessageId> {
        let edition = Some(self.edition.load(Acquire)).filter(|&edition| edition != 0)?;
        let [sequence, epoch, number] =
            self.runs[edition as usize % 2].each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        let later = position
            .sequence
            .checked_sub(sequence)
            .filter(|_| self.edition.load(Relaxed) == edition)?;
        Some(MessageId { epoch, number: number.wrapping_add(later) })
    }

    /// Finds what follows the message `id`, which a client has named at `asked_at`.
    pub fn find_sequel(&self, log: &Log, id: MessageId, asked_at: Moment) -> Sequel {
        let is_complete = asked_at <= Moment(self.complete_until.load(Acquire));
        let (start, end) = (log.start(), log.end());
        let unknown = if is_complete || id == MessageId::default() {
            Sequel::After(1, end)
        } else {
            Sequel::NotYet
        };
        let Some(first) = self.id_at(start).filter(|first| (1..=first.epoch).contains(&id.epoch))
        else {
            return unknown;
        };
        let next = id.number.saturating_add(1);
        if id.epoch < first.epoch || next < first.number {
            return Sequel::After(first.number.saturating_sub(next).max(1), start);
        }
        let wanted = start.sequence.saturating_add(next - first.number);
        if wanted > end.sequence {
            return unknown;
        }
        let noted = Position {
            offset: self.offset_of(wanted).load(Relaxed),
            sequence: wanted - wanted % STRIDE,
        };
        let mut position =
            if noted.sequence > start.sequence && noted <= end { noted } else { start };
        for _ in 0..STRIDE {
            if position.sequence == wanted {
                return Sequel::At(position);
            }
            if log.read(&mut position, &mut Vec::new(), |_, _| false) != Reading::Skipped {
                break;
            }
        }
        // The writer has come round meanwhile.
        Sequel::After(1, log.start())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broadcast::{Writer, encode};
    use crate::cluster_memory::ClusterMemory;
    use crate::sys::private;

    #[test]
    fn each_message_in_the_log_is_found_by_its_id_and_any_other_id_is_a_loss_or_has_to_wait() {
        assert_eq!(
            (std::mem::offset_of!(Numbering, offsets), size_of::<Numbering>()),
            (64, 64 + (128 << 10))
        );
        let (log, numbering, evictions) =
            (&private::<ClusterMemory>().log, private::<Numbering>(), private());
        let mut writer = Writer::new(log, evictions, numbering, Default::default());
        let find =
            |epoch, number| numbering.find_sequel(log, MessageId { epoch, number }, Moment(5));
        assert_eq!(find(7, 100), Sequel::NotYet);
        writer.begin_run(MessageId { epoch: 7, number: 101 }, 0);
        (101..=500_u64).for_each(|number| {
            writer.append(&encode(&number.to_string(), &[0; 50_000], Moment(0)))
        });

        let first = numbering.id_at(log.start()).unwrap().number;
        assert!(first > 101);
        for number in first..=500 {
            let Sequel::At(mut position) = find(7, number - 1) else { panic!("{number}") };
            assert_eq!(numbering.id_at(position), Some(MessageId { epoch: 7, number }));
            assert!(
                matches!(log.read(&mut position, &mut Vec::new(), |_, _| true), Reading::Message(topic, _) if topic == number.to_string())
            );
        }
        assert_eq!(
            [find(7, 500), find(7, first - 4), find(6, 500)],
            [Sequel::At(log.end()), Sequel::After(3, log.start()), Sequel::After(1, log.start())]
        );
        assert_eq!(
            [find(7, 501), find(8, 1), find(0, 0)],
            [Sequel::NotYet, Sequel::NotYet, Sequel::After(1, log.end())]
        );
        writer.set_complete_until(Moment(5));
        assert_eq!(find(7, u64::MAX), Sequel::After(1, log.end()));

        let mut reader = log.end();
        let before = reader;
        writer.begin_run(MessageId { epoch: 9, number: 1 }, 4);
        assert_eq!(log.read(&mut reader, &mut Vec::new(), |_, _| true), Reading::Missed(4));
        assert!(evictions.has_lost(b"any topic", before) && numbering.id_at(before).is_none());
        assert_eq!(find(9, 0), Sequel::At(reader));
    }
}
