//! The client's HPACK table (RFC 7541), and rewriting its header blocks so that they need none.
//!
//! An instance that starts in the middle of a connection has not seen what the table holds. Asking
//! the client to empty it does not work: some ignore that, and most use it before they acknowledge.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;
use serde::{Deserialize, Serialize};

use super::frame::Code;

/// The default, which tine's settings leave as it is.
const TABLE_LIMIT: usize = 4096;
/// What a field counts for beside its name and its value (section 4.1).
const OVERHEAD: usize = 32;
/// The lengths of the names in the static table, from index 1 (appendix A).
const STATIC_NAMES: [u8; 61] = [
    10, 7, 7, 5, 5, 7, 7, 7, 7, 7, 7, 7, 7, 7, 14, 15, 15, 13, 6, 27, 3, 5, 13, 13, 19, 16, 16, 14,
    16, 13, 12, 6, 4, 4, 6, 7, 4, 4, 8, 17, 13, 8, 19, 13, 4, 8, 12, 18, 19, 5, 7, 7, 11, 6, 10,
    25, 17, 10, 4, 3, 16,
];
/// The first bits of a literal that leaves the table alone, and of one that no proxy may index.
const NOT_INDEXED: u8 = 0x00;
const NEVER_INDEXED: u8 = 0x10;
/// A block that begins with this empties its reader's table.
pub const NO_TABLE: u8 = 0x20;

const MALFORMED: Code = Code::COMPRESSION_ERROR;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Name {
    Static(u8),
    Text(#[serde(with = "serde_bytes")] Box<[u8]>),
}

impl Name {
    fn length(&self) -> usize {
        match self {
            Self::Static(index) => {
                STATIC_NAMES.get(usize::from(*index).wrapping_sub(1)).map_or(0, |&n| n.into())
            }
            Self::Text(text) => text.len(),
        }
    }

    fn write(&self, out: &mut Vec<u8>, form: u8) {
        match self {
            Self::Static(index) => write_integer(out, form, 4, (*index).into()),
            Self::Text(text) => {
                out.push(form);
                write_text(out, text);
            }
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    name: Name,
    #[serde(with = "serde_bytes")]
    value: Box<[u8]>,
}

impl Entry {
    fn size(&self) -> usize {
        self.name.length() + self.value.len() + OVERHEAD
    }
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// The newest comes first.
    entries: VecDeque<Entry>,
    size: usize,
    capacity: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self { entries: VecDeque::new(), size: 0, capacity: TABLE_LIMIT }
    }
}

impl Table {
    /// Appends the same fields to `out`, and returns about how large they are. Beyond `limit` it only
    /// keeps the table right, and what it has written is of no use. Beyond `bomb` it gives up.
    pub fn rewrite(
        &mut self,
        mut block: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
        bomb: usize,
    ) -> Result<usize, Code> {
        let (input, start, mut size) = (&mut block, out.len(), 0);
        while let Some(&first) = input.first() {
            size += match first {
                0x80.. => self.copy_field(read_integer(input, 7)?, out)?,
                0x40.. => self.copy_and_insert(input, out)?,
                // Section 4.2 allows it only ahead of the fields.
                0x20.. if size > 0 => return Err(MALFORMED),
                0x20.. => {
                    self.resize(read_integer(input, 5)?)?;
                    0
                }
                _ => self.copy_literal(input, out, 4, first & NEVER_INDEXED)?.size(),
            };
            if size > bomb {
                return Err(Code::ENHANCE_YOUR_CALM);
            } else if size > limit {
                out.truncate(start);
            }
        }
        Ok(size)
    }

    fn entry(&self, index: usize) -> Result<&Entry, Code> {
        self.entries.get(index.wrapping_sub(STATIC_NAMES.len() + 1)).ok_or(MALFORMED)
    }

    fn copy_field(&self, index: usize, out: &mut Vec<u8>) -> Result<usize, Code> {
        if let Some(&length) = STATIC_NAMES.get(index.wrapping_sub(1)) {
            write_integer(out, 0x80, 7, index);
            return Ok(usize::from(length) + OVERHEAD);
        }
        let entry = self.entry(index)?;
        entry.name.write(out, NOT_INDEXED);
        write_text(out, &entry.value);
        Ok(entry.size())
    }

    /// Its strings pass as they came, so it is the instance that judges them.
    fn copy_literal<'a>(
        &self,
        input: &mut &'a [u8],
        out: &mut Vec<u8>,
        prefix: u32,
        form: u8,
    ) -> Result<Literal<'a>, Code> {
        let name = match read_integer(input, prefix)? {
            0 => {
                out.push(form);
                LiteralName::New(Text::copy(input, out)?)
            }
            index => {
                let is_static = index <= STATIC_NAMES.len();
                let name = if is_static {
                    Name::Static(index as u8)
                } else {
                    self.entry(index)?.name.clone()
                };
                name.write(out, form);
                LiteralName::Known(name)
            }
        };
        Ok(Literal { name, value: Text::copy(input, out)? })
    }

    fn copy_and_insert(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<usize, Code> {
        let Literal { name, value } = self.copy_literal(input, out, 6, NOT_INDEXED)?;
        let name = match name {
            LiteralName::Known(name) => name,
            LiteralName::New(text) => Name::Text(text.decode()?),
        };
        let entry = Entry { name, value: value.decode()? };
        let size = entry.size();
        self.size += size;
        self.entries.push_front(entry);
        self.evict();
        Ok(size)
    }

    fn resize(&mut self, capacity: usize) -> Result<(), Code> {
        if capacity > TABLE_LIMIT {
            return Err(MALFORMED);
        }
        self.capacity = capacity;
        self.evict();
        Ok(())
    }

    fn evict(&mut self) {
        while self.size > self.capacity
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size = self.size.saturating_sub(oldest.size());
        }
    }
}

struct Literal<'a> {
    name: LiteralName<'a>,
    value: Text<'a>,
}

enum LiteralName<'a> {
    Known(Name),
    New(Text<'a>),
}

impl Literal<'_> {
    fn size(&self) -> usize {
        let name = match &self.name {
            LiteralName::Known(name) => name.length(),
            LiteralName::New(text) => text.bytes.len(),
        };
        name + self.value.bytes.len() + OVERHEAD
    }
}

/// A string as it is on the wire (section 5.2).
struct Text<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

impl<'a> Text<'a> {
    /// Takes it off `input`, and appends it to `out`.
    fn copy(input: &mut &'a [u8], out: &mut Vec<u8>) -> Result<Self, Code> {
        let whole = *input;
        let length = read_integer(input, 7)?;
        let bytes = input.split_off(..length).ok_or(MALFORMED)?;
        out.extend_from_slice(&whole[..whole.len() - input.len()]);
        Ok(Self { bytes, is_huffman: whole[0] >= 0x80 })
    }

    fn decode(&self) -> Result<Box<[u8]>, Code> {
        if !self.is_huffman {
            return Ok(self.bytes.into());
        }
        let mut text = Vec::with_capacity(2 * self.bytes.len());
        httlib_huffman::decode(self.bytes, &mut text, DecoderSpeed::FiveBits).or(Err(MALFORMED))?;
        // The decoder takes any padding, and section 5.2 allows only one.
        let mut again = Vec::with_capacity(self.bytes.len());
        httlib_huffman::encode(&text, &mut again).or(Err(MALFORMED))?;
        if again == self.bytes { Ok(text[..].into()) } else { Err(MALFORMED) }
    }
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
