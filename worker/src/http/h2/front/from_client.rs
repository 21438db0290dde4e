//! The client's frames: what RFC 9113 demands of each, and to which instance it goes.
//!
//! An `Err` here ends the connection. What ends only a stream is dealt with on the spot.

use super::allowance::{FAIR_WAIT, HASTY_RESET};
use super::stream::Stream;
use super::{Front, Life, OpenBlock, Wire};
use crate::http::h2::frame::{self, *};
use crate::http::h2::internal::TRAILERS;

/// The header fields of all open streams together. A stream beyond that is refused.
const HEADS_LIMIT: usize = 8 << 20;
/// A head over its limit gets a 431, and one over so many times its limit ends the connection.
const BOMB_FACTOR: usize = 4;
/// So much that HPACK adds to a head counts as a frame without work.
const EXPANSION_PER_FRAME: usize = 4096;
/// `:status: 431`.
const TOO_LARGE: &[u8] = b"\x08\x03431";

/// HPACK can make much of little, so no more input is taken while so much waits for the current instance.
const BATCH_SIZE: usize = 256 << 10;

impl Front {
    /// Returns how much of `input` it has taken.
    pub fn receive(&mut self, input: &[u8], wire: &mut Wire<'_>) -> usize {
        let mut rest = input;
        self.timeouts.on_input(wire.now);
        self.allowance.earn_for_responses(self.sender.pieces);
        if self.life == Life::Open && self.timeouts.is_goaway_ignored(wire.now) {
            self.life = Life::Acknowledged;
        }
        if self.life == Life::Failed {
            rest = &[];
        } else if let Err(code) = self.read(&mut rest, wire) {
            self.fail(code, wire);
            rest = &[];
        }
        if self.life == Life::Acknowledged && rest.is_empty() && self.block.is_none() {
            frame::write_goaway(wire.bytes, self.last_taken, Code::NO_ERROR);
            self.life = Life::Closing;
        }
        if self.block.is_some() || self.reader.is_in_head() {
            self.timeouts.head_since.get_or_insert(wire.now);
        }
        input.len() - rest.len()
    }

    fn read(&mut self, input: &mut &[u8], wire: &mut Wire<'_>) -> Result<(), Code> {
        if let Life::Preface(seen) = self.life {
            let expected = PREFACE.get(seen..).unwrap_or_default();
            let length = expected.len().min(input.len());
            *input = input.strip_prefix(&expected[..length]).ok_or(Code::PROTOCOL_ERROR)?;
            let is_whole = length == expected.len();
            self.life =
                if is_whole { Life::AwaitingSettings } else { Life::Preface(seen + length) };
        }
        while let Some(frame) = self.reader.next(input, PAYLOAD_LIMIT)? {
            self.on_frame(&frame, wire)?;
            self.timeouts.head_since.take_if(|_| self.block.is_none());
            if self.current.outbox.len() > BATCH_SIZE {
                break;
            }
        }
        Ok(())
    }

    fn on_frame(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        if self.life == Life::AwaitingSettings {
            require(frame.kind == SETTINGS && !frame.has(ACK), Code::PROTOCOL_ERROR)?;
            self.life = Life::Open;
        }
        require(self.block.is_some() == (frame.kind == CONTINUATION), Code::PROTOCOL_ERROR)?;
        self.allowance.spend(1, wire.now)?;
        match (frame.kind, frame.stream) {
            (DATA, 1..) => self.on_data(frame, wire),
            (HEADERS, 1..) => self.on_headers(frame, wire),
            (CONTINUATION, 1..) => self.on_continuation(frame, wire),
            (PRIORITY, 1..) => self.on_priority(frame, wire),
            (RST_STREAM, 1..) => self.on_reset(frame, wire),
            (SETTINGS, 0) => self.on_settings(frame, wire),
            (PING, 0) => self.on_ping(frame, wire),
            // The client closes the connection itself, once its streams are done.
            (GOAWAY, 0) => require(frame.payload.len() >= 8, Code::FRAME_SIZE_ERROR),
            (WINDOW_UPDATE, _) => self.on_window_update(frame, wire),
            (..=CONTINUATION, _) => Err(Code::PROTOCOL_ERROR),
            // Section 5.5: unknown kinds are ignored.
            _ => Ok(()),
        }
    }

    fn require_not_idle(&self, id: u32) -> Result<(), Code> {
        require(id % 2 == 1 && id <= self.last_seen, Code::PROTOCOL_ERROR)
    }

    fn on_data(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let (id, length) = (frame.stream, frame.payload.len() as i64);
        self.require_not_idle(id)?;
        require(length <= self.granted, Code::FLOW_CONTROL_ERROR)?;
        self.granted -= length;
        let data = frame.unpadded()?;
        let place = self.place_of(id);
        if !data.is_empty() && (place.is_some() || id <= self.last_reset) {
            self.allowance.refund(1);
        }
        match place {
            Some(place) if length > self.streams[place].granted => {
                self.reset(id, Code::FLOW_CONTROL_ERROR, wire)
            }
            Some(place) if !self.streams[place].has_request_ended => {
                let stream = &mut self.streams[place];
                stream.granted -= length;
                stream.unread += data.len() as i64;
                stream.has_request_ended = frame.has(END_STREAM);
                if !data.is_empty() || frame.has(END_STREAM) {
                    self.tell(place, DATA, frame.flags & END_STREAM, data);
                }
                // Nobody reads padding.
                if frame.has(PADDED) {
                    self.widen(place, wire);
                }
                self.close_if_done(place, wire);
            }
            None if id <= self.last_reset => {}
            Some(_) | None => self.reset(id, Code::STREAM_CLOSED, wire),
        }
        Ok(())
    }

    fn on_reset(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let id = frame.number().map(|_| frame.stream)?;
        self.require_not_idle(id)?;
        match self.place_of(id).map(|place| &self.streams[place]) {
            // Its HEADERS, the end of its body, and this.
            Some(stream) if wire.now - stream.opened >= FAIR_WAIT => self.allowance.refund(3),
            Some(stream) if stream.is_awaited() => {}
            Some(_) | None if id > self.last_flushed => {
                self.allowance.spend(HASTY_RESET, wire.now)?
            }
            Some(_) | None => {}
        }
        self.cancel(id);
        Ok(())
    }

    fn on_headers(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let (stream, ends_stream, mut block) =
            (frame.stream, frame.has(END_STREAM), frame.unpadded()?);
        require(stream % 2 == 1, Code::PROTOCOL_ERROR)?;
        if frame.has(HAS_PRIORITY) {
            let priority = block.split_off(..5).ok_or(Code::FRAME_SIZE_ERROR)?;
            require(!depends_on(priority, stream), Code::PROTOCOL_ERROR)?;
        }
        if frame.has(END_HEADERS) {
            return self.on_block(stream, block, ends_stream, wire);
        }
        self.block = Some(OpenBlock { stream, ends_stream, bytes: block.to_vec() });
        Ok(())
    }

    fn on_continuation(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let open = self.block.take().filter(|open| open.stream == frame.stream);
        let mut open = open.ok_or(Code::PROTOCOL_ERROR)?;
        open.bytes.extend_from_slice(&frame.payload);
        require(open.bytes.len() <= self.bomb_size(), Code::ENHANCE_YOUR_CALM)?;
        if frame.has(END_HEADERS) {
            return self.on_block(open.stream, &open.bytes, open.ends_stream, wire);
        }
        self.block = Some(open);
        Ok(())
    }

    fn bomb_size(&self) -> usize {
        BOMB_FACTOR * PAYLOAD_LIMIT.max(self.limits.head as usize)
    }

    fn on_block(
        &mut self,
        id: u32,
        block: &[u8],
        ends_stream: bool,
        wire: &mut Wire<'_>,
    ) -> Result<(), Code> {
        // Even for a stream that is refused, or the table would be wrong from here on.
        let (limit, mut fields) =
            (self.limits.head as usize, Vec::with_capacity(block.len() + 256));
        let size = self.table.decode(block, &mut fields, limit, self.bomb_size())?;
        self.allowance.spend(size.saturating_sub(block.len()) / EXPANSION_PER_FRAME, wire.now)?;
        if id > self.last_seen {
            self.open(id, &fields, size, ends_stream, wire);
            return Ok(());
        }
        let Some(place) = self.place_of(id) else {
            // Whether an earlier id was ever used is not kept (sections 5.1 and 5.1.1).
            let code =
                if id == self.last_seen { Code::STREAM_CLOSED } else { Code::PROTOCOL_ERROR };
            return require(id <= self.last_reset, code);
        };
        let stream = &mut self.streams[place];
        if stream.has_request_ended {
            self.reset(id, Code::STREAM_CLOSED, wire);
        } else if size > limit {
            self.reset(id, Code::ENHANCE_YOUR_CALM, wire);
        } else if !ends_stream {
            self.reset(id, Code::PROTOCOL_ERROR, wire);
        } else {
            stream.has_request_ended = true;
            self.tell(place, TRAILERS, 0, &fields);
            self.close_if_done(place, wire);
        }
        Ok(())
    }

    fn open(
        &mut self,
        id: u32,
        fields: &[u8],
        head_size: usize,
        has_ended: bool,
        wire: &mut Wire<'_>,
    ) {
        self.last_seen = id;
        let other_heads: usize = self.streams.iter().map(|stream| stream.head_size).sum();
        if self.life == Life::Closing
            || self.streams.len() >= self.limits.streams as usize
            || other_heads > HEADS_LIMIT
        {
            return self.reset(id, Code::REFUSED_STREAM, wire);
        }
        if head_size > self.limits.head as usize {
            self.sender.send_block(id, TOO_LARGE, true, wire);
            if !has_ended {
                self.reset(id, Code::NO_ERROR, wire);
            }
            return;
        }
        let mut stream =
            Stream::new(id, self.current.id, self.sender.initial_window, head_size, wire.now);
        stream.has_request_ended = has_ended;
        self.streams.push(stream);
        let flags = if has_ended { END_STREAM } else { 0 };
        frame::write(&mut self.current.outbox, HEADERS, flags, id, fields);
        self.last_taken = id;
    }

    /// Priorities are advice, which is not taken. A reset for an idle stream is not allowed.
    fn on_priority(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let code = match frame.payload.len() {
            5 if depends_on(&frame.payload, frame.stream) => Code::PROTOCOL_ERROR,
            5 => return Ok(()),
            _ => Code::FRAME_SIZE_ERROR,
        };
        self.place_of(frame.stream).ok_or(code)?;
        self.reset(frame.stream, code, wire);
        Ok(())
    }

    fn on_settings(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        if frame.has(ACK) {
            return require(frame.payload.is_empty(), Code::FRAME_SIZE_ERROR);
        }
        let (settings, rest) = frame.payload.as_chunks::<6>();
        require(rest.is_empty(), Code::FRAME_SIZE_ERROR)?;
        self.allowance.spend(settings.len() / 16, wire.now)?;
        let mut initial_window = self.sender.initial_window;
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
                (HEADER_TABLE_SIZE, _) => self.sender.has_emptied_table = false,
                (ENABLE_PUSH, 2..) => return Err(Code::PROTOCOL_ERROR),
                (INITIAL_WINDOW_SIZE, size @ ..=LARGEST) => initial_window = size.into(),
                (INITIAL_WINDOW_SIZE, _) => return Err(Code::FLOW_CONTROL_ERROR),
                (MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => return Err(Code::PROTOCOL_ERROR),
                _ => {}
            }
        }
        let change = initial_window - self.sender.initial_window;
        if change != 0 {
            self.sender.initial_window = initial_window;
            for stream in &mut self.streams {
                stream.window += change;
                require(stream.window <= LARGEST.into(), Code::FLOW_CONTROL_ERROR)?;
            }
        }
        // No instance is waited for. What one sends under the old settings is held here.
        frame::write(wire.bytes, SETTINGS, ACK, 0, &[]);
        Ok(())
    }

    fn on_ping(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        require(frame.payload.len() == 8, Code::FRAME_SIZE_ERROR)?;
        if !frame.has(ACK) {
            frame::write(wire.bytes, PING, ACK, 0, &frame.payload);
        } else if self.life == Life::Open
            && self.timeouts.has_sent_goaway()
            && *frame.payload == *GOAWAY_PING
        {
            self.life = Life::Acknowledged;
        }
        Ok(())
    }

    fn on_window_update(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let (id, increment) = (frame.stream, frame.number()? & LARGEST);
        let widen = |window: &mut i64| {
            require(increment > 0, Code::PROTOCOL_ERROR)?;
            *window += i64::from(increment);
            require(*window <= LARGEST.into(), Code::FLOW_CONTROL_ERROR)
        };
        if id == 0 {
            return widen(&mut self.sender.window);
        }
        self.require_not_idle(id)?;
        let Some(place) = self.place_of(id) else { return Ok(()) };
        if let Err(code) = widen(&mut self.streams[place].window) {
            self.reset(id, code, wire);
        }
        Ok(())
    }
}

fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn depends_on(priority: &[u8], stream: u32) -> bool {
    priority.first_chunk().is_some_and(|&id| u32::from_be_bytes(id) & LARGEST == stream)
}
