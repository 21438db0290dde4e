//! Pins version 1 of each kind of hand-off record.
//!
//! **Never change a sample.** The conversation in it must go on as it would have, and the record
//! that is written now must hold all that it holds, since a rollback moves connections back.

use std::time::Duration;

use ciborium::Value;
use serde::{Deserialize, Serialize};
use tine_shared::record;
#[cfg(feature = "tower")]
use {super::stream_state::Framing, crate::http::connection::Saved};

use crate::engine::Hooks;
use crate::http::Http;
use crate::http::h1::tests::{app_with, transcript};
use crate::http::router::Router;
use crate::http::router::handler::inline;
use crate::http::stream::session::{Client, Endpoint, Event, Message, Session};
use crate::{Link, Protocol, Result, Save, Simulation, State};

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const UPGRADE: &str = "GET /ws/red HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: v2\r\n\r\n";

#[derive(Default, Serialize, Deserialize)]
struct Counter {
    count: u64,
    ballast: String,
}

impl Session for Counter {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        let Message::Text(text) = message else { return self.ballast = "x".repeat(40_000) };
        self.count += 1;
        let room: String = client.request().param("room").unwrap();
        let subprotocol = client.subprotocol().unwrap_or_default();
        client.send(format!("{} {room} {subprotocol} {} {text}", self.count, self.ballast.len()));
    }
}

#[derive(Serialize, Deserialize)]
struct Ticker(u64);

impl Session for Ticker {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.set_timer(Duration::from_secs(7));
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        self.0 += 1;
        client.send_event(Event::new("tick").id(self.0));
        self.open(client);
    }
}

/// Answers each four bytes with their number.
#[derive(Serialize, Deserialize)]
struct Raw(u64);

impl Protocol for Raw {
    type Context = ();

    fn open(_: &mut Link<'_, Self>) -> Self {
        Self(0)
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize {
        let Some(word) = input.get(..4) else { return 0 };
        self.0 += 1;
        link.send(format!("{}={} ", self.0, word.escape_ascii()));
        word.len()
    }

    fn save(&self) -> Save {
        Save::now(self)
    }

    fn restore(state: &State, _: &()) -> Result<Self> {
        state.decode()
    }
}

fn connect() -> Simulation<Http> {
    let app = app_with(
        Router::new()
            .get("/", inline(|_| "hi"))
            .get("/ws/{room}", Endpoint::websocket((), |_| Counter::default()).subprotocols(["v2"]))
            .sse("/events", |_| Ticker(0)),
    );
    Simulation::new(app)
}

/// Whether `now` is `sample`, but for fields that have been added, in nested states too.
fn holds(now: &Value, sample: &Value) -> bool {
    match (now, sample) {
        (Value::Map(now), Value::Map(sample)) => sample.iter().all(|(name, value)| {
            let own = now.iter().find(|(own_name, _)| own_name == name);
            own.is_some_and(|(_, own)| match (name.as_text(), own, value) {
                (Some("state"), Value::Bytes(own), Value::Bytes(value)) => {
                    holds_encoded(own, value)
                }
                _ => holds(own, value),
            })
        }),
        (Value::Array(now), Value::Array(sample)) => {
            now.len() == sample.len()
                && now.iter().zip(sample).all(|(own, value)| holds(own, value))
        }
        _ => now == sample,
    }
}

pub(crate) fn holds_encoded(now: &[u8], sample: &[u8]) -> bool {
    holds(&record::decode(now).unwrap(), &record::decode(sample).unwrap())
}

/// Checks that `beginning` leads to `sample`, and returns a connection that has arrived in it.
#[track_caller]
fn resume<P: Protocol>(
    connect: fn() -> Simulation<P>,
    beginning: impl FnOnce(&mut Simulation<P>),
    sample: &[u8],
) -> Simulation<P> {
    let (mut sender, mut receiver) = (connect(), connect());
    beginning(&mut sender);
    sender.retire();
    assert!(holds_encoded(&sender.last_message, sample), "{}", sender.last_message.escape_ascii());
    receiver.arrive(sample);
    receiver
}

/// The first second at which something is written, or the connection is closed; and what.
fn next_output(connection: &mut Simulation<Http>) -> (u64, String) {
    let after_a_second = |second| {
        connection.wait(Duration::from_secs(1));
        Some((second, transcript(connection))).filter(|(_, output)| !output.is_empty())
    };
    (1..100).find_map(after_a_second).unwrap()
}

#[test]
fn http_between_requests() {
    let sample = include_bytes!("http_idle.cbor");
    let mut connection = resume(connect, |client| client.send(GET), sample);
    assert_eq!(next_output(&mut connection), (75, "<closed>".into()));
}

#[test]
fn http_with_half_a_head() {
    let arrive =
        || resume(connect, |client| client.send(&GET[..20]), include_bytes!("http_half_head.cbor"));
    let mut connection = arrive();
    connection.send(&GET[20..]);
    assert_eq!(transcript(&mut connection), "HTTP/1.1 200 OK|Content-Length: 2||hi");
    let (second, output) = next_output(&mut arrive());
    assert!(second == 10 && output.starts_with("HTTP/1.1 408 "), "{second} {output}");
}

#[test]
fn a_websocket_with_unsent_output_and_half_a_character() {
    let beginning = |client: &mut Simulation<Http>| {
        client.send(UPGRADE);
        client.set_window(3);
        client.send(b"\x81\x81\0\0\0\0a");
        // "bé" and then "c", with the mask 1, 2, 3, 4.
        client.send(b"\x01\x83\x01\x02\x03\x04\x63\xc1");
    };
    let mut connection = resume(connect, beginning, include_bytes!("websocket.cbor"));
    connection.send(b"\xaa\x80\x81\0\0\0\0c");
    assert_eq!(
        connection.received(),
        [" red v2 0 a".as_bytes(), b"\x81\x0f", "2 red v2 0 béc".as_bytes()].concat()
    );
    assert_eq!(next_output(&mut connection), (30, r"\x89\x00".into()));
}

#[test]
fn a_websocket_that_has_been_pinged() {
    let beginning = |client: &mut Simulation<Http>| {
        client.send(UPGRADE);
        client.wait(Duration::from_secs(31));
    };
    let mut connection = resume(connect, beginning, include_bytes!("websocket_pinged.cbor"));
    assert_eq!(next_output(&mut connection), (60, "<closed>".into()));
}

#[test]
fn a_large_state() {
    let beginning = |client: &mut Simulation<Http>| {
        client.send([UPGRADE.as_bytes(), b"\x82\x80\0\0\0\0"].concat())
    };
    let mut connection = resume(connect, beginning, include_bytes!("large_state.cbor"));
    connection.send(b"\x81\x81\0\0\0\0a");
    assert_eq!(connection.received(), b"\x81\x101 red v2 40000 a");
}

#[test]
fn an_event_stream_with_and_without_chunks() {
    let cases: [(_, &[u8], _); 2] = [
        ("1.1", include_bytes!("sse.cbor"), r"12|id: 2\ndata: tick\n\n|"),
        ("1.0", include_bytes!("sse_unchunked.cbor"), r"id: 2\ndata: tick\n\n"),
    ];
    for (version, sample, event) in cases {
        let beginning = |client: &mut Simulation<Http>| {
            client.send(format!("GET /events HTTP/{version}\r\nHost: a\r\n\r\n"));
            client.wait(Duration::from_secs(8));
        };
        assert_eq!(next_output(&mut resume(connect, beginning, sample)), (14, event.into()));
    }
}

#[test]
fn a_raw_protocol() {
    let connect =
        || Simulation::<Raw>::with_hooks(app_with(Router::new()).worker, &(), Hooks::none(), None);
    let mut connection =
        resume(connect, |client| client.send("abcdef"), include_bytes!("raw.cbor"));
    connection.send("gh");
    assert_eq!(connection.received(), b"2=efgh ");
}

/// A new kind of state does not compile until it is named here. Give it a sample too.
#[cfg(feature = "tower")]
const _: fn(Saved, Framing) =
    |(Saved::Waiting(_) | Saved::Stream(_) | Saved::Http2(_)),
     (Framing::WebSocket { .. } | Framing::Sse { .. } | Framing::RelayedSse)| ();
