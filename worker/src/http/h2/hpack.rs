//! HPACK (RFC 7541): decoding with the client's table, which moves, and encoding without one.

use std::borrow::Cow;
use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::frame::Code;

/// The default, which tine's settings leave as it is.
const TABLE_LIMIT: usize = 4096;
/// What a field counts for beside its name and its value (section 4.1).
const OVERHEAD: usize = 32;
/// The static table, from index 1 (appendix A). First come the entries up to the last that has a value.
const STATIC_FIELDS: [(&str, &str); 16] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
];
#[rustfmt::skip]
const STATIC_NAMES: [&str; 45] = [
    "accept-language", "accept-ranges", "accept", "access-control-allow-origin", "age", "allow",
    "authorization", "cache-control", "content-disposition", "content-encoding", "content-language",
    "content-length", "content-location", "content-range", "content-type", "cookie", "date", "etag",
    "expect", "expires", "from", "host", "if-match", "if-modified-since", "if-none-match", "if-range",
    "if-unmodified-since", "last-modified", "link", "location", "max-forwards", "proxy-authenticate",
    "proxy-authorization", "range", "referer", "refresh", "retry-after", "server", "set-cookie",
    "strict-transport-security", "transfer-encoding", "user-agent", "vary", "via", "www-authenticate",
];
/// The first bits of a literal that leaves the table alone, and of one that no proxy may index.
const NOT_INDEXED: u8 = 0x00;
const NEVER_INDEXED: u8 = 0x10;
/// A block that begins with this empties its reader's table.
pub const NO_TABLE: u8 = 0x20;

const MALFORMED: Code = Code::COMPRESSION_ERROR;

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// Names and values. The newest comes first.
    entries: VecDeque<(ByteBuf, ByteBuf)>,
    size: usize,
    capacity: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self { entries: VecDeque::new(), size: 0, capacity: TABLE_LIMIT }
    }
}

impl Table {
    /// Appends a block's [`fields`] to `out`, and returns how large they are. Beyond `limit` it only keeps
    /// the table right, and what it has written is of no use. Beyond `bomb` it gives up.
    pub fn decode(
        &mut self,
        mut block: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
        bomb: usize,
    ) -> Result<usize, Code> {
        let (input, mut size) = (&mut block, 0);
        while let Some(&first) = input.first() {
            let (name, value) = match first {
                0x80.. => self
                    .entry(read_integer(input, 7)?)
                    .map(|(name, value)| (name.into(), value.into()))?,
                0x40.. => self.read_literal(input, 6)?,
                // Section 4.2 allows it only ahead of the fields.
                0x20.. if size > 0 => return Err(MALFORMED),
                0x20.. => {
                    self.capacity = Some(read_integer(input, 5)?)
                        .filter(|&own| own <= TABLE_LIMIT)
                        .ok_or(MALFORMED)?;
                    self.evict();
                    continue;
                }
                _ => self.read_literal(input, 4)?,
            };
            let own_size = name.len() + value.len() + OVERHEAD;
            size += own_size;
            if size > bomb {
                return Err(Code::ENHANCE_YOUR_CALM);
            } else if size <= limit {
                write_text(out, &name);
                write_text(out, &value);
            }
            if let 0x40..0x80 = first {
                let entry = (name.to_vec().into(), value.to_vec().into());
                self.entries.push_front(entry);
                self.size += own_size;
                self.evict();
            }
        }
        Ok(size)
    }

    fn entry(&self, index: usize) -> Result<(&[u8], &[u8]), Code> {
        let (name, value) = match index {
            0 => return Err(MALFORMED),
            1..=16 => STATIC_FIELDS[index - 1],
            17..=61 => (STATIC_NAMES[index - 17], ""),
            _ => {
                return self
                    .entries
                    .get(index - 62)
                    .map(|(name, value)| (&name[..], &value[..]))
                    .ok_or(MALFORMED);
            }
        };
        Ok((name.as_bytes(), value.as_bytes()))
    }

    fn read_literal<'a, 'input: 'a>(
        &'a self,
        input: &mut &'input [u8],
        prefix: u32,
    ) -> Result<(Text<'a>, Text<'a>), Code> {
        let name = match read_integer(input, prefix)? {
            0 => read_text(input)?,
            index => self.entry(index)?.0.into(),
        };
        Ok((name, read_text(input)?))
    }

    fn evict(&mut self) {
        while self.size > self.capacity
            && let Some((name, value)) = self.entries.pop_back()
        {
            self.size = self.size.saturating_sub(name.len() + value.len() + OVERHEAD);
        }
    }
}

/// The names and values that [`Table::decode`] has written: as HPACK's strings, without Huffman's code.
pub fn fields(mut decoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut next =
        move || read_integer(&mut decoded, 7).ok().and_then(|length| decoded.split_off(..length));
    std::iter::from_fn(move || Some((next()?, next()?)))
}

pub fn encode_status(out: &mut Vec<u8>, status: &str) {
    if status == "200" {
        out.push(0x88);
    } else {
        out.push(NOT_INDEXED | 8);
        write_text(out, status.as_bytes());
    }
}

pub fn encode_field(out: &mut Vec<u8>, name: &str, value: &[u8], is_sensitive: bool) {
    let index = STATIC_NAMES.iter().position(|&known| known == name).map_or(0, |place| place + 17);
    write_integer(out, if is_sensitive { NEVER_INDEXED } else { NOT_INDEXED }, 4, index);
    if index == 0 {
        write_text(out, name.as_bytes());
    }
    write_text(out, value);
}

type Text<'a> = Cow<'a, [u8]>;

/// Section 5.2.
fn read_text<'a>(input: &mut &'a [u8]) -> Result<Text<'a>, Code> {
    let is_huffman = input.first().is_some_and(|&first| first >= 0x80);
    let length = read_integer(input, 7)?;
    let bytes = input.split_off(..length).ok_or(MALFORMED)?;
    if !is_huffman {
        return Ok(bytes.into());
    }
    let mut text = Vec::with_capacity(2 * bytes.len());
    httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FiveBits).or(Err(MALFORMED))?;
    // The decoder takes any padding, and only one is allowed.
    let mut again = Vec::with_capacity(bytes.len());
    httlib_huffman::encode(&text, &mut again).or(Err(MALFORMED))?;
    if again == bytes { Ok(text.into()) } else { Err(MALFORMED) }
}

/// Section 5.1. It has `prefix` bits in its first byte, and here at most four more bytes.
fn read_integer(input: &mut &[u8], prefix: u32) -> Result<usize, Code> {
    let full = (1 << prefix) - 1;
    let mut number = usize::from(*input.split_off_first().ok_or(MALFORMED)?) & full;
    if number < full {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *input.split_off_first().ok_or(MALFORMED)?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(MALFORMED)
}

fn write_integer(out: &mut Vec<u8>, form: u8, prefix: u32, number: usize) {
    let full = (1 << prefix) - 1;
    out.push(form | number.min(full) as u8);
    let Some(mut rest) = number.checked_sub(full) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    write_integer(out, 0, 7, text.len());
    out.extend_from_slice(text);
}
