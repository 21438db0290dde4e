//! One connection cannot take a worker's memory, and a stream that waits holds up no other.

use std::time::Duration;

use tine_tests::{PATIENCE, Server};

use super::NO_DEADLINE;
use super::peer::*;
use crate::fixture;

/// A server that opens no window for this long holds its client back.
const HELD_BACK: Duration = Duration::from_secs(1);

fn streams(count: u32) -> Vec<u32> {
    (0..count).map(|number| 2 * number + 1).collect()
}

fn capped_at_1_gib(flags: &str) -> Server {
    let site = fixture("");
    let command = ["prlimit", "--data=1073741824", "./app"];
    site.spawn(&mut site.wrapped(&command, &format!("--workers 1 {flags}"))).ready()
}

/// One message of gRPC, with its prefix.
fn message(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32 - 5).to_be_bytes(), &vec![b'x'; length - 5]].concat()
}

#[test]
fn a_thousand_unread_responses_harm_no_bystander() {
    for ask in [Peer::ask, Peer::call] {
        let server = capped_at_1_gib("");
        let (mut hoarder, worker) = (Peer::open(&server), server.workers()[0]);
        for stream in streams(1000) {
            ask(&mut hoarder, stream, "/medium");
        }
        hoarder.ping();
        assert_eq!(server.get("/medium").body.len(), 3 << 20);
        assert_eq!(Peer::open(&server).worker(1), worker);
        assert!(worker.peak_memory() < 150 << 20, "{}", worker.peak_memory());
    }
}

#[test]
fn bodies_whose_echoes_are_unread_stay_within_max_buffered() {
    for (begin, path) in [
        (Peer::begin_post as fn(&mut Peer, u32, &str), "/echo"),
        (Peer::begin_call, "/test.Service/echo"),
    ] {
        let server = capped_at_1_gib("--max-buffered 32MiB");
        let (mut hoarder, worker) = (Peer::open(&server), server.workers()[0]);
        for stream in streams(200) {
            begin(&mut hoarder, stream, path);
        }
        assert!(hoarder.upload(&streams(200), &message(3 << 20), HELD_BACK) < 20);
        assert_eq!(server.connect().post("/echo", &[0; 3 << 20]).unwrap().status, 200);
        assert!(worker.peak_memory() < 150 << 20, "{}", worker.peak_memory());
    }
}

#[test]
fn many_large_uploads_wait_for_their_turn() {
    let server = fixture("").start("--workers 1 --max-buffered 16MiB --queue-timeout 1m");
    let (mut peer, uploads) = (Peer::open(&server), streams(96));
    uploads.iter().for_each(|&stream| peer.begin_post(stream, "/hold"));
    server.site.write("go", "");
    assert_eq!(peer.upload(&uploads, &[0; 2_000_000], PATIENCE), 96);
    uploads.iter().for_each(|&stream| assert_eq!(peer.body(stream).unwrap(), "2000000"));
}

#[test]
fn uploads_that_their_handlers_leave_unread_neither_time_out_nor_hold_up_another() {
    let server = fixture("").start(&format!("--workers 1 --body-timeout 1s {NO_DEADLINE}"));
    let (mut peer, paused) = (Peer::open(&server), streams(40));
    paused.iter().for_each(|&stream| peer.begin_post(stream, "/read-late"));
    assert_eq!(peer.upload(&paused, &[0; FIRST_WINDOW], PATIENCE), 40);
    peer.begin_post(101, "/echo");
    peer.send(DATA, END_STREAM, 101, b"small");
    assert_eq!(peer.body(101).unwrap(), "small");
    server.site.write("go", "");
    paused.iter().for_each(|&stream| assert_eq!(peer.body(stream).unwrap(), "65535"));
}

#[test]
fn thousands_of_tiny_frames_wait_for_a_handler_that_reads_late() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    peer.begin_post(1, "/read-late");
    (0..3000).for_each(|_| peer.send(DATA, 0, 1, &[0; 20]));
    peer.send(DATA, END_STREAM, 1, b"");
    assert_eq!(peer.get(3, "/"), "Hello, World!");
    server.site.write("go", "");
    assert_eq!(peer.body(1).unwrap(), "60000");
}

#[test]
fn a_paused_download_is_reset_alone() {
    let server = fixture("").start(&format!("--body-timeout 1s {NO_DEADLINE}"));
    let mut peer = Peer::open(&server);
    peer.send(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
    peer.ask(1, "/large");
    peer.ask(3, "/poll");
    assert_eq!(peer.body(1), Err(CANCEL));
    server.site.write("go", "");
    assert_eq!(peer.body(3).unwrap(), "polled");
}
