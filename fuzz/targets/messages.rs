//! Fuzzes the lines of JSON on the pipes and the control socket.

#![no_main]

#[path = "../../master/tests/messages/check.rs"]
mod check;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::check(input);
});
