//! The messages that this host has published, until Redis has taken them.
//!
//! They leave in numbered batches, one at a time. A batch is sent again, unchanged, until that is confirmed,
//! and Redis ignores a number that it has seen. So none is lost, doubled or overtaken.

use std::collections::VecDeque;

use tine_shared::Moment;
use tine_shared::restart::Message;

/// A batch ends once it has this many bytes.
const BATCH_SIZE: u64 = 256 << 10;
/// What a message counts for beside its topic and payload.
const OVERHEAD: u64 = 128;

fn size_of(message: &Message) -> u64 {
    (message.topic.len() + message.payload.len()) as u64 + OVERHEAD
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// The first `sending` of them are the batch of this `serial`.
    messages: VecDeque<Message>,
    sending: usize,
    serial: u64,
    bytes: u64,
}

/// A batch's serial number, and its messages.
pub(crate) type Batch = (u64, Vec<Message>);

impl Outbox {
    pub fn push(&mut self, message: Message) {
        self.bytes += size_of(&message);
        self.messages.push_back(message);
    }

    /// The messages, how many of them are under way, and the serial number of that batch.
    pub fn copy_out(&self) -> (Vec<Message>, usize, u64) {
        (self.messages.iter().cloned().collect(), self.sending, self.serial)
    }

    /// The reverse.
    pub fn resume(messages: Vec<Message>, sending: usize, serial: u64) -> Self {
        let (sending, bytes) = (sending.min(messages.len()), messages.iter().map(size_of).sum());
        Self { messages: messages.into(), sending, serial, bytes }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// The batch that is under way, or else the next.
    pub fn batch(&mut self) -> Option<Batch> {
        if self.sending == 0 && !self.messages.is_empty() {
            let mut size = 0;
            let has_room = |message: &&Message| {
                size += size_of(message);
                size - size_of(message) < BATCH_SIZE
            };
            self.sending = self.messages.iter().take_while(has_room).count();
            self.serial += 1;
        }
        (self.sending > 0)
            .then(|| (self.serial, self.messages.iter().take(self.sending).cloned().collect()))
    }

    /// Redis has taken the batch. Returns the time of its latest message.
    pub fn confirm(&mut self) -> Moment {
        let latest = self.messages.iter().take(self.sending).map(|message| message.time).max();
        let taken = self.messages.drain(..std::mem::take(&mut self.sending));
        self.bytes -= taken.map(|message| size_of(&message)).sum::<u64>();
        latest.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_stays_as_it_is_until_it_is_confirmed() {
        let (mut outbox, message) = (Outbox::default(), |size| Message {
            topic: String::new(),
            payload: vec![0; size],
            time: Moment::default(),
        });
        outbox.push(message(1));
        let first = outbox.batch();
        for size in [1 << 20, 2, 3] {
            outbox.push(message(size));
        }
        assert_eq!(outbox.batch(), first);
        for wanted in [Some((2, 1)), Some((3, 2)), None] {
            outbox.confirm();
            assert_eq!(outbox.batch().map(|(serial, messages)| (serial, messages.len())), wanted);
        }
        assert_eq!(outbox.bytes(), 0);
    }
}
