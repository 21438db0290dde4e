//! A connection moves at once, and its running streams finish where they are.

use std::time::{Duration, Instant};

use tine_tests::Signal::SIGKILL;
use tine_tests::{Process, Server, assert_contains, wait_until};

use super::NO_DEADLINE;
use super::peer::*;
use crate::hand_off::hand_offs;
use crate::{fixture, tls};

/// Reloads a server with one worker, and waits until that has given its connections away.
pub fn reload_and_move(server: &Server) -> Process {
    let moved = hand_offs(server, "moved");
    server.reload();
    wait_until("the move", || hand_offs(server, "moved") > moved);
    server.workers()[0]
}

fn in_plain_text_and_over_tls(flags: &str, test: impl Fn(Server)) {
    let flags = format!("--workers 1 {flags}");
    test(fixture("").start(&flags));
    test(tls::start(&flags));
}

#[test]
fn new_streams_reach_each_generation_while_old_ones_finish_in_theirs() {
    in_plain_text_and_over_tls(NO_DEADLINE, |mut server| {
        let (mut peer, mut workers) = (Peer::open(&server), server.workers());
        for stream in [1, 5, 9] {
            peer.begin_post(stream, "/echo");
            peer.send(DATA, 0, stream, b"begun, ");
            peer.ping();
            workers.push(reload_and_move(&server));
            assert_eq!(Some(&peer.worker(stream + 2)), workers.last());
        }
        for (stream, worker) in [1, 5, 9].into_iter().zip(&workers) {
            assert!(worker.exists());
            peer.send(DATA, END_STREAM, stream, b"and ended");
            assert_eq!(peer.body(stream).unwrap(), "begun, and ended");
            wait_until("its worker to leave", || !worker.exists());
        }
        assert_eq!(hand_offs(&server, "unmovable"), 0.0);
        assert_eq!(server.stop(), 0);
    });
}

#[test]
fn the_clients_table_half_a_frame_and_half_a_block_move() {
    in_plain_text_and_over_tls(NO_DEADLINE, |server| {
        let mut peer = Peer::open(&server);
        // The path enters the table, as entry 62.
        peer.send(HEADERS, END_STREAM | END_HEADERS, 1, b"\x82\x86\x01\x04test\x44\x07/whoami");
        assert_contains(&peer.body(1).unwrap(), "\"generation\":1");
        let rest = frame(CONTINUATION, END_HEADERS, 3, b"st\xbe");
        peer.send(HEADERS, END_STREAM, 3, b"\x82\x86\x01\x04te");
        peer.connection.send(&rest[..10]);
        let old = server.workers();
        server.reload();
        server.await_workers(1, &old);
        peer.connection.send(&rest[10..]);
        assert_contains(&peer.body(3).unwrap(), "\"generation\":2");
    });
}

#[test]
fn a_response_that_waits_for_its_window_goes_on_over_reloads_and_a_stop() {
    in_plain_text_and_over_tls(NO_DEADLINE, |mut server| {
        let mut peer = Peer::open(&server);
        peer.ask(1, "/large");
        peer.await_data(FIRST_WINDOW);
        for _ in 0..3 {
            reload_and_move(&server);
            peer.take(4 << 20);
        }
        server.begin_stop(tine_tests::Signal::SIGTERM);
        peer.await_goaway();
        peer.take((4 << 20) - FIRST_WINDOW);
        drop(peer);
        assert_eq!(server.exit_code(), 0);
    });
}

/// Leaves stream 1 in a retiring worker, which it returns, and stream 3 in the current one.
fn split_over_two_workers(server: &Server) -> (Peer, Process) {
    let (mut peer, old) = (Peer::open(server), server.workers()[0]);
    peer.begin_post(1, "/upload");
    peer.ping();
    reload_and_move(server);
    peer.ask(3, "/gated");
    peer.ping();
    (peer, old)
}

fn assert_only_the_first_stream_is_reset(server: &Server, mut peer: Peer) {
    assert_eq!(peer.body(1), Err(INTERNAL_ERROR));
    server.site.write("go", "");
    assert_eq!(peer.body(3).unwrap(), "passed");
    assert_eq!(peer.get(101, "/"), "Hello, World!");
}

#[test]
fn an_old_worker_that_is_killed_takes_only_its_own_streams() {
    in_plain_text_and_over_tls("", |server| {
        let (peer, old) = split_over_two_workers(&server);
        old.signal(SIGKILL);
        assert_only_the_first_stream_is_reset(&server, peer);
    });
}

#[test]
fn retire_timeout_cuts_only_the_old_streams_and_says_so() {
    let server = fixture("").start("--workers 1 --retire-timeout 2s");
    let (peer, _) = split_over_two_workers(&server);
    assert_only_the_first_stream_is_reset(&server, peer);
    server.await_log("cut 1 request");
}

#[test]
fn a_frozen_old_worker_holds_up_neither_settings_nor_uploads() {
    let server = fixture("").start(&format!("--workers 1 --worker-timeout off {NO_DEADLINE}"));
    let (mut peer, old) = split_over_two_workers(&server);
    old.freeze();
    peer.find(|frame| frame.kind == SETTINGS);
    peer.send(SETTINGS, 0, 0, &[0, 4, 0, 1, 0, 0]);
    peer.find(|frame| frame.kind == SETTINGS);
    peer.begin_post(5, "/upload");
    assert_eq!(peer.upload(&[1, 5], &[0; 2 << 20], Duration::from_secs(1)), 1);
    assert_contains(&peer.body(5).unwrap(), "2097152");
    old.signal(SIGKILL);
    assert_only_the_first_stream_is_reset(&server, peer);
}

#[test]
fn an_old_worker_is_free_once_its_client_cancels_or_leaves() {
    for leaves in [false, true] {
        let server = fixture("").start(&format!("--workers 1 --body-timeout 10m {NO_DEADLINE}"));
        let (mut peer, old) = split_over_two_workers(&server);
        peer.send(RST_STREAM, 0, if leaves { 3 } else { 1 }, &[0, 0, 0, 8]);
        let _kept = (!leaves).then_some(peer);
        wait_until("the old worker to leave", || !old.exists());
    }
}

#[test]
fn recycling_and_scaling_down_keep_the_connections() {
    let server = fixture("").start("--workers 3 --max-requests 20");
    let mut peers: Vec<_> = (0..6).map(|_| Peer::open(&server)).collect();
    peers.iter_mut().for_each(|peer| peer.begin_post(1, "/echo"));
    server.await_total("active_requests", 6);
    let (first, mut stream) = (server.workers(), 1);
    assert_eq!(server.ctl("scale 1").code, 0);
    wait_until("a later worker to answer all", || {
        stream += 2;
        peers.iter_mut().all(|peer| !first.contains(&peer.worker(stream)))
    });
    for peer in &mut peers {
        peer.send(DATA, END_STREAM, 1, b"whole");
        assert_eq!(peer.body(1).unwrap(), "whole");
    }
}

#[test]
fn the_age_of_a_connection_counts_across_moves() {
    let server = fixture("").start("--workers 1 --max-connection-age 2s");
    let (began, mut peer) = (Instant::now(), Peer::open(&server));
    peer.get(1, "/");
    std::thread::scope(|scope| {
        let client = scope.spawn(|| peer.await_goaway());
        wait_until("the GOAWAY", || server.try_reload().is_ok() && client.is_finished());
    });
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[test]
fn busy_connections_that_the_receiver_has_no_descriptors_for_wait_where_they_are() {
    tine_tests::raise_descriptor_limit(2000);
    let site = fixture("");
    let limited = ["prlimit", "--nofile=1024:1024", "./app"];
    let server =
        site.spawn(&mut site.wrapped(&limited, &format!("--workers 1 {NO_DEADLINE}"))).ready();
    let mut peers: Vec<_> = (0..650).map(|_| Peer::open(&server)).collect();
    peers.iter_mut().for_each(|peer| peer.ask(1, "/poll"));
    server.await_total("active_requests", 650);
    let (old, new) = (server.workers()[0], reload_and_move(&server));
    server.site.write("go", "");
    peers.iter_mut().for_each(|peer| assert_eq!(peer.body(1).unwrap(), "polled"));
    wait_until("the old worker to leave", || !old.exists());
    peers.iter_mut().for_each(|peer| assert_eq!(peer.worker(3), new));
}

#[test]
fn a_stream_that_a_crash_cuts_is_reset_and_counted() {
    let server = fixture("").start(&format!("--workers 1 {NO_DEADLINE}"));
    let (mut peer, old) = (Peer::open(&server), server.workers()[0]);
    peer.ask(1, "/events/own");
    peer.await_frame(DATA);
    reload_and_move(&server);
    old.signal(SIGKILL);
    assert_eq!(peer.body(1), Err(INTERNAL_ERROR));
    assert_eq!(server.metric("tine_http2_streams_cut_total"), 1.0);
    server.await_log("resetting 1 stream of HTTP/2 whose worker has gone");
}

#[test]
fn a_finite_event_stream_that_finishes_in_its_old_worker_is_not_counted_as_unmovable() {
    let server = fixture("").start(&format!("--workers 1 {NO_DEADLINE}"));
    let (mut peer, old) = (Peer::open(&server), server.workers()[0]);
    peer.ask(1, "/events/finite");
    peer.await_frame(DATA);
    reload_and_move(&server);
    server.site.write("go", "");
    assert_eq!(peer.body(1).unwrap(), "data: part\n\n");
    wait_until("the old worker to leave", || !old.exists());
    assert_eq!(hand_offs(&server, "unmovable"), 0.0);
}
