//! Letting HTTP/2 requests overtake the answer to a ping, when they arrive together.
//!
//! The answer to the ping after the first GOAWAY has h2 refuse all later streams. But h2's client
//! writes that answer ahead of requests that it has queued already, and does not repeat those.

use std::ops::Range;

// From RFC 9113, sections 3.4, 4.1 and 6.
const PREFACE_SIZE: usize = 24;
const HEAD_SIZE: usize = 9;
const HEADERS: u8 = 1;
const PING: u8 = 6;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// Follows the frames of a connection's input, from its first byte.
pub(crate) struct Overtaking {
    /// Bytes until the next frame, and what has arrived of that frame's head.
    rest: usize,
    head: Vec<u8>,
}

impl Overtaking {
    pub fn new() -> Self {
        Self { rest: PREFACE_SIZE, head: Vec::new() }
    }

    /// Reorders the frames that lie wholly within `input`, which is the next read.
    pub fn apply(&mut self, input: &mut [u8]) {
        let (mut place, mut answer) = (0, None::<Range<usize>>);
        loop {
            let start = input.len().min(place + self.rest);
            self.rest -= start - place;
            place = input.len().min(start + HEAD_SIZE - self.head.len());
            self.head.extend_from_slice(&input[start..place]);
            let [high, middle, low, kind, flags, _, _, _, _] = self.head[..] else { return };
            self.head.clear();
            self.rest = u32::from_be_bytes([0, high, middle, low]) as usize;

            let end = place + self.rest;
            match (kind, &mut answer) {
                _ if place - start < HEAD_SIZE || end > input.len() => {}
                (PING, None) if flags & ACK != 0 => answer = Some(start..end),
                // No frame may come between the parts of a head.
                (HEADERS | CONTINUATION, Some(answer)) if flags & END_HEADERS != 0 => {
                    input[answer.start..end].rotate_left(answer.len());
                    *answer = end - answer.len()..end;
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 0], payload].concat()
    }

    #[test]
    fn only_whole_heads_in_the_same_read_overtake_wherever_the_input_is_split() {
        let answer = frame(PING, ACK, b"12345678");
        let before = [vec![b'P'; PREFACE_SIZE], frame(0, 0, &answer)].concat();
        let head = [frame(HEADERS, 0, b"ab"), frame(CONTINUATION, END_HEADERS, b"c")].concat();
        let sent = [&before[..], &answer, &head, &frame(0, 0, b"body")].concat();
        let reordered = [&before[..], &head, &answer, &frame(0, 0, b"body")].concat();
        let apart = before.len() + 1..before.len() + answer.len() + head.len();
        for cut in 0..=sent.len() {
            let (mut overtaking, mut input) = (Overtaking::new(), sent.clone());
            overtaking.apply(&mut input[..cut]);
            overtaking.apply(&mut input[cut..]);
            assert_eq!(&input, if apart.contains(&cut) { &sent } else { &reordered }, "{cut}");
        }
    }
}
