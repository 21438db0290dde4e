//! Line breaks in what a client sends, on their way into the log and into event streams.
//!
//! Headers and each field of an event are tested byte by byte in the `tine-worker` crate.

use tine_tests::{WebSocket, assert_contains};

use crate::fixture;

const TEXT: &str = "a\nFORGED b\r\nFORGED c\rFORGED d\u{85}FORGED e\u{2028}FORGED f\u{1b}[1A";
const ESCAPED: &str = r"a\nFORGED b\r\nFORGED c\rFORGED d\u{85}FORGED e\u{2028}FORGED f\u{1b}[1A";

#[test]
fn no_text_can_forge_a_log_line() {
    let mut server = fixture("").start("--workers 1");
    let ways = ["log", "error", "panic", "stray-panic"];
    for way in ways {
        server
            .connect()
            .post(&format!("/repeat?{way}"), format!("{way}: {TEXT}").as_bytes())
            .unwrap();
    }
    let mut tool = WebSocket::open(server.address, "/ws/tool");
    assert_eq!(tool.send(&format!("panic in a session: {TEXT}")).close_code(), 1011);
    assert_eq!(server.stop(), 0);

    let log = server.log();
    assert!(
        !log.contains(['\r', '\u{85}', '\u{2028}', '\u{1b}']) && !log.contains("\nFORGED"),
        "{log:?}"
    );
    for way in ways.into_iter().chain(["session"]) {
        assert_contains(&log, &format!(" {way}: {ESCAPED}"));
    }
}

#[test]
fn an_applications_own_panic_hook_is_kept() {
    let server = fixture("own-panic-hook").start("");
    assert_eq!(server.get("/panic").status, 500);
    assert_eq!(server.site.read("events"), "as requested\n");
}

#[test]
fn no_published_text_can_forge_a_field_or_an_event() {
    let server = fixture("").start("");
    let mut events = server.connect();
    events.ask("/events/quiet").head().unwrap();
    for (payload, event) in [
        (
            &b"a\n\nevent: b\rid: 9\r\nretry: 1"[..],
            "data: a\ndata: \ndata: event: b\ndata: id: 9\ndata: retry: 1\n\n",
        ),
        (b"\xff\r\n0\r\n\r\n", "data: \u{fffd}\ndata: 0\ndata: \ndata: \n\n"),
    ] {
        assert_eq!(server.connect().post("/publish", payload).unwrap().status, 204);
        assert_eq!(String::from_utf8(events.chunk().unwrap()).unwrap(), event);
    }
}
