//! Event streams that are sessions, on streams of HTTP/2.

use tine_tests::{Process, raise_descriptor_limit, wait_until};

use super::NO_DEADLINE;
use super::peer::*;
use crate::hand_off::MANY_DESCRIPTORS;
use crate::{fixture, tls};

/// The demo's `/events` on one stream.
struct Ticks {
    stream: u32,
    text: String,
    id: u64,
}

impl Ticks {
    fn open(peer: &mut Peer, stream: u32) -> Self {
        peer.ask(stream, "/events");
        assert_eq!(peer.next_of(stream).kind, HEADERS);
        Self { stream, text: String::new(), id: 0 }
    }

    /// Reads on, with no gap, up to an event from one of `workers`.
    fn await_one_of(&mut self, workers: &[Process], peer: &mut Peer) {
        loop {
            let Some((event, rest)) = self.text.split_once("\n\n") else {
                let frame = peer.next_of(self.stream);
                assert_eq!((frame.kind, frame.flags), (DATA, 0));
                self.text += str::from_utf8(&frame.payload).unwrap();
                continue;
            };
            self.id += 1;
            let pid = event.strip_prefix(&format!("id: {}\ndata: ", self.id)).expect(event);
            let sender = Process(pid.parse().unwrap());
            self.text = rest.to_owned();
            if workers.contains(&sender) {
                return;
            }
        }
    }
}

#[test]
fn a_session_moves_with_its_state_and_ends_cleanly_at_a_stop() {
    for mut server in [fixture("").start(NO_DEADLINE), tls::start(NO_DEADLINE)] {
        let mut peer = Peer::open(&server);
        let mut streams = [1, 3, 5].map(|stream| Ticks::open(&mut peer, stream));
        for _ in 0..5 {
            let old = server.workers();
            server.reload();
            let workers = server.await_workers(2, &old);
            streams.iter_mut().for_each(|ticks| ticks.await_one_of(&workers, &mut peer));
        }
        peer.send(RST_STREAM, 0, 3, &[0, 0, 0, 8]);
        server.await_total("connections", 3);
        server.master.signal(tine_tests::Signal::SIGTERM);
        peer.await_goaway();
        assert!(peer.body(1).is_ok() && peer.body(5).is_ok());
        assert_eq!(server.exit_code(), 0);
    }
}

#[test]
fn hundreds_on_one_connection_move_and_end_with_it() {
    let _turn = MANY_DESCRIPTORS.lock();
    raise_descriptor_limit(4000);
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    for stream in (1..1200).step_by(2) {
        peer.ask(stream, "/events/quiet");
        peer.next_of(stream);
    }
    let old = server.workers();
    server.reload();
    server.await_workers(2, &old);
    server.await_total("connections", 601);
    assert_eq!(server.connect().post("/publish", b"news").unwrap().status, 204);
    for stream in (1..1200).step_by(2) {
        assert_eq!(peer.next_of(stream).payload, b"data: news\n\n");
    }
    drop(peer);
    server.await_total("connections", 0);
}

#[test]
fn they_count_towards_max_connections() {
    let server = fixture("").start("--workers 1 --max-connections 3");
    let mut peer = Peer::open(&server);
    let _open = [1, 3].map(|stream| Ticks::open(&mut peer, stream));
    assert!(peer.get(5, "/events").contains("overloaded"));
    peer.send(RST_STREAM, 0, 1, &[0, 0, 0, 8]);
    wait_until("its place to be free", || server.per_worker("connections") == [2]);
    Ticks::open(&mut peer, 7).await_one_of(&server.workers(), &mut peer);
}

#[test]
fn a_session_sees_its_host_and_all_cookies() {
    let server = fixture("").start("");
    let mut peer = Peer::open(&server);
    let fields = [&fields("/events/cookies")[..], b"\x0f\x11\x03a=1\x0f\x11\x03b=2"].concat();
    peer.send(HEADERS, END_STREAM | END_HEADERS, 1, &fields);
    assert_eq!(peer.await_frame(DATA), b"data: test a=1; b=2\n\n");
}
