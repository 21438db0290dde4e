//! The client's frames: what RFC 9113 demands of each, and to which instance it goes.
//!
//! An `Err` here ends the connection. What ends only a stream is dealt with on the spot.

use super::allowance::{FAIR_WAIT, HASTY_RESET};
use super::frame::{self, *};
use super::instance::{Instance, OpenBlock};
use super::stream::Stream;
use super::{Front, Stage, Wire, instance_of};

/// The header fields of all open streams together. A stream beyond that is refused.
const HEADS_LIMIT: usize = 8 << 20;
/// A head over its limit gets a 431, and one over so many times its limit ends the connection.
const BOMB_FACTOR: usize = 4;
/// So much that HPACK adds to a head counts as a frame without work.
const EXPANSION_PER_FRAME: usize = 4096;
/// `:status: 431`.
const TOO_LARGE: &[u8] = b"\x08\x03431";

/// What [`Front::receive`] has done.
#[derive(Debug)]
pub struct Received {
    /// How much of the input it has taken.
    pub consumed: usize,
    /// The stream that the current instance will find to be new, if any.
    pub opened: Option<u32>,
}

impl Front {
    /// Takes input up to the second new stream. So the caller knows which stream a request is on,
    /// and can stop while the output is full.
    pub fn receive(&mut self, input: &[u8], wire: &mut Wire<'_>) -> Received {
        let (mut rest, before) = (input, self.last_taken);
        self.timeouts.on_input(wire.now);
        self.allowance.earn_for_responses(self.sender.pieces);
        if self.stage == Stage::Open && self.timeouts.is_goaway_ignored(wire.now) {
            self.stage = Stage::Acknowledged;
        }
        if self.stage == Stage::Failed {
            rest = &[];
        } else if let Err(code) = self.read(&mut rest, wire) {
            self.fail(code, wire);
            rest = &[];
        }
        if self.stage == Stage::Acknowledged && rest.is_empty() && self.block.is_none() {
            frame::write_goaway(wire.bytes, self.last_taken, Code::NO_ERROR);
            self.stage = Stage::Closing;
        }
        let opened = Some(self.last_taken).filter(|&id| id != before);
        Received { consumed: input.len() - rest.len(), opened }
    }

    fn read(&mut self, input: &mut &[u8], wire: &mut Wire<'_>) -> Result<(), Code> {
        if let Stage::Preface(seen) = self.stage {
            let expected = PREFACE.get(seen..).unwrap_or_default();
            let length = expected.len().min(input.len());
            *input = input.strip_prefix(&expected[..length]).ok_or(Code::PROTOCOL_ERROR)?;
            let is_whole = length == expected.len();
            self.stage =
                if is_whole { Stage::AwaitingSettings } else { Stage::Preface(seen + length) };
        }
        let before = self.last_seen;
        while (self.last_seen == before || !self.may_open_stream(input))
            && let Some(frame) = self.reader.next(input)?
        {
            self.on_frame(&frame, wire)?;
        }
        Ok(())
    }

    fn may_open_stream(&self, input: &[u8]) -> bool {
        input.get(3) == Some(&HEADERS) && input.get(5..9) != Some(&self.last_seen.to_be_bytes())
    }

    fn on_frame(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        if self.stage == Stage::AwaitingSettings {
            require(frame.kind == SETTINGS && !frame.has(ACK), Code::PROTOCOL_ERROR)?;
            self.stage = Stage::Open;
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
            Some(place) if !self.streams[place].has_request_ended => {
                if let Some(instance) = instance_of(&mut self.instances, self.streams[place].source)
                {
                    instance.room -= length;
                    let flags = frame.flags & (END_STREAM | PADDED);
                    frame::write(&mut instance.outbox, DATA, flags, id, &frame.payload);
                }
                self.streams[place].has_request_ended = frame.has(END_STREAM);
                self.close_if_done(place, wire);
            }
            None if id <= self.last_reset => {}
            Some(_) | None => self.reset(id, Code::STREAM_CLOSED, wire),
        }
        Ok(())
    }

    fn on_reset(&mut self, frame: &Frame<'_>, wire: &mut Wire<'_>) -> Result<(), Code> {
        let (id, code) = (frame.stream, Code(frame.number()?));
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
        self.cancel(id, code);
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
        let size = self.table.rewrite(block, &mut fields, limit, self.bomb_size())?;
        self.allowance.spend(size.saturating_sub(block.len()) / EXPANSION_PER_FRAME, wire.now)?;
        if id > self.last_seen && !self.open(id, size, ends_stream, wire) {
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
        } else {
            if let Some(instance) = instance_of(&mut self.instances, stream.source) {
                frame::write_block(&mut instance.outbox, id, &fields, ends_stream);
            }
            stream.has_request_ended = ends_stream;
            self.close_if_done(place, wire);
        }
        Ok(())
    }

    /// Returns whether the stream is taken.
    fn open(&mut self, id: u32, head_size: usize, has_ended: bool, wire: &mut Wire<'_>) -> bool {
        self.last_seen = id;
        let other_heads: usize = self.streams.iter().map(|stream| stream.head_size).sum();
        if self.stage == Stage::Closing
            || self.streams.len() >= self.limits.streams as usize
            || other_heads > HEADS_LIMIT
        {
            self.reset(id, Code::REFUSED_STREAM, wire);
            return false;
        }
        if head_size > self.limits.head as usize {
            self.sender.send_block(id, TOO_LARGE, true, wire);
            if !has_ended {
                self.reset(id, Code::NO_ERROR, wire);
            }
            return false;
        }
        let instance = *self.current.get_or_insert_with(|| {
            self.instances.push(Instance::new(id, self.sender.initial_window));
            id
        });
        self.streams.push(Stream::new(
            id,
            instance,
            self.sender.initial_window,
            head_size,
            wire.now,
        ));
        self.last_taken = id;
        true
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
            for instance in &mut self.instances {
                instance.tell_initial_window(initial_window);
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
        } else if self.stage == Stage::Open
            && self.timeouts.has_sent_goaway()
            && *frame.payload == *GOAWAY_PING
        {
            self.stage = Stage::Acknowledged;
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
        let stream = &mut self.streams[place];
        if let Err(code) = widen(&mut stream.window) {
            self.reset(id, code, wire);
        } else if let Some(instance) = instance_of(&mut self.instances, stream.source) {
            frame::write_window_update(&mut instance.outbox, id, increment);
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
