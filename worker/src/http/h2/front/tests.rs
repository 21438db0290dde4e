use std::time::Duration;

use proptest::prelude::*;
use tine_shared::{Moment, record};

use super::check::check;
use super::{Circumstances, Front, Limits, Source, Wire};
use crate::http::h2::SavedHttp2;
use crate::http::h2::frame::{self, *};
use crate::http::h2::hpack::{self, Table};
use crate::http::stream::session::format_1::holds_encoded;

const SEED: &[u8] = include_bytes!("../../../../../fuzz/seeds/http2/exchange");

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

fn text_of(fields: &[u8]) -> String {
    hpack::fields(fields)
        .map(|(name, value)| format!("{}={} ", name.escape_ascii(), value.escape_ascii()))
        .collect()
}

fn decoded(table: &mut Table, block: &[u8]) -> Result<String, Code> {
    let mut out = Vec::new();
    table.decode(block, &mut out, 1000, 4000).map(|_| text_of(&out))
}

/// The requests of RFC 7541, C.4.
#[test]
fn the_table_is_kept_from_block_to_block() {
    let table = &mut Table::default();
    decoded(table, b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff")
        .unwrap();
    assert_eq!(
        decoded(table, b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf").unwrap(),
        ":method=GET :scheme=http :path=/ :authority=www.example.com cache-control=no-cache "
    );
    let third = b"\x82\x87\x85\xbf\x40\x88\x25\xa8\x49\xe9\x5b\xa9\x7d\x7f\x89\x25\xa8\x49\xe9\x5b\xb8\xe8\xb4\xbf";
    decoded(table, third).unwrap();
    assert_eq!(
        decoded(table, b"\xbe\xbf").unwrap(),
        "custom-key=custom-value cache-control=no-cache "
    );
    // They take 164 bytes, so one byte less evicts the oldest.
    assert!(decoded(table, b"\x3f\x85\x01\xc0").is_ok());
    assert_eq!(decoded(table, b"\x3f\x84\x01\xc0"), Err(Code::COMPRESSION_ERROR));
}

#[test]
fn a_sensitive_field_is_never_to_be_indexed() {
    let mut out = Vec::new();
    hpack::encode_field(&mut out, "a", b"secret", true);
    assert_eq!(out, b"\x10\x01a\x06secret");
}

#[test]
fn padding_of_zeros_is_refused() {
    assert!(decoded(&mut Table::default(), b"\x41\x81\x1f").is_ok());
    assert_eq!(decoded(&mut Table::default(), b"\x41\x81\x18"), Err(Code::COMPRESSION_ERROR));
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
        is_short_of_memory: false,
    };
    front.conclude(around, wire);
    for (seconds, stream, is_taken) in [(29, 9, true), (30, 11, true), (30, 13, false)] {
        let (mut request, now) = (Vec::new(), start + Duration::from_secs(seconds));
        write_block(&mut request, stream, b"\x82\x86\x84", true);
        front.receive(&request, &mut Wire::new(&mut output, 0, now));
        assert_eq!(front.last_taken == stream, is_taken);
    }
}

/// A front with every kind of state: a table, an old instance, a session, held data and trailers,
/// and half a frame in half a block.
fn in_mid_life(wire: &mut Wire<'_>) -> Front {
    let mut front = Front::new(Limits { streams: 9, head: 1000 }, Moment::default(), wire);
    let mut input = PREFACE.to_vec();
    write_settings(&mut input, &[(INITIAL_WINDOW_SIZE, 2)]);
    write_block(&mut input, 1, b"\x82\x86\x84\x41\x04test\x40\x01a\x01b", true);
    write_block(&mut input, 3, b"\x82\x86\x84\xbf", true);
    write_block(&mut input, 5, b"\x83\x86\x84\xbf", false);
    frame::write(&mut input, HEADERS, END_STREAM, 7, b"\x82\x86");
    input.extend([0, 0, 2, CONTINUATION, END_HEADERS, 0, 0, 0, 7, 0x84]);
    input.drain(..front.receive(&input, wire));
    write_block(&mut input, 1, b"\x88", false);
    frame::write(&mut input, DATA, 0, 1, b"answer");
    write_block(&mut input, 1, b"\x00\x01t\x01u", true);
    write_block(&mut input, 3, b"\x88", false);
    front.receive_from(front.current(), &input, wire);
    front.give_to_session(3);
    front.retire_current();
    front
}

/// **Never change the sample.**
#[test]
fn the_stored_front_goes_on() {
    let (sample, mut output) = (include_bytes!("format_1.cbor"), Vec::new());
    let front = in_mid_life(&mut Wire::new(&mut Vec::new(), 1000, Moment::default()));
    let attachments = vec![Source::Instance(0), Source::Session(3)];
    let written = record::encode(&SavedHttp2 { front, attachments }).unwrap();
    assert!(holds_encoded(&written, sample));

    let SavedHttp2 { mut front, attachments }: SavedHttp2 = record::decode(sample).unwrap();
    let (wire, mut input) = (&mut Wire::new(&mut output, 1000, Moment::default()), vec![0xbe]);
    write_window_update(&mut input, 1, 10);
    front.receive(&input, wire);
    assert_eq!(
        text_of(&front.current.outbox[HEAD_SIZE..]),
        ":method=GET :scheme=http :path=/ a=b "
    );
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
