//! Inputs that are nearly right, since those reach deepest.

use ciborium::Value;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tine_shared::record;

use crate::check::records::samples;

/// Leaves half of the inputs alone, and in the others replaces, adds or removes a few bytes.
fn damaged(
    inputs: impl Strategy<Value = Vec<u8>>,
    telling: &'static [u8],
) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop::option::weighted(0.7, prop_oneof![3 => select(telling), 1 => any::<u8>()]);
    let edits = prop_oneof![Just(Vec::new()), vec((any::<Index>(), 0..2_usize, byte), 1..4)];
    (inputs, edits).prop_map(|(mut input, edits)| {
        for (place, removed, added) in edits {
            let start = place.index(input.len() + 1);
            input.splice(start..input.len().min(start + removed), added);
        }
        input
    })
}

/// Mostly the first of `choices`.
fn usually(choices: &'static [&'static str]) -> impl Strategy<Value = &'static str> {
    prop_oneof![3 => Just(choices[0]), 1 => select(choices)]
}

/// Pipelined requests, with the spellings that parsers are known to disagree about.
pub fn requests() -> impl Strategy<Value = Vec<u8>> {
    let method = usually(&["POST", "GET", "HEAD", "OPTIONS", "CONNECT", "get", "|PUT", "\nA-B"]);
    let target = usually(&[
        "/",
        "/a?b?c",
        "/a#b",
        "/?a#b",
        "//a/../%2f",
        "/é",
        "*",
        "a:1",
        "http://a",
        "http://a?b/c",
        "HTTPS://a:1/b?",
        "http://u@a/b",
        "http://a#b/c",
        "/a\\b",
    ]);
    let version = usually(&["1.1", "1.1", "1.0", "1.0|Connection: keep-alive", "1.1\nX: y"]);
    let field = usually(&[
        "",
        "X: y|",
        "X:|",
        "X: y\n",
        "X: y| Content-Length: 1|",
        "Content-Length: 0|",
        "Transfer-Encoding: identity|",
        "Transfer-Encoding:|",
        "Expect: 100-continue|",
        "Connection: close|",
        "Connection: upgrade|Upgrade: h2c|",
        "Content_Length: 3|",
    ]);
    let request = (method, target, version, field, body()).prop_map(
        |(method, target, version, field, body)| {
            format!("{method} {target} HTTP/{version}\r\nHost: a\r\n{field}{body}")
                .replace('|', "\r\n")
        },
    );
    damaged(
        vec(request, 1..5).prop_map(|all| all.concat().into_bytes()),
        b"\r\n \t\0\x0b:;,#?\"019aF",
    )
}

/// The field that frames a body, the end of the head, and the body.
fn body() -> impl Strategy<Value = String> {
    let content = || {
        select(&["x", "hello", "\r\n", "0\r\n\r\n", "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n"][..])
    };
    let length =
        usually(&["N", "00N", "\tN ", "+N", "N, N", "N|Content-Length: N", "0|content-length: N"]);
    let sized = (length, content()).prop_map(|(length, content)| {
        format!("Content-Length: {}||{content}", length.replace('N', &content.len().to_string()))
    });
    let extension = || usually(&["", ";a", " ", "\t; a = b", ";a=\"b;\\\"\"", ";a=\"|\"", ";\n"]);
    let chunk = (usually(&["", "0", "000000000000000"]), extension(), content()).prop_map(
        |(zeroes, extension, content)| format!("{zeroes}{:X}{extension}|{content}|", content.len()),
    );
    let coding = usually(&[
        "chunked",
        "Chunked ",
        ",chunked",
        "chunked,",
        "gzip, chunked",
        "chunked|Content-Length: 3",
    ]);
    let trailer = usually(&["", "A: b|", "Content-Length: 5|", "A: b\n", " b|", "GET / HTTP/1.1|"]);
    let chunked = (coding, vec(chunk, 0..3), extension(), trailer).prop_map(
        |(coding, chunks, extension, trailer)| {
            format!("Transfer-Encoding: {coding}||{}0{extension}|{trailer}|", chunks.concat())
        },
    );
    prop_oneof![Just("|".to_owned()), sized, chunked]
}

/// `width` is how many bytes the length takes at least, beyond the second of the frame.
fn frame(first_byte: u8, payload: &[u8], mask: [u8; 4], width: usize) -> Vec<u8> {
    let length = match (payload.len(), width) {
        (short @ 0..126, 0) => vec![0x80 | short as u8],
        (medium, 0..=2) => [&[0xfe], &(medium as u16).to_be_bytes()[..]].concat(),
        (long, _) => [&[0xff], &(long as u64).to_be_bytes()[..]].concat(),
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte].into_iter().chain(length).chain(mask).chain(masked).collect()
}

/// A client's messages: whole, in fragments around a control frame, and at the size limit.
pub fn frames() -> impl Strategy<Value = Vec<u8>> {
    let content = prop_oneof![
        8 => any::<String>().prop_map(|text| (0x1, text.into_bytes())),
        4 => (Just(0x2), vec(any::<u8>(), 0..140)),
        1 => (998..1003_usize).prop_map(|length| (0x2, vec![0; length])),
        1 => (0..16_u8, vec(any::<u8>(), 0..4)),
        1 => (998..1017_u16).prop_map(|code| (0x8, code.to_be_bytes().to_vec())),
    ];
    let message =
        (content, any::<(Option<Index>, [u8; 4])>(), select(&[0, 0, 2, 8][..]), 0x89..=0x8a_u8)
            .prop_map(|((opcode, payload), (cut, mask), width, control)| {
                let frame = |first_byte, payload| frame(first_byte, payload, mask, width);
                match cut.map(|cut| payload.split_at(cut.index(payload.len() + 1))) {
                    None => frame(0x80 | opcode, &payload),
                    Some((first, last)) => {
                        [frame(opcode, first), frame(control, b"?"), frame(0x80, last)].concat()
                    }
                }
            });
    damaged(
        vec(message, 1..6).prop_map(|all| all.concat()),
        b"\x00\x01\x7e\x7f\x80\x88\xc3\xfe\xff",
    )
}

/// A message of the hand-off queue: a true record with some values changed, or any bytes.
pub fn records() -> impl Strategy<Value = Vec<u8>> {
    let number = prop_oneof![select(&[0, 1, 255, 256, 0xffff_ffff, u64::MAX][..]), any::<u64>()];
    let changed = (select(samples().to_vec()), vec((any::<Index>(), number), 0..4));
    let changed = changed.prop_map(|(sample, changes)| {
        let mut message = Value::serialized(&[sample]).unwrap();
        for (place, number) in changes {
            let mut count = 0;
            visit(&mut message, &mut |_| count += 1);
            let mut places = (0..count).map(|index| index == place.index(count));
            visit(&mut message, &mut |leaf| {
                if places.next() == Some(true) {
                    change(leaf, number);
                }
            });
        }
        record::encode(&message).unwrap()
    });
    // The heads of CBOR's longest numbers, strings, lists and maps, and of its endless ones.
    let telling = b"\x00\x1b\x3b\x5b\x5f\x7b\x9b\x9f\xbb\xbf\xf6\xff";
    damaged(prop_oneof![20 => changed, 1 => vec(any::<u8>(), 0..100)], telling)
}

/// Calls `action` with each plain value, those of nested CBOR included.
fn visit(value: &mut Value, action: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, action)),
        Value::Map(fields) => fields.iter_mut().for_each(|(_, field)| visit(field, action)),
        Value::Bytes(bytes) => match record::decode(bytes) {
            Ok(mut nested @ Value::Map(_)) => {
                visit(&mut nested, action);
                *bytes = record::encode(&nested).unwrap();
            }
            Ok(_) | Err(_) => action(value),
        },
        _ => action(value),
    }
}

fn change(leaf: &mut Value, number: u64) {
    match leaf {
        Value::Bool(flag) => *flag = !*flag,
        Value::Bytes(bytes) if number.is_multiple_of(2) => bytes.truncate(number as usize % 200),
        Value::Bytes(bytes) => drop(bytes.splice(..0, b"\r\n".repeat(number as usize % 600))),
        Value::Text(_) => *leaf = Value::Null,
        _ => *leaf = number.into(),
    }
}
