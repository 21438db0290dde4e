//! Messages over a byte stream: one JSON object per line.

use std::io::{self, ErrorKind, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Encodes a message as a line.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("tine's messages are valid JSON");
    line.push(b'\n');
    line
}

/// Writes a message in one call, which a pipe keeps whole up to `PIPE_BUF`; see pipe(7).
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message))
}

/// Splits a stream into lines of bounded length.
#[derive(Debug, Serialize, Deserialize)]
pub struct LineReader<R> {
    stream: R,
    unread: Vec<u8>,
    limit: usize,
}

impl<R: Read> LineReader<R> {
    /// Reads from `stream`, which may be non-blocking. A line longer than `limit` comes in parts.
    pub fn new(stream: R, limit: usize) -> Self {
        Self { stream, unread: Vec::new(), limit }
    }

    /// The underlying stream.
    pub fn stream(&self) -> &R {
        &self.stream
    }

    /// Whether a whole line has already been read from the stream.
    pub fn has_line(&self) -> bool {
        self.unread.contains(&b'\n')
    }

    /// Returns the next line, or `None` at the end of the stream.
    pub fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut chunk = [0; 4096];
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(Some(self.unread.drain(..=searched + end).collect()));
            }
            searched = self.unread.len();
            if self.unread.len() >= self.limit {
                break;
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => self.unread.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty()))
    }

    /// Returns the next message, or `None` at the end of the stream. A line that is no message
    /// is an error of the kind `InvalidData`.
    pub fn message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let decode = |line: Vec<u8>| serde_json::from_slice(&line);
        self.line()?.map(decode).transpose().map_err(|e| io::Error::new(ErrorKind::InvalidData, e))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_without_end_is_refused_at_the_limit() {
        let mut reader = LineReader::new(io::repeat(b' '), 10_000);
        assert_eq!(reader.message::<u8>().unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
