//! Clients that send much and ask for nothing.

use std::io::Write;

use tine_tests::Load;

use super::NO_DEADLINE;
use super::moving::reload_and_move;
use super::peer::*;
use crate::fixture;

const ENHANCE_YOUR_CALM: [u8; 4] = [0, 0, 0, 11];
/// Each flood has this many parts, and must be ended well before.
const PARTS: u32 = 20_000;

/// Makes the part for an unused stream id.
type Flood = fn(u32) -> Vec<u8>;

/// A field of 4,000 bytes enters the table, and each further byte repeats it.
fn bomb(stream: u32, repeats: usize) -> Vec<u8> {
    let field = [&b"\x40\x01x\x7f\xa1\x1e"[..], &[b'y'; 4000]].concat();
    let field = if stream == 3 { &field[..] } else { &[] };
    let block = [&fields("/")[..], field, &vec![0xbe; repeats]].concat();
    frame(HEADERS, END_STREAM | END_HEADERS, stream, &block)
}

const FLOODS: [(&str, Flood); 13] = [
    ("resets of what is answered", |id| {
        [request(id, "/"), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])].concat()
    }),
    ("resets behind a byte", |id| {
        let head = frame(HEADERS, END_HEADERS, id, &fields("/hang"));
        [head, frame(DATA, END_STREAM, id, b"x"), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])].concat()
    }),
    ("resets", |id| [request(id, "/hang"), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])].concat()),
    ("provoked resets", |id| [request(id, "/hang"), frame(WINDOW_UPDATE, 0, id, &[0; 4])].concat()),
    ("refused streams", |id| request(id, "/hang")),
    ("empty continuations", |id| frame(if id == 3 { HEADERS } else { CONTINUATION }, 0, 3, b"")),
    ("full continuations", |id| {
        frame(if id == 3 { HEADERS } else { CONTINUATION }, 0, 3, &[0x82; 500])
    }),
    ("pings", |_| frame(PING, 0, 0, &[0; 8])),
    ("settings", |id| frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 1, id as u8])),
    ("empty data", |_| frame(DATA, 0, 1, b"")),
    ("priorities", |id| frame(PRIORITY, 0, id, &[0; 5])),
    ("one bomb", |id| bomb(id, if id == 3 { 12_000 } else { 0 })),
    ("many small bombs", |id| bomb(id, 60)),
];

#[test]
fn each_flood_is_ended_under_a_cap_on_memory_while_others_are_served() {
    let server = fixture("").start(&format!("--workers 1 --body-timeout 10m {NO_DEADLINE}"));
    let (worker, load) = (server.workers()[0], Load::start(server.target, 2, 1));
    for (name, flood) in FLOODS {
        let mut peer = Peer::open(&server);
        peer.begin_post(1, "/upload");
        let bytes: Vec<_> = (1..=PARTS).flat_map(|part| flood(2 * part + 1)).collect();
        // The server may close before it has read all.
        let _ = peer.connection.0.get_mut().write_all(&bytes);
        assert_eq!(peer.await_frame(GOAWAY)[4..8], ENHANCE_YOUR_CALM, "{name}");
        assert!(worker.peak_memory() < 64 << 20, "{name}: {} bytes", worker.peak_memory());
        load.await_progress();
    }
    load.assert_unharmed();
}

#[test]
fn small_window_updates_and_calls_that_time_out_are_no_flood() {
    let server = fixture("").start(NO_DEADLINE);
    let mut peer = Peer::open(&server);
    peer.ask(1, "/bytes?n=100000000000");
    peer.await_data(FIRST_WINDOW);
    let updates =
        [0, 1].map(|stream| frame(WINDOW_UPDATE, 0, stream, &4096_u32.to_be_bytes())).concat();
    for _ in 0..1000 {
        peer.connection.send(updates.repeat(12));
        peer.await_data(12 * 4096);
    }

    let mut peer = Peer::open(&server);
    for round in 0..4 {
        let streams = (1000 * round..1000 * (round + 1)).map(|number| 2 * number + 1);
        streams.clone().for_each(|stream| peer.ask(stream, "/hang"));
        peer.ping();
        // The client's timeout.
        std::thread::sleep(std::time::Duration::from_millis(150));
        streams.for_each(|stream| peer.send(RST_STREAM, 0, stream, &[0, 0, 0, 8]));
    }
    assert_eq!(peer.get(8001, "/"), "Hello, World!");
}

#[test]
fn a_move_does_not_refill_the_allowance() {
    let server = fixture("").start(&format!("--workers 1 {NO_DEADLINE}"));
    let (mut peer, pings) = (Peer::open(&server), frame(PING, ACK, 0, &[0; 8]).repeat(2800));
    peer.connection.send(&pings);
    peer.ping();
    reload_and_move(&server);
    peer.connection.send(&pings);
    assert_eq!(peer.await_frame(GOAWAY)[4..8], ENHANCE_YOUR_CALM);
}

#[test]
fn responses_that_nobody_reads_take_bounded_memory() {
    let server = fixture("").start(&format!("--workers 1 --body-timeout 1s {NO_DEADLINE}"));
    let (worker, mut peer) = (server.workers()[0], Peer::open(&server));
    peer.send(SETTINGS, 0, 0, &[0, 4, 0x7f, 0xff, 0xff, 0xff]);
    peer.send(WINDOW_UPDATE, 0, 0, &[0x7f, 0, 0, 0]);
    (0..200).for_each(|number| peer.ask(2 * number + 1, "/bytes?n=100000000000"));
    server.await_log("stopped reading");
    assert!(worker.peak_memory() < 64 << 20, "{} bytes", worker.peak_memory());
}
