//! What a session receives, sends, and is told at its end.

use crate::Phase;

/// One whole WebSocket message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Text, which is valid UTF-8.
    Text(String),
    /// Any bytes.
    Binary(Vec<u8>),
}

impl Message {
    /// The payload.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}

/// How a stream ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Closed {
    /// The close code (RFC 6455, section 7.4) of the side that closed first. It is 1006 if the
    /// client went away, did not answer a ping, or read too slowly.
    pub code: u16,
    /// The text that came with the code.
    pub reason: String,
}

impl Closed {
    pub(super) const GOING_AWAY: u16 = 1001;
    pub(super) const PROTOCOL_ERROR: u16 = 1002;
    pub(super) const NO_CODE: u16 = 1005;
    pub(super) const ABNORMAL: u16 = 1006;
    pub(super) const NOT_UTF8: u16 = 1007;
    pub(super) const TOO_LARGE: u16 = 1009;
    pub(super) const INTERNAL_ERROR: u16 = 1011;
    pub(super) const RESTART: u16 = 1012;

    pub(super) fn new(code: u16, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }
    /// The close that tine itself sends, with [`RESTART`](Self::RESTART) or [`GOING_AWAY`](Self::GOING_AWAY).
    pub(super) fn departure(code: u16) -> Self {
        Self::new(
            code,
            if code == Self::RESTART { "the server restarts" } else { "the server is stopping" },
        )
    }

    /// The code with which a worker in `phase` closes the streams that it still has.
    pub(super) fn code_for(phase: Phase) -> u16 {
        if phase == Phase::Retire { Self::RESTART } else { Self::GOING_AWAY }
    }
}
