//! What a decrypted record says, and how often a client may say things that carry no data.
//!
//! The limits are those of rustls, which has them from BoringSSL.

use serde::{Deserialize, Serialize};

use super::{
    ALERT, APPLICATION_DATA, Alert, CLOSE_NOTIFY, FATAL, HANDSHAKE, KEY_UPDATE, Version, WARNING,
};

/// In a row.
const EMPTY_RECORD_LIMIT: u8 = 32;
/// Without data between them.
const KEY_UPDATE_LIMIT: u8 = 32;
const WARNING_LIMIT: u8 = 4;
const RENEGOTIATION_LIMIT: u8 = 1;
const MESSAGE_LIMIT: usize = 0xffff;

const CLIENT_HELLO: u8 = 1;
const USER_CANCELED: u8 = 90;
const MESSAGE_HEADER_SIZE: usize = 4;

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    Data,
    /// A warning, or a part of a handshake message.
    Nothing,
    KeyUpdate {
        asks_for_one: bool,
    },
    Renegotiation,
    CloseNotify,
    FatalAlert,
}

/// This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Control {
    /// The first bytes of a handshake message that spans records, and how much of it has come.
    beginning: [u8; KEY_UPDATE.len()],
    received: usize,
    empty_records: u8,
    key_updates: u8,
    warnings: u8,
    renegotiations: u8,
}

fn count(counter: &mut u8, limit: u8) -> Result<(), Alert> {
    *counter = counter.saturating_add(1);
    if *counter > limit { Err(Alert::UnexpectedMessage) } else { Ok(()) }
}

impl Control {
    #[inline]
    pub fn read(&mut self, version: Version, kind: u8, content: &[u8]) -> Result<Message, Alert> {
        match (kind, content) {
            (HANDSHAKE, [_, ..]) => self.read_handshake(version, content),
            // Nothing comes between the parts of a message (RFC 8446, section 5.1).
            _ if self.received > 0 => Err(Alert::UnexpectedMessage),
            (APPLICATION_DATA, []) => {
                count(&mut self.empty_records, EMPTY_RECORD_LIMIT).map(|()| Message::Nothing)
            }
            (APPLICATION_DATA, _) => {
                self.empty_records = 0;
                self.key_updates = 0;
                Ok(Message::Data)
            }
            (ALERT, &[level, description]) => self.read_alert(version, level, description),
            (ALERT, [_, ..]) => Err(Alert::DecodeError),
            _ => Err(Alert::UnexpectedMessage),
        }
    }

    fn read_alert(
        &mut self,
        version: Version,
        level: u8,
        description: u8,
    ) -> Result<Message, Alert> {
        match (level, description) {
            (WARNING | FATAL, CLOSE_NOTIFY) => Ok(Message::CloseNotify),
            // In TLS 1.3 all others are errors, whatever their level (RFC 8446, section 6).
            (WARNING, _) if version == Version::Tls12 || description == USER_CANCELED => {
                count(&mut self.warnings, WARNING_LIMIT).map(|()| Message::Nothing)
            }
            (WARNING | FATAL, _) => Ok(Message::FatalAlert),
            _ => Err(Alert::IllegalParameter),
        }
    }

    /// Each version has one message that a client may send now. A longer one is only counted.
    fn read_handshake(&mut self, version: Version, content: &[u8]) -> Result<Message, Alert> {
        let free = self.beginning.iter_mut().skip(self.received);
        free.zip(content).for_each(|(place, byte)| *place = *byte);
        self.received = self.received.saturating_add(content.len());

        let [kind, high, middle, low, request] = self.beginning;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let (allowed, lengths) = match version {
            Version::Tls12 => (CLIENT_HELLO, 1..=MESSAGE_LIMIT),
            Version::Tls13 => (KEY_UPDATE[0], 1..=1),
        };
        match self.received.checked_sub(MESSAGE_HEADER_SIZE) {
            _ if kind != allowed => return Err(Alert::UnexpectedMessage),
            Some(_) if !lengths.contains(&length) => return Err(Alert::DecodeError),
            // What follows a KeyUpdate belongs under the next key. Nothing may follow a ClientHello.
            Some(body) if body > length => return Err(Alert::UnexpectedMessage),
            Some(body) if body == length => self.received = 0,
            Some(_) | None => return Ok(Message::Nothing),
        }
        match (version, request) {
            (Version::Tls12, _) => count(&mut self.renegotiations, RENEGOTIATION_LIMIT)
                .map(|()| Message::Renegotiation),
            (Version::Tls13, 0 | 1) => count(&mut self.key_updates, KEY_UPDATE_LIMIT)
                .map(|()| Message::KeyUpdate { asks_for_one: request == 1 }),
            (Version::Tls13, _) => Err(Alert::IllegalParameter),
        }
    }
}
