//! WebSockets and event streams byte by byte, on a simulated connection.

use std::time::Duration;

use http::StatusCode;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Simulation;
use crate::http::Http;
use crate::http::app::App;
use crate::http::h1::tests::{app_with, cuts, play, seeded, transcript};
use crate::http::refusal::Refusal;
use crate::http::router::Router;
use crate::http::stream::session::{Client, Event, Message, Session};

const HANDSHAKE: &str = "GET /ws/red HTTP/1.1\r\nHost: a\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

#[derive(Default, Serialize, Deserialize)]
struct Counter(u64);

impl Session for Counter {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.set_timer(Duration::from_secs(7));
    }

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        self.0 += 1;
        client.send(format!("{} {}", self.0, client.request().param::<String>("room").unwrap()));
        client.send(message);
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        self.0 += 1;
        client.send_event(Event::new("tick").id(self.0));
        self.open(client);
    }
}

fn connect() -> Simulation<Http> {
    let router = || {
        Router::new()
            .websocket("/ws/{room}", |_| Counter::default())
            .websocket("/private", |_| Err::<Counter, _>(Refusal::new(StatusCode::FORBIDDEN, "no")))
            .sse("/events", |_| Counter::default())
    };
    thread_local!(static APP: std::cell::OnceCell<&'static App> = const { std::cell::OnceCell::new() });
    let app = APP.with(|app| *app.get_or_init(|| app_with(router())));
    Simulation::new(app)
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [0x37, 0xfa, 0x21, 0x3d];
    let length = match payload.len() {
        short @ 0..126 => vec![0x80 | short as u8],
        long => [&[0xfe], &(long as u16).to_be_bytes()[..]].concat(),
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte].into_iter().chain(length).chain(mask).chain(masked).collect()
}

fn open() -> Simulation<Http> {
    let mut connection = connect();
    connection.send(HANDSHAKE);
    assert!(connection.received().starts_with(b"HTTP/1.1 101 "));
    connection
}

#[test]
fn a_bad_handshake_is_refused_and_the_connection_kept() {
    let changes = [
        ("Version: 13", "Version: 8", 426),
        ("Upgrade: WebSocket", "X: y", 426),
        ("ZQ==", "", 400),
        ("/ws/red", "/private", 403),
    ];
    for (from, to, status) in changes {
        let mut connection = connect();
        connection.send(HANDSHAKE.replace(from, to));
        assert!(
            transcript(&mut connection).starts_with(&format!("HTTP/1.1 {status} "))
                && !connection.is_closed(),
            "{from}"
        );
    }
}

#[test]
fn each_violation_gets_its_close_code() {
    let cases = [
        (1002, vec![0x81, 0x01, b'x']),
        (1002, frame(0xc1, b"x")),
        (1002, frame(0x83, b"")),
        (1002, frame(0x80, b"x")),
        (1002, [frame(0x01, b"x"), frame(0x81, b"y")].concat()),
        (1002, frame(0x09, b"")),
        (1002, frame(0x89, &[0; 126])),
        (1002, frame(0x88, &[3])),
        (1002, frame(0x88, &1005_u16.to_be_bytes())),
        (1007, frame(0x01, b"\xff")),
        (1007, frame(0x81, b"\xc3")),
        (1009, [frame(0x02, &[0; 600]), frame(0x80, &[0; 401])].concat()),
        (1009, [&[0x82, 0xff][..], &[0xff; 12]].concat()),
        (3000, frame(0x88, &3000_u16.to_be_bytes())),
    ];
    for (code, input) in cases {
        let mut connection = open();
        connection.send(&input);
        let output = connection.received();
        assert_eq!(
            (output[0], u16::from_be_bytes([output[2], output[3]]), connection.is_closed()),
            (0x88, code, true),
            "{input:x?}"
        );
    }
}

#[test]
fn a_stop_waits_for_the_clients_close_but_not_for_long() {
    for answers in [true, false] {
        let mut connection = open();
        connection.drain();
        connection.wait(Duration::ZERO);
        assert_eq!(
            (&connection.received()[2..4], connection.is_closed()),
            (&1001_u16.to_be_bytes()[..], false)
        );
        if answers {
            connection.send(frame(0x88, b""))
        } else {
            connection.wait(Duration::from_secs(1))
        }
        assert!(connection.is_closed());
    }
}

#[test]
fn no_text_can_forge_a_field_of_an_event() {
    let event = Event::new(" a\r\nid: 9\r\rb\n")
        .id("1\ndata: x")
        .name("n\r\n\r\n")
        .retry(Duration::from_secs(2));
    assert_eq!(
        event.to_string(),
        "id: 1 data: x\nevent: n    \nretry: 2000\ndata:  a\ndata: id: 9\ndata: \ndata: b\ndata: \n\n"
    );
}

fn frames() -> impl Strategy<Value = Vec<u8>> {
    let fragmented = |(text, cut): (String, prop::sample::Index)| {
        let (first, second) = text.as_bytes().split_at(cut.index(text.len() + 1));
        [frame(0x01, first), frame(0x89, b"between"), frame(0x80, second)].concat()
    };
    let message = prop_oneof![
        10 => (any::<String>(), any::<prop::sample::Index>()).prop_map(fragmented),
        10 => prop::collection::vec(any::<u8>(), 0..300).prop_map(|bytes| frame(0x82, &bytes)),
        1 => Just(frame(0x88, b"\x03\xe8bye")),
        1 => prop::collection::vec(any::<u8>(), 1..20),
    ];
    prop::collection::vec(message, 1..8).prop_map(|messages| messages.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn splitting_and_moving_a_websocket_at_any_byte_changes_no_output(frames in frames(), cuts in cuts()) {
        let input = [HANDSHAKE.as_bytes(), &frames].concat();
        prop_assert_eq!(play(connect(), &input, &cuts), play(connect(), &input, &[]));
    }

    #[test]
    fn moving_at_any_time_changes_no_timer_or_ping(is_websocket: bool, waits in prop::collection::vec(0..9000_u64, 1..12)) {
        let output = |moves: bool| {
            let mut connection = connect();
            connection.send(if is_websocket { HANDSHAKE } else { "GET /events HTTP/1.1\r\nHost: a\r\n\r\n" });
            let step = |&millis: &u64| {
                if moves {
                    connection.retire();
                }
                connection.wait(Duration::from_millis(millis));
                transcript(&mut connection)
            };
            (waits.iter().map(step).collect::<Vec<_>>(), connection.moves)
        };
        let (moved, unmoved) = (output(true), output(false));
        prop_assert_eq!((moved.0, moved.1 > 0), (unmoved.0, true));
    }
}
