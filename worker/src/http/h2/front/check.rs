//! What must hold for the front, whatever its client and its sources send. The fuzzer runs this too.

use std::time::Duration;

use tine_shared::settings::Settings;
use tine_shared::{Moment, record};

use super::{Circumstances, Front, Limits, Source, Step, Wire};
use crate::http::h2::frame;
use crate::http::h2::frame::*;

/// Reads `script` as steps of five bytes and a payload.
pub fn check(mut script: &[u8]) {
    let (settings, mut now, mut output) = (Settings::default(), Moment::default(), Vec::new());
    let limits = Limits { streams: 4, head: 300 };
    let mut front = Front::new(limits, now, &mut Wire::new(&mut output, 0, now));
    let greeting = [PREFACE, &[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0]].concat();
    front.receive(&greeting, &mut Wire::new(&mut output, 0, now));
    while let Some((&[step, kind, flags, stream, length], rest)) = script.split_first_chunk() {
        let (payload, rest) = rest.split_at(rest.len().min(usize::from(length % 64)));
        script = rest;
        let (id, mut bytes) = (u32::from(stream % 16), Vec::new());
        frame::write(
            &mut bytes,
            if kind < 128 { kind % 11 } else { 0x10 + kind % 4 },
            flags,
            id,
            payload,
        );
        let source = front.place_of(id).and_then(|place| front.streams[place].source);
        let wire = &mut Wire::new(&mut output, if step < 128 { 65_536 } else { 3 }, now);
        match (step % 16, source.unwrap_or(front.current())) {
            (..=6, _) => receive(&mut front, &bytes, wire),
            (7, _) => receive(&mut front, payload, wire),
            (8..=11, source) if source == front.current() => {
                front.take(source, &Frame::new(bytes[3], flags, id, payload), wire);
            }
            (8..=11, source) => {
                let room = front.room_for(source, wire).min(bytes.len());
                front.receive_from(source, &bytes[..room], wire);
            }
            (12, source) => front.lose(source, wire),
            (13, Source::Instance(_)) => front.give_to_session(id),
            (14, _) => now = now + Duration::from_secs(length.into()),
            _ => {
                front.retire_current();
                front = record::decode(&record::encode(&front).unwrap()).unwrap();
            }
        }
        front.flush(wire);
        let around = Circumstances {
            settings: &settings,
            ending: None,
            too_old_at: None,
            has_unsent: false,
            is_short_of_memory: step >= 192,
        };
        match front.conclude(around, wire) {
            Step::Wait(until) => {
                assert!(until.is_none_or(|until| until > wire.now), "it would spin")
            }
            _ => break,
        }
        assert!(front.streams.len() <= 4 && front.sender.window >= 0 && front.granted >= 0);
        assert!(front.streams.is_sorted_by(|first, second| first.id < second.id));
    }
    check_frames(&output);
}

fn receive(front: &mut Front, mut input: &[u8], wire: &mut Wire<'_>) {
    while !input.is_empty() {
        let consumed = front.receive(input, wire);
        assert!(consumed > 0, "it would hang");
        input = &input[consumed..];
    }
}

/// They are whole, and no header block is interrupted.
fn check_frames(mut bytes: &[u8]) {
    let (mut reader, mut is_in_block) = (Reader::default(), false);
    while !bytes.is_empty() {
        let frame = reader.next(&mut bytes, PAYLOAD_LIMIT).unwrap().unwrap();
        assert_eq!(frame.kind == CONTINUATION, is_in_block);
        is_in_block = matches!(frame.kind, HEADERS | CONTINUATION) && !frame.has(END_HEADERS);
    }
    assert!(!is_in_block);
}
