//! Fuzzes hand-off records.

#![no_main]

#[allow(dead_code)]
#[path = "../../worker/tests/parsers/check/mod.rs"]
mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::records::check(input);
});
