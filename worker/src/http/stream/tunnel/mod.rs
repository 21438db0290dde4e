//! An upgraded connection: bytes pass between the client and the application as they are.
//!
//! A WebSocket's frames are followed, so that tine can put its own close frame between two of them.

mod frames;
pub mod pipe;

use frames::{Frames, Reach};
use pipe::Pipe;
use tine_shared::scoreboard::ConnectionKind;

use crate::http::Http;
use crate::http::stream::Stream;
use crate::http::stream::ending::{Endless, Kind};
use crate::http::stream::session::{CLOSE_PATIENCE, write_departure};
use crate::{HangUp, Link};

pub(crate) struct Tunnel {
    pipe: Pipe,
    websocket: Option<WebSocket>,
}

struct WebSocket {
    inbound: Frames,
    outbound: Frames,
    closing: Closing,
}

enum Closing {
    NotYet(Endless),
    /// As soon as the application's current frame has passed.
    AfterFrame,
    /// The application still gets the client's answer to the close, but can send nothing more.
    Done,
}

impl Tunnel {
    pub fn new(pipe: Pipe, is_websocket: bool) -> Self {
        let websocket = is_websocket.then(|| WebSocket {
            inbound: Frames::default(),
            outbound: Frames::default(),
            closing: Closing::NotYet(Endless::new(Kind::WebSocket)),
        });
        Self { pipe, websocket }
    }

    fn send(&mut self, link: &mut Link<'_, Http>) {
        let taken = self.pipe.take(link);
        let Some(websocket) = &mut self.websocket else { return };
        let start = link.output().len() - taken;
        let (passed, has_message) = match websocket.closing {
            Closing::NotYet(_) => websocket.outbound.follow(&link.output()[start..], Reach::All),
            Closing::AfterFrame => {
                websocket.outbound.follow(&link.output()[start..], Reach::EndOfFrame)
            }
            Closing::Done => (0, false),
        };
        link.output().truncate(start + passed);
        if passed < taken {
            // No flush may follow, after which the pipe would be looked at again.
            self.pipe.waker.wake_by_ref();
        }
        websocket.end_if_due(has_message, link);
    }
}

impl WebSocket {
    /// Pings go on for ever, and are no messages.
    fn end_if_due(&mut self, has_message: bool, link: &mut Link<'_, Http>) {
        if let Closing::NotYet(endless) = &mut self.closing {
            endless.has_message |= has_message;
            let end_at = endless.end_at(link);
            if end_at.is_none_or(|end| link.now() < end) {
                return link.set_timer(end_at);
            }
            self.closing = Closing::AfterFrame;
            link.mark_parting();
        }
        if matches!(self.closing, Closing::AfterFrame) && self.outbound.is_between_frames() {
            self.closing = Closing::Done;
            if !self.outbound.has_closed {
                write_departure(link.phase(), link.output());
            }
            link.close_after(CLOSE_PATIENCE);
        }
    }
}

impl Stream for Tunnel {
    fn kind(&self) -> Option<ConnectionKind> {
        self.websocket.as_ref().map(|_| ConnectionKind::WebSocket)
    }

    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.send(link);
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let given = self.pipe.give(input);
        if given == 0 {
            link.pause();
            self.hung_up(link);
        }
        if let Some(websocket) = &mut self.websocket {
            let (_, has_message) = websocket.inbound.follow(&input[..given], Reach::All);
            websocket.end_if_due(has_message, link);
        }
        given
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        self.pipe.allow_end();
        self.input_cut_short(link);
    }

    fn input_cut_short(&mut self, link: &mut Link<'_, Http>) {
        self.pipe.end_input();
        // A WebSocket is never half open, and an application that only sends would not notice.
        if self.websocket.is_some() {
            link.close_after(CLOSE_PATIENCE);
        }
    }

    fn hung_up(&mut self, link: &mut Link<'_, Http>) {
        // Otherwise reading finds the end in its turn.
        if link.hang_up() == Some(HangUp::Gone) && link.is_paused() {
            link.reset();
        }
    }

    fn woken(&mut self, link: &mut Link<'_, Http>) {
        link.resume();
        self.send(link);
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.send(link);
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        self.send(link);
    }

    fn is_idle(&self) -> bool {
        matches!(self.websocket, Some(WebSocket { closing: Closing::Done, .. }))
    }
}
