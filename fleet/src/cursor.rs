//! How far this host has copied the stream, and whether what comes next follows on from that.

use tine_shared::subscriptions::MessageId;

/// The last entry that was copied. The default is before any.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cursor {
    pub id: MessageId,
    /// Its host and serial number, by which an entry that has taken its id is told from it.
    pub origin: String,
}

/// The ids begin anew.
#[derive(Debug, PartialEq)]
pub(crate) struct Break {
    pub first: MessageId,
    /// At least so many messages are lost before `first`.
    pub missing: u64,
}

impl Cursor {
    /// Moves on to an entry of `count` messages. An entry has the id of its last.
    pub fn advance(&mut self, next: Self, count: u64) -> Option<Break> {
        let first =
            MessageId { number: next.id.number.saturating_add(1).saturating_sub(count), ..next.id };
        let last = std::mem::replace(self, next).id;
        let missing = match last.epoch {
            0 => 0,
            epoch if epoch != first.epoch => first.number.max(1),
            _ if first.number == last.number.saturating_add(1) => return None,
            _ => first.number.saturating_sub(last.number).saturating_sub(1).max(1),
        };
        Some(Break { first, missing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_or_another_epoch_is_a_loss() {
        let mut cursor = Cursor::default();
        let mut advance = |epoch, number, count| {
            let next = Cursor { id: MessageId { epoch, number }, origin: String::new() };
            cursor.advance(next, count).map(|Break { first, missing }| (first.number, missing))
        };
        assert_eq!(
            [advance(5, 12, 3), advance(5, 14, 2), advance(5, 20, 1)],
            [Some((10, 0)), None, Some((20, 5))]
        );
        assert_eq!([advance(4, 0, 0), advance(4, 1, 1)], [Some((1, 1)), None]);
    }
}
