//! WebSocket frames (RFC 6455, section 5), in a decoder that can be saved after any byte.

use std::io::Cursor;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::{Closed, Message};
use crate::Phase;

/// How long a client has to answer a close frame, once that is written.
pub const CLOSE_PATIENCE: Duration = Duration::from_secs(1);
const CONTROL_LIMIT: usize = 125;

/// Something whole that the client has sent.
#[derive(Debug, PartialEq)]
pub(super) enum Incoming {
    Message(Message),
    Ping(Vec<u8>),
    Pong,
    Close(Closed),
}

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Decoder {
    message: Option<Box<Partial>>,
}

/// A message of which a part has arrived.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Partial {
    is_text: bool,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
    /// How much of a text is known to be UTF-8.
    checked: usize,
    /// What is still to come of the current frame, and the mask for its next byte onward.
    remaining: u64,
    mask: [u8; 4],
    is_last_frame: bool,
}

fn violation(reason: &str) -> Closed {
    Closed::new(Closed::PROTOCOL_ERROR, reason)
}

fn not_utf8<E>(_: E) -> Closed {
    Closed::new(Closed::NOT_UTF8, "the text is not UTF-8")
}

impl Decoder {
    /// Consumes up to one frame. The error is what the connection must be closed with.
    pub fn decode(
        &mut self,
        input: &[u8],
        limit: usize,
    ) -> Result<(usize, Option<Incoming>), Closed> {
        let (mut message, start) = match self.message.take_if(|message| message.remaining > 0) {
            Some(message) => (*message, 0),
            None => {
                let mut cursor = Cursor::new(input);
                let parsed =
                    FrameHeader::parse(&mut cursor).map_err(|_| violation("a reserved opcode"))?;
                let Some((header, length)) = parsed else { return Ok((0, None)) };
                let start = cursor.position() as usize;
                let mask = header.mask.ok_or_else(|| violation("a frame is not masked"))?;
                match header.opcode {
                    _ if header.rsv1 || header.rsv2 || header.rsv3 => {
                        return Err(violation("a reserved bit is set"));
                    }
                    OpCode::Control(_) if !header.is_final || length > CONTROL_LIMIT as u64 => {
                        return Err(violation("a control frame is fragmented, or too long"));
                    }
                    OpCode::Control(kind) => {
                        let end = start + length as usize;
                        return input.get(start..end).map_or(Ok((0, None)), |payload| {
                            Ok((end, Some(control(kind, payload, mask)?)))
                        });
                    }
                    OpCode::Data(kind) => {
                        let message = self.continue_with(kind)?;
                        (
                            Partial {
                                remaining: length,
                                mask,
                                is_last_frame: header.is_final,
                                ..message
                            },
                            start,
                        )
                    }
                }
            }
        };
        // Also within a frame, which may have begun in a worker with another limit.
        if message.remaining.saturating_add(message.payload.len() as u64) > limit as u64 {
            let reason = format!("a message is larger than {limit} bytes");
            return Err(Closed::new(Closed::TOO_LARGE, reason));
        }
        let consumed = start + message.append(&input[start..]);
        if message.remaining == 0 && message.is_last_frame {
            return Ok((consumed, Some(Incoming::Message(message.finish()?))));
        }
        message.check_text()?;
        self.message = Some(Box::new(message));
        Ok((consumed, None))
    }

    /// The message that a data frame begins or continues.
    fn continue_with(&mut self, kind: Data) -> Result<Partial, Closed> {
        match (kind, self.message.take()) {
            (Data::Continue, Some(message)) => Ok(*message),
            (Data::Text | Data::Binary, None) => {
                Ok(Partial { is_text: kind == Data::Text, ..Partial::default() })
            }
            _ => Err(violation("a fragment is out of place")),
        }
    }
}

impl Partial {
    fn append(&mut self, input: &[u8]) -> usize {
        let (start, taken) = (self.payload.len(), self.remaining.min(input.len() as u64) as usize);
        self.payload.extend_from_slice(&input[..taken]);
        unmask(&mut self.payload[start..], self.mask);
        self.mask.rotate_left(taken % 4);
        self.remaining -= taken as u64;
        taken
    }

    /// Fails as soon as a text can no longer become UTF-8.
    fn check_text(&mut self) -> Result<(), Closed> {
        let Some(unchecked) = self.payload.get(self.checked..).filter(|_| self.is_text) else {
            return Ok(());
        };
        self.checked += match str::from_utf8(unchecked) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(error) => return Err(not_utf8(error)),
        };
        Ok(())
    }

    fn finish(self) -> Result<Message, Closed> {
        if self.is_text {
            String::from_utf8(self.payload).map(Message::Text).map_err(not_utf8)
        } else {
            Ok(Message::Binary(self.payload))
        }
    }
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

fn control(kind: Control, payload: &[u8], mask: [u8; 4]) -> Result<Incoming, Closed> {
    let mut payload = payload.to_vec();
    unmask(&mut payload, mask);
    match (kind, payload.split_first_chunk()) {
        (Control::Ping, _) => Ok(Incoming::Ping(payload)),
        (Control::Pong, _) => Ok(Incoming::Pong),
        (Control::Close, None) if payload.is_empty() => {
            Ok(Incoming::Close(Closed::new(Closed::NO_CODE, "")))
        }
        (Control::Close, Some((&code, reason))) if may_be_sent(u16::from_be_bytes(code)) => {
            Ok(Incoming::Close(Closed::new(
                u16::from_be_bytes(code),
                str::from_utf8(reason).map_err(not_utf8)?,
            )))
        }
        (Control::Close | Control::Reserved(_), _) => Err(violation("an invalid close code")),
    }
}

/// Whether a close code may appear in a frame (RFC 6455, section 7.4, and IANA's registry).
fn may_be_sent(code: u16) -> bool {
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
}

fn write_frame(out: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    // Writing to a `Vec` cannot fail.
    let _ = FrameHeader { opcode, ..FrameHeader::default() }.format(payload.len() as u64, out);
    out.extend_from_slice(payload);
}

pub(super) fn write_message(out: &mut Vec<u8>, is_text: bool, payload: &[u8]) {
    write_frame(out, OpCode::Data(if is_text { Data::Text } else { Data::Binary }), payload);
}

pub(super) fn write_ping(out: &mut Vec<u8>) {
    write_frame(out, OpCode::Control(Control::Ping), &[]);
}

pub(super) fn write_pong(out: &mut Vec<u8>, payload: &[u8]) {
    write_frame(out, OpCode::Control(Control::Pong), payload);
}

/// A code that may not be sent is left out, and a reason is cut to what fits.
pub(super) fn write_close(out: &mut Vec<u8>, Closed { code, reason }: &Closed) {
    let reason = &reason[..reason.floor_char_boundary(CONTROL_LIMIT - 2)];
    let payload = if may_be_sent(*code) {
        [&code.to_be_bytes(), reason.as_bytes()].concat()
    } else {
        Vec::new()
    };
    write_frame(out, OpCode::Control(Control::Close), &payload);
}

/// Writes the close frame with which a worker in `phase` ends a WebSocket.
pub fn write_departure(phase: Phase, out: &mut Vec<u8>) {
    write_close(out, &Closed::departure(Closed::code_for(phase)));
}
