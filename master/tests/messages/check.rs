//! What must hold for any bytes on a pipe or the control socket. The fuzzer in `fuzz/` runs this too.

use std::io::{self, ErrorKind, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tine_master::Request;
use tine_shared::lines::{self, LineReader};
use tine_shared::message::{Command, FromTemplate, Report, ToTemplate};

const LIMIT: usize = 2000;

/// Returns how many lines of `input` are messages of a known kind.
pub fn check(input: &[u8]) -> usize {
    let piece = 1 + input.len() % 13;
    let mut reader = LineReader::new(Trickle { input, piece, is_dry: false }, LIMIT);
    let mut read = Vec::new();
    loop {
        match reader.line() {
            Ok(Some(line)) => read.push(line),
            Ok(None) => break,
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
    }
    assert!(read.concat() == input, "bytes were lost or made up");
    assert!(read.iter().all(|line| line.len() < LIMIT + piece), "a line passed the limit");
    let expected: Vec<_> = input.split_inclusive(|&byte| byte == b'\n').collect();
    if expected.iter().all(|line| line.len() <= LIMIT) {
        assert_eq!(read, expected);
    }
    let kinds = [
        is_known::<Report>,
        is_known::<Command>,
        is_known::<FromTemplate>,
        is_known::<ToTemplate>,
        is_known::<Request>,
    ];
    read.iter().filter(|line| kinds.map(|is_known| is_known(line)).contains(&true)).count()
}

/// A message that is accepted can be sent on: as one line, which means the same.
fn is_known<T: Serialize + DeserializeOwned>(line: &[u8]) -> bool {
    let decode = |line| LineReader::new(line, usize::MAX).message::<T>();
    let Ok(Some(message)) = decode(line) else { return false };
    let encoded = lines::encode(&message);
    assert_eq!(encoded.iter().position(|&byte| byte == b'\n'), Some(encoded.len() - 1));
    assert_eq!(lines::encode(&decode(&encoded).unwrap().unwrap()), encoded);
    encoded != b"{\"type\":\"unknown\"}\n"
}

/// A non-blocking stream that runs dry after each piece.
struct Trickle<'a> {
    input: &'a [u8],
    piece: usize,
    is_dry: bool,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_dry = !self.is_dry;
        if self.is_dry {
            Err(ErrorKind::WouldBlock.into())
        } else {
            self.input.read(&mut buffer[..self.piece])
        }
    }
}
