//! Fuzzes the front of HTTP/2.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tine_http::h2::check::check(input));
