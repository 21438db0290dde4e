//! Frames: their layout, reading them from bytes that arrive in any parts, and writing them.
//!
//! The numbers are from RFC 9113, sections 4.1, 6 and 7.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const ACK: u8 = 0x01;
pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
pub const PADDED: u8 = 0x08;
pub const HAS_PRIORITY: u8 = 0x20;

pub const HEADER_TABLE_SIZE: u16 = 1;
pub const ENABLE_PUSH: u16 = 2;
pub const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const MAX_FRAME_SIZE: u16 = 5;
pub const MAX_HEADER_LIST_SIZE: u16 = 6;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The payload of the ping between the two GOAWAY.
pub const GOAWAY_PING: &[u8] = b"farewell";
pub const HEAD_SIZE: usize = 9;
pub const FLAGS_PLACE: usize = 4;
/// The least that a peer must accept. tine asks for no more, and sends no more.
pub const PAYLOAD_LIMIT: usize = 16_384;
pub const FIRST_WINDOW: i64 = 65_535;
/// Of stream ids, and of windows.
pub const LARGEST: u32 = u32::MAX >> 1;

/// Why a stream or a connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code(pub u32);

impl Code {
    pub const NO_ERROR: Self = Self(0);
    pub const PROTOCOL_ERROR: Self = Self(1);
    pub const INTERNAL_ERROR: Self = Self(2);
    pub const FLOW_CONTROL_ERROR: Self = Self(3);
    pub const STREAM_CLOSED: Self = Self(5);
    pub const FRAME_SIZE_ERROR: Self = Self(6);
    pub const REFUSED_STREAM: Self = Self(7);
    pub const CANCEL: Self = Self(8);
    pub const COMPRESSION_ERROR: Self = Self(9);
    pub const ENHANCE_YOUR_CALM: Self = Self(11);
}

#[derive(Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Frame<'a> {
    pub fn new(kind: u8, flags: u8, stream: u32, payload: &'a [u8]) -> Self {
        Self { kind, flags, stream, payload: payload.into() }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a frame that is one number.
    pub fn number(&self) -> Result<u32, Code> {
        self.payload[..].try_into().map(u32::from_be_bytes).or(Err(Code::FRAME_SIZE_ERROR))
    }

    /// The payload of DATA or HEADERS, without its padding.
    pub fn unpadded(&self) -> Result<&[u8], Code> {
        if !self.has(PADDED) {
            return Ok(&self.payload);
        }
        let (&padding, rest) = self.payload.split_first().ok_or(Code::FRAME_SIZE_ERROR)?;
        Ok(&rest[..rest.len().checked_sub(padding.into()).ok_or(Code::PROTOCOL_ERROR)?])
    }
}

/// Keeps the part of a frame that has arrived.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Reader(#[serde(with = "serde_bytes")] Vec<u8>);

impl Reader {
    /// Whether it has a part of a frame that may begin a request.
    pub fn is_in_head(&self) -> bool {
        !self.0.is_empty() && self.0.get(3).is_none_or(|&kind| kind == HEADERS)
    }

    /// Takes the next frame off `input`, or else all of `input`. No payload may be over `limit`.
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Code> {
        if self.0.is_empty()
            && let Some((whole, rest)) = input.split_at_checked(size(input, limit)?)
        {
            *input = rest;
            return Ok(Some(frame(whole, Cow::Borrowed(&whole[HEAD_SIZE..]))));
        }
        while let missing @ 1.. = size(&self.0, limit)?.saturating_sub(self.0.len()) {
            if input.is_empty() {
                return Ok(None);
            }
            let (part, rest) = input.split_at(missing.min(input.len()));
            self.0.extend_from_slice(part);
            *input = rest;
        }
        let whole = std::mem::take(&mut self.0);
        Ok(Some(frame(&whole, Cow::Owned(whole[HEAD_SIZE..].to_vec()))))
    }
}

/// The size of the frame that `bytes` begin with, or of its head until that is whole.
fn size(bytes: &[u8], limit: usize) -> Result<usize, Code> {
    let Some(&[high, middle, low, ..]) = bytes.first_chunk::<HEAD_SIZE>() else {
        return Ok(HEAD_SIZE);
    };
    match u32::from_be_bytes([0, high, middle, low]) as usize {
        length if length <= limit => Ok(HEAD_SIZE + length),
        _ => Err(Code::FRAME_SIZE_ERROR),
    }
}

fn frame<'a>(head: &[u8], payload: Cow<'a, [u8]>) -> Frame<'a> {
    let stream = u32::from_be_bytes([head[5], head[6], head[7], head[8]]) & LARGEST;
    Frame { kind: head[3], flags: head[4], stream, payload }
}

pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
    out.reserve(HEAD_SIZE + payload.len());
    out.extend_from_slice(&[high, middle, low, kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    out.extend_from_slice(payload);
}

/// Writes HEADERS, and as many CONTINUATION as the block needs.
pub fn write_block(out: &mut Vec<u8>, stream: u32, mut block: &[u8], ends_stream: bool) {
    let (mut kind, mut flags) = (HEADERS, if ends_stream { END_STREAM } else { 0 });
    while block.len() > PAYLOAD_LIMIT {
        write(out, kind, flags, stream, &block[..PAYLOAD_LIMIT]);
        block = &block[PAYLOAD_LIMIT..];
        kind = CONTINUATION;
        flags = 0;
    }
    write(out, kind, flags | END_HEADERS, stream, block);
}

pub fn write_reset(out: &mut Vec<u8>, stream: u32, code: Code) {
    write(out, RST_STREAM, 0, stream, &code.0.to_be_bytes());
}

pub fn write_window_update(out: &mut Vec<u8>, stream: u32, increment: u32) {
    write(out, WINDOW_UPDATE, 0, stream, &increment.to_be_bytes());
}

pub fn write_goaway(out: &mut Vec<u8>, last_stream: u32, code: Code) {
    write(out, GOAWAY, 0, 0, [last_stream.to_be_bytes(), code.0.to_be_bytes()].as_flattened());
}

pub fn write_settings(out: &mut Vec<u8>, settings: &[(u16, u32)]) {
    let mut payload = Vec::with_capacity(6 * settings.len());
    for (name, value) in settings {
        payload.extend(name.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    write(out, SETTINGS, 0, 0, &payload);
}
