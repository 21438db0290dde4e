//! Fuzzes the TLS record layer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tine_worker::tls::check_records(input));
