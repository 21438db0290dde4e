//! Following the frames in one direction of a WebSocket, without keeping them.

use std::io::Cursor;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, OpCode};

#[derive(Default)]
pub(super) struct Frames {
    /// What has passed of a frame's head, and what is to come of its payload.
    head: Vec<u8>,
    rest: u64,
    is_in_message: bool,
    pub has_closed: bool,
}

/// How far [`Frames::follow`] goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    All,
    EndOfFrame,
}

impl Frames {
    pub fn is_between_frames(&self) -> bool {
        self.head.is_empty() && self.rest == 0
    }

    /// Returns how many of `bytes` it has followed, and whether any were of a message.
    pub fn follow(&mut self, bytes: &[u8], reach: Reach) -> (usize, bool) {
        let (mut place, mut has_message) = (0, false);
        while place < bytes.len() && !(reach == Reach::EndOfFrame && self.is_between_frames()) {
            if self.rest == 0 {
                self.extend_head(bytes[place]);
                place += 1;
            } else {
                let length = self.rest.min((bytes.len() - place) as u64);
                self.rest -= length;
                place += length as usize;
            }
            has_message |= self.is_in_message;
        }
        (place, has_message)
    }

    fn extend_head(&mut self, byte: u8) {
        self.head.push(byte);
        self.is_in_message = false;
        match FrameHeader::parse(&mut Cursor::new(&self.head)) {
            Ok(None) => return,
            Ok(Some((header, length))) => {
                self.rest = length;
                self.is_in_message = matches!(header.opcode, OpCode::Data(_));
                self.has_closed |= header.opcode == OpCode::Control(Control::Close);
            }
            // The other side will fail the connection for it.
            Err(_) => {}
        }
        self.head.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_frame_is_found_wherever_the_bytes_are_split() {
        let message = [&b"\x82\x7e\x01\x00"[..], &[0x88; 256]].concat();
        let bytes = [&message[..], b"\x89\x01p\x88\x00"].concat();
        for cut in 1..=message.len() {
            let mut frames = Frames::default();
            frames.follow(&bytes[..cut], Reach::All);
            assert_eq!(cut + frames.follow(&bytes[cut..], Reach::EndOfFrame).0, message.len());
            assert!(frames.is_between_frames() && !frames.has_closed);
            assert_eq!(frames.follow(&bytes[message.len()..], Reach::All), (5, false));
            assert!(frames.has_closed);
        }
    }
}
