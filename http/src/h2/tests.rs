use std::time::Duration;

use proptest::prelude::*;
use tine_shared::{Moment, record};

use super::check::check;
use super::frame::{self, *};
use super::hpack::Table;
use super::{Circumstances, Front, Limits, SavedFront, Source, Wire};
use crate::session::format_1::holds_encoded;

const SEED: &[u8] = include_bytes!("../../../fuzz/seeds/http2/exchange");

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn nothing_that_arrives_breaks_the_front(changes in prop::collection::vec((0..SEED.len(), any::<u8>()), 0..6)) {
        let mut script = SEED.to_vec();
        for (place, byte) in changes {
            script[place] = byte;
        }
        check(&script);
    }
}

fn rewritten(table: &mut Table, block: &[u8]) -> Result<Vec<u8>, Code> {
    let mut out = Vec::new();
    table.rewrite(block, &mut out, 1000, 4000).map(|_| out)
}

/// The requests of RFC 7541, C.4.
#[test]
fn entries_of_the_table_become_literals() {
    let table = &mut Table::default();
    rewritten(table, b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff")
        .unwrap();
    assert_eq!(
        rewritten(table, b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf").unwrap(),
        b"\x82\x86\x84\x01\x0fwww.example.com\x0f\x09\x86\xa8\xeb\x10\x64\x9c\xbf"
    );
    let third = b"\x82\x87\x85\xbf\x40\x88\x25\xa8\x49\xe9\x5b\xa9\x7d\x7f\x89\x25\xa8\x49\xe9\x5b\xb8\xe8\xb4\xbf";
    rewritten(table, third).unwrap();
    assert_eq!(
        rewritten(table, b"\xbe\xbf").unwrap(),
        b"\x00\x0acustom-key\x0ccustom-value\x0f\x09\x08no-cache"
    );
    // They take 164 bytes, so one byte less evicts the oldest.
    assert!(rewritten(table, b"\x3f\x85\x01\xc0").is_ok());
    assert_eq!(rewritten(table, b"\x3f\x84\x01\xc0"), Err(Code::COMPRESSION_ERROR));
}

#[test]
fn a_field_that_is_never_to_be_indexed_stays_so() {
    let table = &mut Table::default();
    let out = rewritten(table, b"\x40\x01a\x01b\x1f\x2f\x06secret").unwrap();
    assert_eq!(out, b"\x00\x01a\x01b\x10\x01a\x06secret");
}

#[test]
fn padding_of_zeros_is_refused() {
    assert!(rewritten(&mut Table::default(), b"\x41\x81\x1f").is_ok());
    assert_eq!(rewritten(&mut Table::default(), b"\x41\x81\x18"), Err(Code::COMPRESSION_ERROR));
}

#[test]
fn a_client_that_ignores_the_ping_gets_the_second_goaway_all_the_same() {
    let (mut output, start, settings) = (Vec::new(), Moment::default(), Default::default());
    let wire = &mut Wire::new(&mut output, 1000, start);
    let mut front = in_mid_life(wire);
    front.receive(&[0xbe], wire);
    let around = Circumstances {
        settings: &settings,
        ending: None,
        too_old_at: Some(start),
        has_unsent: false,
    };
    front.conclude(around, wire);
    for (seconds, stream, is_taken) in [(29, 9, true), (30, 11, true), (30, 13, false)] {
        let (mut request, now) = (Vec::new(), start + Duration::from_secs(seconds));
        write_block(&mut request, stream, b"\x82\x86\x84", true);
        assert_eq!(
            front.receive(&request, &mut Wire::new(&mut output, 0, now)).opened.is_some(),
            is_taken
        );
    }
}

/// A front with every kind of state: a table, an old instance, a session, held data and trailers,
/// and half a frame in half a block.
fn in_mid_life(wire: &mut Wire<'_>) -> Front {
    let mut front = Front::new(Limits { streams: 9, head: 1000, window: 70_000 }, wire);
    let mut input = PREFACE.to_vec();
    write_settings(&mut input, &[(INITIAL_WINDOW_SIZE, 2)]);
    write_block(&mut input, 1, b"\x82\x86\x84\x41\x04test\x40\x01a\x01b", true);
    write_block(&mut input, 3, b"\x82\x86\x84\xbf", true);
    write_block(&mut input, 5, b"\x83\x86\x84\xbf", false);
    frame::write(&mut input, HEADERS, END_STREAM, 7, b"\x82\x86");
    input.extend([0, 0, 2, CONTINUATION, END_HEADERS, 0, 0, 0, 7, 0x84]);
    while !input.is_empty() {
        input.drain(..front.receive(&input, wire).consumed);
    }
    write_block(&mut input, 1, b"\x88", false);
    frame::write(&mut input, DATA, 0, 1, b"answer");
    write_block(&mut input, 1, b"\x00\x01t\x01u", true);
    write_block(&mut input, 3, b"\x88", false);
    front.receive_from(Source::Instance(1), &input, wire);
    front.give_to_session(3, wire);
    front.retire_current(wire);
    front
}

/// **Never change the sample.**
#[test]
fn the_stored_front_goes_on() {
    let (sample, mut output) = (include_bytes!("../session/format_1/http2.cbor"), Vec::new());
    let front = in_mid_life(&mut Wire::new(&mut Vec::new(), 1000, Moment::default()));
    let attachments = vec![Source::Instance(1), Source::Session(3)];
    let written = record::encode(&SavedFront { front, attachments }).unwrap();
    assert!(holds_encoded(&written, sample));

    let SavedFront { mut front, attachments }: SavedFront = record::decode(sample).unwrap();
    let (wire, mut input) = (&mut Wire::new(&mut output, 1000, Moment::default()), vec![0xbe]);
    write_window_update(&mut input, 1, 10);
    assert_eq!(front.receive(&input, wire).opened, Some(7));
    assert!(front.outbox(Source::Instance(7)).unwrap().ends_with(b"\x82\x86\x84\x00\x01a\x01b"));
    front.flush(wire);
    front.receive_from(attachments[1], b"ev", wire);
    front.lose(attachments[0], wire);
    let mut expected = Vec::new();
    frame::write(&mut expected, DATA, 0, 1, b"swer");
    write_block(&mut expected, 1, b"\x00\x01t\x01u", true);
    frame::write(&mut expected, DATA, 0, 3, b"ev");
    write_reset(&mut expected, 5, Code::INTERNAL_ERROR);
    assert_eq!(output, expected);
}
