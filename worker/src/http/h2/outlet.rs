//! An instance's way to its front: a call while the two are in one worker, and a socket after that.

use std::task::Waker;

use super::attachments::Attachments;
use super::frame;
use super::frame::{Code, Frame, RST_STREAM};
use super::front::{Front, Wire};
use crate::http::Http;
use crate::{DUPLEX_OUTPUT, Link};

pub(super) enum Outlet<'a> {
    Front {
        front: &'a mut Front,
        attachments: &'a mut Attachments,
        waker: &'a Waker,
    },
    /// The link is that of the socket.
    Socket,
}

/// Input goes on while a body is sent, so the output stays below the engine's back-pressure.
pub(super) fn wire<'a>(link: &'a mut Link<'_, Http>) -> Wire<'a> {
    let room = DUPLEX_OUTPUT.min(link.settings().max_unsent).saturating_sub(link.unsent());
    let now = link.now();
    Wire::new(link.output(), room, now)
}

impl Outlet<'_> {
    /// How much of a stream's response can be sent now. `credit` is what the front has lent for it.
    pub fn room(&self, stream: u32, credit: usize, link: &mut Link<'_, Http>) -> usize {
        match self {
            Self::Front { front, .. } => front.room_on(stream, &wire(link)),
            Self::Socket => credit.min(wire(link).room()),
        }
    }

    pub fn send(&mut self, frame: &Frame<'_>, link: &mut Link<'_, Http>) {
        match self {
            Self::Front { front, .. } => front.take(front.current(), frame, &mut wire(link)),
            Self::Socket => {
                frame::write(link.output(), frame.kind, frame.flags, frame.stream, &frame.payload)
            }
        }
    }

    pub fn reset(&mut self, stream: u32, code: Code, link: &mut Link<'_, Http>) {
        self.send(&Frame::new(RST_STREAM, 0, stream, &code.0.to_be_bytes()), link);
    }
}
