//! Fuzzes WebSocket frames, against tungstenite.

#![no_main]

#[allow(dead_code)]
#[path = "../../worker/tests/parsers/check/mod.rs"]
mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::frames::check(input);
});
