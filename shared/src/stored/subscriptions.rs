//! A subscriber's topics, and its place among the published messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Moment;

/// What moves with a subscriber.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscriptions {
    /// Each topic, and since when. An earlier message may reach the log later, and is not wanted.
    pub topics: Vec<(String, Moment)>,
    /// How far the subscriber has read.
    pub position: Position,
    /// The message after which it is to go on, and when it has said so, until that has been found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<(MessageId, Moment)>,
}

/// The place in the broadcast log of the next message to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub(crate) offset: u64,
    pub(crate) sequence: u64,
}

/// Names a published message, alike on every host of a fleet. Its text is for `Last-Event-ID`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageId {
    /// When the numbering began, in microseconds since 1970.
    #[doc(hidden)]
    pub epoch: u64,
    #[doc(hidden)]
    pub number: u64,
}

/// Reads what an id's `Display` writes. Anything else becomes an id that no message has.
pub fn parse_id(text: &str) -> MessageId {
    let parse = |(epoch, number): (&str, &str)| {
        Some(MessageId { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
    };
    text.split_once('-').and_then(parse).unwrap_or_default()
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.epoch, self.number)
    }
}
