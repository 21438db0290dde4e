//! The front's end of the connection to one instance, whose client it is.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;

use super::frame::{self, FIRST_WINDOW, INITIAL_WINDOW_SIZE, PAYLOAD_LIMIT, PING, Reader};

/// What a new instance is to read and answer first, before its [outbox](super::Front::outbox): the
/// preface, settings that allow it no HPACK table and no push, and the acknowledgement of its own.
pub const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\
    \0\0\x0c\x04\0\0\0\0\0\0\x01\0\0\0\0\0\x02\0\0\0\0\
    \0\0\0\x04\x01\0\0\0\0";
/// How long an instance in another worker has to answer a ping, while it holds up the others.
const PATIENCE: Duration = Duration::from_secs(2);
/// Windows keep the outbox far below this, unless the instance reads nothing.
const OUTBOX_LIMIT: usize = 4 << 20;

/// A header block that waits for its CONTINUATION. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenBlock {
    pub stream: u32,
    pub ends_stream: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Instance {
    pub id: u32,
    #[serde(with = "serde_bytes")]
    pub outbox: Vec<u8>,
    pub reader: Reader,
    pub block: Option<OpenBlock>,
    /// How much of requests' bodies it can take.
    pub room: i64,
    /// How much of responses' bodies it may send.
    pub credit: i64,
    /// Set while it holds up the others.
    pub check_at: Option<Moment>,
    pub owes_pong: bool,
}

impl Instance {
    pub fn new(id: u32, initial_window: i64) -> Self {
        let mut instance = Self {
            id,
            outbox: Vec::new(),
            reader: Reader::default(),
            block: None,
            room: FIRST_WINDOW,
            credit: FIRST_WINDOW,
            check_at: None,
            owes_pong: false,
        };
        instance.tell_initial_window(initial_window);
        instance
    }

    /// It sees the client's own windows for streams, so it produces only what the client wants.
    pub fn tell_initial_window(&mut self, size: i64) {
        frame::write_settings(&mut self.outbox, &[(INITIAL_WINDOW_SIZE, size as u32)]);
    }

    /// Its window for the connection is the front's back-pressure.
    pub fn lend_up_to(&mut self, credit: usize) {
        let credit = credit as i64;
        if 2 * self.credit < credit {
            frame::write_window_update(&mut self.outbox, 0, (credit - self.credit) as u32);
            self.credit = credit;
        }
    }

    /// The client can send only what every instance has room for. One that is full may be so because
    /// of a slow handler, or because its worker is frozen, and only a ping tells which.
    pub fn is_frozen(&mut self, now: Moment) -> bool {
        if self.room >= PAYLOAD_LIMIT as i64 {
            self.check_at = None;
            self.owes_pong = false;
        } else if self.check_at.is_none_or(|due| due <= now) {
            if self.owes_pong {
                return true;
            }
            frame::write(&mut self.outbox, PING, 0, 0, &[0; 8]);
            self.check_at = Some(now + PATIENCE);
            self.owes_pong = true;
        }
        self.outbox.len() > OUTBOX_LIMIT
    }
}
