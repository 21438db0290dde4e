//! What instances and sessions send, and what becomes of their streams when they are gone.

use super::{Front, Source, Wire};
use crate::http::h2::frame::{Code, DATA, END_STREAM, Frame, HEADERS, RST_STREAM, WINDOW_UPDATE};
use crate::http::h2::internal::{CONTINUE, EXEMPT, SIZE_LIMIT};
use crate::http::stream::session::END_MARK;

/// `:status: 100`.
const INTERIM_HEAD: &[u8] = b"\x08\x03100";

impl Front {
    /// How much of a stream's response could leave now.
    pub fn room_on(&self, id: u32, wire: &Wire<'_>) -> usize {
        self.place_of(id).map_or(0, |place| self.streams[place].room(&self.sender, wire))
    }

    /// How much to read from a source's socket. An instance is held back by its credit instead. With the
    /// window shut, a session still gets one byte, since that is how its end is found.
    pub fn room_for(&self, source: Source, wire: &Wire<'_>) -> usize {
        match source {
            _ if !self.needs(source) => 0,
            Source::Instance(_) => usize::MAX,
            Source::Session(id) => match self.place_of(id).map(|place| &self.streams[place]) {
                Some(stream) if stream.is_flowing() && stream.held() == 0 && wire.room() > 0 => {
                    stream.room(&self.sender, wire).max(1)
                }
                Some(_) | None => 0,
            },
        }
    }

    /// Takes what has come from a source's socket, within [its room](Self::room_for).
    pub fn receive_from(&mut self, source: Source, mut input: &[u8], wire: &mut Wire<'_>) {
        if let Source::Session(id) = source {
            let last = input.strip_suffix(&[END_MARK]);
            let flags = if last.is_some() { END_STREAM } else { 0 };
            return self.take(source, &Frame::new(DATA, flags, id, last.unwrap_or(input)), wire);
        }
        while let Some(channel) = self.channel(source)
            && let Ok(Some(frame)) = channel.reader.next(&mut input, SIZE_LIMIT)
        {
            self.take(source, &frame, wire);
        }
    }

    /// Takes one of a source's [frames](crate::http::h2::internal).
    pub fn take(&mut self, source: Source, frame: &Frame<'_>, wire: &mut Wire<'_>) {
        // Otherwise the stream has been reset meanwhile.
        let own =
            self.place_of(frame.stream).filter(|&place| self.streams[place].source == Some(source));
        let Some(place) = own else { return };
        let (stream, is_last) = (&mut self.streams[place], frame.has(END_STREAM));
        match frame.kind {
            DATA if stream.is_flowing() => {
                stream.credit = stream.credit.saturating_sub(frame.payload.len());
                stream.add_data(&frame.payload, is_last, &mut self.sender, wire);
            }
            HEADERS if !stream.is_answered() => {
                stream.add_block(&frame.payload, is_last, &mut self.sender, wire)
            }
            CONTINUE if stream.is_awaited() => {
                self.sender.send_block(stream.id, INTERIM_HEAD, false, wire)
            }
            EXEMPT => stream.may_be_held_back = true,
            WINDOW_UPDATE => {
                stream.unread = (stream.unread - i64::from(frame.number().unwrap_or(0))).max(0);
                self.widen(place, wire);
            }
            RST_STREAM => {
                return self.orphan(place, frame.number().map_or(Code::INTERNAL_ERROR, Code), wire);
            }
            _ => {}
        }
        self.close_if_done(place, wire);
    }

    /// A stream's source has given it up. A response that is whole is still sent.
    fn orphan(&mut self, place: usize, code: Code, wire: &mut Wire<'_>) {
        let stream = &mut self.streams[place];
        stream.source = None;
        if stream.is_answered() && code == Code::NO_ERROR {
            self.close_if_done(place, wire);
        } else {
            let id = stream.id;
            self.reset(id, code, wire);
        }
    }

    /// A source's socket has ended, or has not arrived. That resets the streams which it has not answered.
    pub fn lose(&mut self, source: Source, wire: &mut Wire<'_>) {
        self.retired.retain(|channel| Source::Instance(channel.id) != source);
        for place in (0..self.streams.len()).rev() {
            let stream = &self.streams[place];
            if stream.source == Some(source) {
                wire.cut += u64::from(!stream.is_answered());
                self.orphan(
                    place,
                    if stream.is_answered() { Code::NO_ERROR } else { Code::INTERNAL_ERROR },
                    wire,
                );
            }
        }
    }

    /// Has a session take a stream over from its instance, which has sent the response's head.
    pub fn give_to_session(&mut self, id: u32) {
        if let Some(place) = self.place_of(id) {
            self.streams[place].source = Some(Source::Session(id));
        }
    }
}
