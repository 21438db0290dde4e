//! The ids of the broadcast log's messages, and finding a message by its id.
//!
//! An id is an epoch and a number, and the numbers of an epoch have no gaps. The log only ever holds one
//! unbroken run of them, since its writer empties it at a break. So a message's id follows from its sequence
//! number.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::Moment;
use crate::broadcast::{Log, Reading};
use crate::subscriptions::{MessageId, Position};

/// Every so many messages, the place of one is noted.
const STRIDE: u64 = 64;
/// For more messages than the log can hold.
const PLACES: usize = 1 << 14;

/// The present run of ids, and where some of its messages are.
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
pub enum Continuation {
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
    pub fn find_continuation(&self, log: &Log, id: MessageId, asked_at: Moment) -> Continuation {
        let is_complete = asked_at <= Moment(self.complete_until.load(Acquire));
        let (start, end) = (log.start(), log.end());
        let unknown = if is_complete || id == MessageId::default() {
            Continuation::After(1, end)
        } else {
            Continuation::NotYet
        };
        let Some(first) = self.id_at(start).filter(|first| (1..=first.epoch).contains(&id.epoch))
        else {
            return unknown;
        };
        let next = id.number.saturating_add(1);
        if id.epoch < first.epoch || next < first.number {
            return Continuation::After(first.number.saturating_sub(next).max(1), start);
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
                return Continuation::At(position);
            }
            if log.read(&mut position, &mut Vec::new(), |_, _| false) != Reading::Skipped {
                break;
            }
        }
        // The writer has come round meanwhile.
        Continuation::After(1, log.start())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broadcast::{Writer, encode};
    use crate::sys::private;

    #[test]
    fn each_message_in_the_log_is_found_by_its_id_and_any_other_id_is_a_loss_or_has_to_wait() {
        let region = private();
        let crate::Region { log, numbering, evictions, .. } = region;
        let mut writer = Writer::new(region, Default::default());
        let find = |epoch, number| {
            numbering.find_continuation(log, MessageId { epoch, number }, Moment(5))
        };
        assert_eq!(find(7, 100), Continuation::NotYet);
        writer.begin_run(MessageId { epoch: 7, number: 101 }, 0);
        (101..=500_u64).for_each(|number| {
            writer.append(&encode(&number.to_string(), &[0; 50_000], Moment(0)))
        });

        let first = numbering.id_at(log.start()).unwrap().number;
        assert!(first > 101);
        for number in first..=500 {
            let Continuation::At(mut position) = find(7, number - 1) else { panic!("{number}") };
            assert_eq!(numbering.id_at(position), Some(MessageId { epoch: 7, number }));
            assert!(
                matches!(log.read(&mut position, &mut Vec::new(), |_, _| true), Reading::Message(topic, _) if topic == number.to_string())
            );
        }
        assert_eq!(
            [find(7, 500), find(7, first - 4), find(6, 500)],
            [
                Continuation::At(log.end()),
                Continuation::After(3, log.start()),
                Continuation::After(1, log.start())
            ]
        );
        assert_eq!(
            [find(7, 501), find(8, 1), find(0, 0)],
            [Continuation::NotYet, Continuation::NotYet, Continuation::After(1, log.end())]
        );
        writer.set_complete_until(Moment(5));
        assert_eq!(find(7, u64::MAX), Continuation::After(1, log.end()));

        let mut reader = log.end();
        let before = reader;
        writer.begin_run(MessageId { epoch: 9, number: 1 }, 4);
        assert_eq!(log.read(&mut reader, &mut Vec::new(), |_, _| true), Reading::Missed(4));
        assert!(evictions.has_lost(b"any topic", before) && numbering.id_at(before).is_none());
        assert_eq!(find(9, 0), Continuation::At(reader));
    }
}
