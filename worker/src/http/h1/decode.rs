//! Taking a request's body out of the byte stream (RFC 9112, sections 6 and 7.1).

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::chunk_line;
use crate::http::refusal::Refusal;
use crate::http::rules::body_too_large;
use crate::http::syntax::head::Framing;

/// The longest line of a chunk's size and extensions, if `max-head` allows.
const LINE_LIMIT: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// This many bytes of the body, or of a chunk, are to come.
    Data(u64),
    ChunkEnd,
    ChunkSize,
    /// Trailer fields come after the last chunk. This many bytes of them are still allowed.
    Trailers(usize),
    Done,
}

#[derive(Debug)]
pub(crate) struct Decoder {
    step: Step,
    is_chunked: bool,
    declared: u64,
    limit: u64,
    trailer_limit: usize,
    /// How much of an unfinished line is known to hold no end.
    searched: usize,
    trailers: Option<Box<HeaderMap>>,
}

impl Decoder {
    /// Refuses a body that says it is longer than `limit`.
    pub fn new(framing: Framing, limit: u64, trailer_limit: usize) -> Result<Self, Refusal> {
        let step = match framing {
            Framing::Length(length) if length > limit => return Err(body_too_large(limit)),
            Framing::Length(0) => Step::Done,
            Framing::Length(length) => Step::Data(length),
            Framing::Chunked => Step::ChunkSize,
        };
        Ok(Self {
            step,
            is_chunked: framing == Framing::Chunked,
            declared: 0,
            limit,
            trailer_limit,
            searched: 0,
            trailers: None,
        })
    }

    /// What is still to come of a body that has stated its length.
    pub fn remaining(&self) -> Option<u64> {
        match self.step {
            Step::Data(length) if !self.is_chunked => Some(length),
            _ => None,
        }
    }

    pub fn into_trailers(self) -> Option<HeaderMap> {
        self.trailers.map(|trailers| *trailers)
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    /// Appends the body's bytes in `input` to `body`, and returns how much it consumed.
    pub fn decode(&mut self, input: &[u8], body: &mut Vec<u8>) -> Result<usize, Refusal> {
        let mut consumed = 0;
        while let taken @ 1.. = self.advance(&input[consumed..], body)? {
            consumed += taken;
        }
        Ok(consumed)
    }

    fn advance(&mut self, input: &[u8], body: &mut Vec<u8>) -> Result<usize, Refusal> {
        let line = match self.step {
            Step::Done => return Ok(0),
            Step::Data(remaining) => {
                let taken = remaining.min(input.len() as u64);
                body.extend_from_slice(&input[..taken as usize]);
                let after = if self.is_chunked { Step::ChunkEnd } else { Step::Done };
                self.step = if taken == remaining { after } else { Step::Data(remaining - taken) };
                return Ok(taken as usize);
            }
            Step::ChunkEnd if !b"\r\n".starts_with(&input[..input.len().min(2)]) => {
                return Err(Refusal::bad_request("a chunk is longer than its size"));
            }
            Step::ChunkEnd | Step::ChunkSize => {
                let too_long = || Refusal::bad_request("a line in the chunked body is too long");
                self.line(input, LINE_LIMIT.min(self.trailer_limit), too_long)?
            }
            // The empty line that ends them takes no room.
            Step::Trailers(room) => self.line(input, room.max(2), trailers_too_large)?,
        };
        let Some(line) = line else { return Ok(0) };
        self.step = match self.step {
            Step::ChunkSize => self.chunk(line)?,
            Step::Trailers(_) if line == b"\r\n" => Step::Done,
            Step::Trailers(room) => self.trailer(line, room)?,
            Step::ChunkEnd | Step::Data(_) | Step::Done => Step::ChunkSize,
        };
        Ok(line.len())
    }

    fn chunk(&mut self, line: &[u8]) -> Result<Step, Refusal> {
        let size = chunk_line::parse(&line[..line.len() - 2])
            .ok_or_else(|| Refusal::bad_request("invalid chunk size or extension"))?;
        self.declared =
            (self.declared.checked_add(size).filter(|&declared| declared <= self.limit))
                .ok_or_else(|| body_too_large(self.limit))?;
        Ok(if size == 0 { Step::Trailers(self.trailer_limit) } else { Step::Data(size) })
    }

    fn trailer(&mut self, line: &[u8], room: usize) -> Result<Step, Refusal> {
        let invalid = || Refusal::bad_request("an invalid trailer field");
        let (name, rest) = line.split_at(memchr::memchr(b':', line).ok_or_else(invalid)?);
        let name = HeaderName::from_bytes(name).map_err(|_| invalid())?;
        let value = HeaderValue::from_bytes(rest[1..].trim_ascii()).map_err(|_| invalid())?;
        let trailers = self.trailers.get_or_insert_default();
        trailers.try_append(name, value).map_err(|_| trailers_too_large())?;
        Ok(Step::Trailers(room.saturating_sub(line.len())))
    }

    /// The first line with its CRLF. Parsers disagree about a lone CR or LF, so either is refused.
    fn line<'a>(
        &mut self,
        input: &'a [u8],
        limit: usize,
        too_long: fn() -> Refusal,
    ) -> Result<Option<&'a [u8]>, Refusal> {
        let window = &input[..input.len().min(limit)];
        let searched = std::mem::take(&mut self.searched).min(window.len());
        let text = window[searched..]
            .iter()
            .take_while(|&&byte| !byte.is_ascii_control() || byte == b'\t');
        let end = searched + text.count();
        match &window[end..] {
            [b'\r', b'\n', ..] => Ok(Some(&input[..end + 2])),
            [] | [b'\r'] if window.len() < limit => {
                self.searched = end;
                Ok(None)
            }
            [] | [b'\r'] => Err(too_long()),
            _ => Err(Refusal::bad_request("a control character in the chunked framing")),
        }
    }
}

fn trailers_too_large() -> Refusal {
    Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the trailer fields are too large")
}
