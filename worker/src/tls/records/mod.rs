//! TLS after its handshake, without I/O, as a value that can move to another process.
//!
//! It has no `Clone`: two copies that both encrypted for the wire would use a nonce twice.

#[cfg(any(test, feature = "fuzzing"))]
pub mod check;
mod control;
mod keys;
#[cfg(test)]
mod tests;

use control::{Control, Message};
use keys::{CONTENT_LIMIT, HEADER_SIZE, OVERHEAD};
pub(crate) use keys::{Cipher, Keys, Suite, Version};
use serde::{Deserialize, Serialize};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;

const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
const NO_RENEGOTIATION: u8 = 100;
/// A KeyUpdate that asks for none in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];

/// Of a key's records, so many are kept for a KeyUpdate and for alerts.
const RESERVED_RECORDS: u64 = 2;

/// Why the connection ends, as the client is told (RFC 8446, section 6).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Alert {
    UnexpectedMessage = 10,
    BadRecordMac = 20,
    RecordOverflow = 22,
    IllegalParameter = 47,
    DecodeError = 50,
    AccessDenied = 49,
    InternalError = 80,
}

/// The connection has failed. If the client is owed an alert, that is on the wire.
#[derive(Debug, PartialEq)]
pub(crate) struct Failed;

/// What the client may still send. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reading {
    Open,
    /// It has sent its close_notify.
    Ended,
    Failed,
}

/// What may still be sent. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Writing {
    Open,
    /// The client has asked for a KeyUpdate. One before the next data answers all that it asks for
    /// until then, so a client that does not read cannot make output pile up.
    OwesUpdate,
    Ended,
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RecordLayer {
    suite: Suite,
    client: Keys,
    server: Keys,
    reading: Reading,
    writing: Writing,
    control: Control,
}

/// What [`RecordLayer::open`] has made of a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Opened {
    /// So much application data is at its start.
    pub length: usize,
    /// From here on it holds a part of a record, to be offered again.
    pub rest: usize,
}

/// The length that the record at the start of `wire` claims, with its header, once that has come.
pub(super) fn record_length(wire: &[u8]) -> Option<usize> {
    let [_, _, _, high, low] = *wire.first_chunk()?;
    Some(HEADER_SIZE + usize::from(u16::from_be_bytes([high, low])))
}

impl RecordLayer {
    pub fn new(suite: Suite, client: Keys, server: Keys) -> Self {
        let control = Control::default();
        Self { suite, client, server, reading: Reading::Open, writing: Writing::Open, control }
    }

    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// Decrypts the whole records in `buffer`, in place. Whatever they call for goes on the `wire`.
    pub fn open(&mut self, buffer: &mut [u8], wire: &mut Vec<u8>) -> Result<Opened, Failed> {
        match self.open_records(buffer, wire) {
            Ok(_) if self.reading == Reading::Failed => Err(Failed),
            Ok(opened) => Ok(opened),
            Err(alert) => Err(self.fail(alert, wire)),
        }
    }

    fn open_records(&mut self, buffer: &mut [u8], wire: &mut Vec<u8>) -> Result<Opened, Alert> {
        let (mut opened, mut key) = (Opened::default(), self.client.expand(self.suite)?);
        while self.reading == Reading::Open {
            let Some(length) = self.whole_record(&buffer[opened.rest..])? else {
                return Ok(opened);
            };
            let (free, start) = (&mut buffer[opened.length..], opened.rest - opened.length);
            let (kind, size) = key.open(&mut self.client.sequence, free, start..start + length)?;
            opened.rest += length;
            match self.control.read(self.suite.version, kind, &free[..size])? {
                Message::Data => opened.length += size,
                Message::Nothing => {}
                Message::KeyUpdate { asks_for_one } => {
                    self.client.update(self.suite)?;
                    key = self.client.expand(self.suite)?;
                    if asks_for_one && self.writing == Writing::Open {
                        self.writing = Writing::OwesUpdate;
                    }
                }
                Message::Renegotiation => self.alert(WARNING, NO_RENEGOTIATION, wire),
                Message::CloseNotify => self.reading = Reading::Ended,
                Message::FatalAlert => {
                    self.reading = Reading::Failed;
                    self.writing = Writing::Ended;
                }
            }
        }
        Ok(Opened { rest: buffer.len(), ..opened })
    }

    /// The length of the first record, if all of it is there. A bad header is refused at once.
    fn whole_record(&self, input: &[u8]) -> Result<Option<usize>, Alert> {
        let Some(length) = record_length(input) else { return Ok(None) };
        match (input[0], self.suite.version) {
            (APPLICATION_DATA, _) | (ALERT | HANDSHAKE, Version::Tls12) => {}
            _ => return Err(Alert::UnexpectedMessage),
        }
        if length - HEADER_SIZE > self.suite.length_limit() {
            return Err(Alert::RecordOverflow);
        }
        Ok((length <= input.len()).then_some(length))
    }

    /// Encrypts application data. It fails once the output has ended, or a TLS 1.2 key is used up.
    pub fn seal(&mut self, data: &[u8], wire: &mut Vec<u8>) -> Result<(), Failed> {
        self.seal_records(data, wire).map_err(|alert| self.fail(alert, wire))
    }

    fn seal_records(&mut self, data: &[u8], wire: &mut Vec<u8>) -> Result<(), Alert> {
        wire.reserve(data.len() + OVERHEAD * (data.len() / CONTENT_LIMIT + 2));
        let mut key = self.server.expand(self.suite)?;
        for content in data.chunks(CONTENT_LIMIT) {
            let is_worn = self.server.sequence >= self.suite.record_limit() - RESERVED_RECORDS;
            match (self.writing, self.suite.version) {
                (Writing::Open, _) if !is_worn => {}
                (Writing::Open | Writing::OwesUpdate, Version::Tls13) => {
                    key.seal(&mut self.server.sequence, HANDSHAKE, &KEY_UPDATE, wire)?;
                    self.server.update(self.suite)?;
                    key = self.server.expand(self.suite)?;
                    self.writing = Writing::Open;
                }
                // A close_notify would make a response that ends with its connection look whole.
                (Writing::Ended, _) | (_, Version::Tls12) => return Err(Alert::InternalError),
            }
            key.seal(&mut self.server.sequence, APPLICATION_DATA, content, wire)?;
        }
        Ok(())
    }

    /// Ends the output with a close_notify, unless it has ended.
    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.alert(WARNING, CLOSE_NOTIFY, wire);
        self.writing = Writing::Ended;
    }

    /// Ends the connection with a fatal alert.
    pub fn fail(&mut self, alert: Alert, wire: &mut Vec<u8>) -> Failed {
        self.alert(FATAL, alert as u8, wire);
        self.reading = Reading::Failed;
        self.writing = Writing::Ended;
        Failed
    }

    fn alert(&mut self, level: u8, description: u8, wire: &mut Vec<u8>) {
        if self.writing != Writing::Ended
            && let Ok(key) = self.server.expand(self.suite)
        {
            let _ = key.seal(&mut self.server.sequence, ALERT, &[level, description], wire);
        }
    }
}
