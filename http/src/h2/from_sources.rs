//! What instances and sessions send, and what becomes of their streams when they are gone.

use super::frame::{self, *};
use super::instance::OpenBlock;
use super::{Front, Source, Stage, Wire, instance_of};

/// Of one header block of a response.
const BLOCK_LIMIT: usize = 16 << 20;

impl Front {
    /// How much to read from a source. An instance is held back by its credit instead. With the window
    /// shut, a session still gets one byte, since that is how its end is found.
    pub fn room_for(&self, source: Source, wire: &Wire<'_>) -> usize {
        match source {
            Source::Instance(id) if self.instances.iter().any(|own| own.id == id) => usize::MAX,
            Source::Instance(_) => 0,
            Source::Session(id) => match self.place_of(id).map(|place| &self.streams[place]) {
                Some(stream) if stream.is_flowing() && stream.held() == 0 && wire.room() > 0 => {
                    stream.room(&self.sender, wire).max(1)
                }
                Some(_) | None => 0,
            },
        }
    }

    /// Takes a source's output, within [its room](Self::room_for).
    pub fn receive_from(&mut self, source: Source, mut input: &[u8], wire: &mut Wire<'_>) {
        if let Source::Session(id) = source {
            return self.add_data(self.place_of(id), input, false, wire);
        }
        while let Some(instance) = instance_of(&mut self.instances, Some(source)) {
            let outcome = match instance.reader.next(&mut input) {
                Ok(Some(frame)) => self.on_instance_frame(source, &frame, wire),
                Ok(None) => return,
                Err(code) => Err(code),
            };
            match outcome {
                Ok(()) => {}
                // It has seen the client break the protocol, or pass one of h2's own limits.
                Err(code) if self.current() == Some(source) => self.fail(code, wire),
                Err(_) => self.lose(source, wire),
            }
        }
    }

    fn on_instance_frame(
        &mut self,
        source: Source,
        frame: &Frame<'_>,
        wire: &mut Wire<'_>,
    ) -> Result<(), Code> {
        // Otherwise the stream has been reset meanwhile.
        let own =
            self.place_of(frame.stream).filter(|&place| self.streams[place].source == Some(source));
        let instance =
            instance_of(&mut self.instances, Some(source)).ok_or(Code::INTERNAL_ERROR)?;
        match (frame.kind, own) {
            (DATA, _) => {
                instance.credit -= frame.payload.len() as i64;
                if instance.credit < 0 {
                    return Err(Code::INTERNAL_ERROR);
                }
                self.add_data(own, &frame.payload, frame.has(END_STREAM), wire);
            }
            (HEADERS, _) if frame.has(END_HEADERS) => {
                self.add_block(own, &frame.payload, frame.has(END_STREAM), wire);
            }
            (HEADERS, _) => {
                let (stream, ends_stream) = (frame.stream, frame.has(END_STREAM));
                instance.block =
                    Some(OpenBlock { stream, ends_stream, bytes: frame.payload.to_vec() });
            }
            (CONTINUATION, _) => {
                let open = instance.block.as_mut().filter(|open| open.bytes.len() < BLOCK_LIMIT);
                open.ok_or(Code::INTERNAL_ERROR)?.bytes.extend_from_slice(&frame.payload);
                if let Some(whole) = instance.block.take_if(|_| frame.has(END_HEADERS)) {
                    self.add_block(own, &whole.bytes, whole.ends_stream, wire);
                }
            }
            (RST_STREAM, Some(place)) => self.orphan(place, Code(frame.number()?), wire),
            (WINDOW_UPDATE, _) if frame.stream == 0 => instance.room += i64::from(frame.number()?),
            (WINDOW_UPDATE, Some(_)) => {
                frame::write_window_update(wire.bytes, frame.stream, frame.number()?);
            }
            (PING, _) => instance.owes_pong = false,
            (GOAWAY, _) => {
                let code = frame.payload.get(4..).and_then(<[u8]>::first_chunk);
                return Err(
                    code.map_or(Code::INTERNAL_ERROR, |&code| Code(u32::from_be_bytes(code)))
                );
            }
            // Its settings are known, and were acknowledged in the greeting.
            _ => {}
        }
        Ok(())
    }

    fn add_block(
        &mut self,
        place: Option<usize>,
        block: &[u8],
        is_last: bool,
        wire: &mut Wire<'_>,
    ) {
        if let Some(place) = place.filter(|&place| !self.streams[place].is_answered()) {
            // Each instance begins so, and the client needs it only once.
            let block = block.strip_prefix(&[super::hpack::NO_TABLE]).unwrap_or(block);
            self.streams[place].add_block(block, is_last, &mut self.sender, wire);
            self.close_if_done(place, wire);
        }
    }

    fn add_data(&mut self, place: Option<usize>, data: &[u8], is_last: bool, wire: &mut Wire<'_>) {
        if let Some(place) = place.filter(|&place| self.streams[place].is_flowing()) {
            self.streams[place].add_data(data, is_last, &mut self.sender, wire);
            self.close_if_done(place, wire);
        }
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

    /// A source has ended, or cannot be reached. That resets the streams which an instance has not
    /// answered, and is the proper end of a session's.
    pub fn lose(&mut self, source: Source, wire: &mut Wire<'_>) {
        self.instances.retain(|instance| Source::Instance(instance.id) != source);
        self.current.take_if(|id| Source::Instance(*id) == source);
        let places = match source {
            Source::Instance(_) => 0..self.streams.len(),
            Source::Session(id) => self.place_of(id).map_or(0..0, |place| place..place + 1),
        };
        for place in places.rev() {
            let stream = &mut self.streams[place];
            if stream.source != Some(source) {
                continue;
            }
            if matches!(source, Source::Session(_)) {
                stream.add_data(&[], true, &mut self.sender, wire);
            }
            let code = if stream.is_answered() { Code::NO_ERROR } else { Code::INTERNAL_ERROR };
            self.orphan(place, code, wire);
        }
        if self.stage != Stage::Failed {
            self.grant(wire);
        }
    }

    /// Has a session take a stream over from its instance, which has sent the response's head.
    pub fn give_to_session(&mut self, id: u32, wire: &mut Wire<'_>) {
        let Some(place) = self.place_of(id) else { return };
        let stream = &mut self.streams[place];
        if !stream.is_flowing() {
            return self.reset(id, Code::INTERNAL_ERROR, wire);
        }
        let earlier = stream.source.replace(Source::Session(id));
        if let Some(instance) = instance_of(&mut self.instances, earlier) {
            frame::write_reset(&mut instance.outbox, id, Code::CANCEL);
        }
    }
}
