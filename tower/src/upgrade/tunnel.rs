//! An upgraded connection: bytes pass between the client and the application as they are.
//!
//! A WebSocket's frames are followed, so that tine can put its own close frame between two of them.

use std::task::Context;

use tine_http::{CLOSE_PATIENCE, Http, Stream, write_departure};
use tine_shared::scoreboard::ConnectionKind;
use tine_worker::{HangUp, Link};

use super::frames::{Frames, Reach};
use crate::AsyncWorker;
use crate::pipe::Pipe;
use crate::stream_end::StreamEnd;

pub(super) struct Tunnel {
    pipe: Pipe,
    websocket: Option<WebSocket>,
}

struct WebSocket {
    inbound: Frames,
    outbound: Frames,
    stage: Stage,
}

enum Stage {
    Open(StreamEnd),
    /// It is closed as soon as the application's current frame has passed.
    Ending,
    /// The application still gets the client's answer to the close, but can send nothing more.
    Closed,
}

impl Tunnel {
    /// With a worker it is a WebSocket, which ends with that worker.
    pub fn new(pipe: Pipe, worker: Option<AsyncWorker>) -> Self {
        let websocket = worker.map(|worker| WebSocket {
            inbound: Frames::default(),
            outbound: Frames::default(),
            stage: Stage::Open(StreamEnd::new(worker)),
        });
        Self { pipe, websocket }
    }

    fn send(&mut self, link: &mut Link<'_, Http>) {
        let taken = self.pipe.take(link);
        let Some(websocket) = &mut self.websocket else { return };
        let start = link.output().len() - taken;
        let passed = websocket.pass(&link.output()[start..]);
        link.output().truncate(start + passed);
        if passed < taken {
            // No flush may follow, after which the pipe would be looked at again.
            self.pipe.waker.wake_by_ref();
        }
        websocket.end_if_due(&mut Context::from_waker(&self.pipe.waker), link);
    }
}

impl WebSocket {
    /// How much of the application's `output` goes to the client.
    fn pass(&mut self, output: &[u8]) -> usize {
        match &mut self.stage {
            Stage::Open(end) => follow_all(&mut self.outbound, output, end),
            Stage::Ending => self.outbound.follow(output, Reach::EndOfFrame).0,
            Stage::Closed => 0,
        }
    }

    fn end_if_due(&mut self, context: &mut Context<'_>, link: &mut Link<'_, Http>) {
        if let Stage::Open(end) = &mut self.stage
            && (end.is_due(context) || end.has_been_quiet(context))
        {
            self.stage = Stage::Ending;
            link.mark_parting();
        }
        if matches!(self.stage, Stage::Ending) && self.outbound.is_between_frames() {
            self.stage = Stage::Closed;
            if !self.outbound.has_closed {
                write_departure(link.phase(), link.output());
            }
            link.close_after(CLOSE_PATIENCE);
        }
    }
}

fn follow_all(frames: &mut Frames, bytes: &[u8], end: &mut StreamEnd) -> usize {
    let (length, has_message) = frames.follow(bytes, Reach::All);
    if has_message {
        end.note_activity();
    }
    length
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
        if let Some(WebSocket { inbound, stage: Stage::Open(end), .. }) = &mut self.websocket {
            follow_all(inbound, &input[..given], end);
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

    fn is_idle(&self) -> bool {
        matches!(self.websocket, Some(WebSocket { stage: Stage::Closed, .. }))
    }
}
