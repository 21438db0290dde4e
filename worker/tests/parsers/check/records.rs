//! Hand-off records: whatever one holds, its connection never panics, keeps its limits, and stops.

use std::cell::Cell;
use std::panic;
use std::sync::Once;
use std::time::Duration;

use tine_shared::queue;
use tine_shared::record::{self, Record};

use super::rig::{self, HANDSHAKE, LIMIT, MESSAGES, REQUESTS};

/// What the client may send after the move: the rest of a sample, or more than any limit allows.
const SEQUELS: [&[u8]; 3] = [b"st: a\r\n\r\n", b"de\x80\x81\0\0\0\0f", &[b'x'; 3 * LIMIT]];

thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });

/// `message` is a payload of the hand-off queue. Returns how many of its records were restored.
pub fn check(message: &[u8]) -> usize {
    count_panics();
    // The worker itself is made on first use, and is not the record's doing.
    drop(rig::with_streams(None));
    let mut restored = Ok(0);
    // The counter does not survive a panic that passes through it.
    let memory = allocation_counter::measure(|| {
        restored = panic::catch_unwind(|| {
            let records = record::decode::<Vec<Record>>(message).unwrap_or_default();
            records.into_iter().take(queue::BATCH).filter(resume).count()
        });
    });
    let restored = restored.unwrap_or_else(|panic| panic::resume_unwind(panic));
    drop((REQUESTS.take(), MESSAGES.take()));
    assert_eq!(PANICS.take(), 0, "the engine caught a panic");
    // serde reserves up to 1 MiB for a list on its word, and one byte can stand for a whole record.
    let bound = (3 << 20) + 4 * size_of::<Record>() * message.len();
    assert!(memory.bytes_max <= bound as u64, "{} bytes were allocated", memory.bytes_max);
    restored
}

fn resume(record: &Record) -> bool {
    let size = |record: &Record| record.state.len() + record.input.len();
    let mut is_restored = false;
    for input in SEQUELS {
        let mut connection = rig::with_streams(Some(record.clone()));
        is_restored |= connection.record().is_some();
        connection.send(input);
        let held = connection.record().as_ref().map_or(0, size);
        assert!(held <= size(record) + 2 * LIMIT, "the connection holds {held} bytes");
        connection.retire();
        connection.wait(Duration::from_secs(40));
        connection.drain();
        connection.wait(Duration::from_secs(2));
        assert!(connection.is_closed(), "the connection outlives a stop: {record:?}");
    }
    is_restored
}

/// The engine catches a panic in `restore` or in a session, so only a hook sees them all.
fn count_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let next = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            next(panic);
        }));
    });
    PANICS.set(0);
}

/// A true record of each kind: idle, within a head, a WebSocket within a message, and events.
pub fn samples() -> [Record; 4] {
    let within_a_message = [HANDSHAKE.as_bytes(), b"\x01\x85\0\0\0\0abc"].concat();
    let inputs: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.1\r\nHo",
        &within_a_message,
        b"GET http://a/events?b HTTP/1.1\r\nHost: a\r\n\r\n",
    ];
    inputs.map(|input| {
        let mut connection = rig::with_streams(None);
        connection.set_window(10);
        connection.send(input);
        REQUESTS.take();
        connection.record().unwrap()
    })
}
