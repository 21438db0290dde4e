//! Fuzzes the front of HTTP/2.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tine_worker::check_http_2(input));
