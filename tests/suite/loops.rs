//! Async sessions.

use tine_tests::Signal::SIGTERM;
use tine_tests::{Server, WebSocket, wait_until};

use crate::fixture;

fn await_events(server: &Server, events: &str) {
    wait_until(events, || server.site.read("events") == events);
}

#[test]
fn work_that_has_begun_is_finished_before_the_move_and_no_message_is_lost() {
    let mut server = fixture("").start("--workers 1");
    let (old, mut socket) = (server.workers(), WebSocket::open(server.target, "/loop"));
    socket.send("wait").send("yield");
    await_events(&server, "waiting\n");
    server.reload();
    server.site.write("go", "");
    assert_eq!(socket.text(), "1 1");
    server.await_workers(1, &old);
    assert!(socket.text().starts_with("2 "));
    assert_eq!(socket.send("yield").text(), "3 2");
    assert_eq!(server.site.read("events"), "waiting\nwaited\n");

    server.master.signal(SIGTERM);
    assert_eq!(socket.close_code(), 1001);
    drop(socket);
    assert_eq!(server.exit_code(), 0);
    assert_eq!(server.site.read("events"), "waiting\nwaited\nended\n");
}

#[test]
fn a_client_that_never_rests_moves_all_the_same() {
    let server = fixture("").start("--workers 1");
    let (mut socket, mut count) = (WebSocket::open(server.target, "/loop"), 0);
    (0..200).for_each(|_| _ = socket.send("yield"));
    for generation in 2..6 {
        server.master.signal(tine_tests::Signal::SIGHUP);
        while {
            count += 1;
            let answer = socket.send("yield").text();
            assert!(count < 1_000_000 && answer.starts_with(&format!("{count} ")), "{answer}");
            !answer.ends_with(&format!(" {generation}"))
        } {}
    }
}

#[test]
fn work_is_finished_after_its_client_has_left_and_a_stop_waits_for_it() {
    let mut server = fixture("").start("");
    WebSocket::open(server.target, "/loop").send("wait");
    await_events(&server, "waiting\n");
    server.begin_stop(SIGTERM);
    server.await_log("waiting for");
    server.site.write("go", "");
    assert_eq!(server.exit_code(), 0);
    assert_eq!(server.site.read("events"), "waiting\nwaited\nended\n");
}

#[test]
fn a_loop_that_sends_without_end_is_held_back_and_a_panic_closes_only_its_socket() {
    let mut server = fixture("").start("--workers 1 --body-timeout 1s");
    let [mut deaf, mut wild, mut polite] =
        [(); 3].map(|()| WebSocket::open(server.target, "/loop"));
    deaf.send("flood");
    assert_eq!([wild.send("panic").close_code(), polite.send("close").close_code()], [1011, 4000]);
    await_events(&server, "ended\n");
    assert!(server.workers()[0].peak_memory() < 64 << 20);
    drop((wild, polite));
    assert_eq!(server.stop(), 0);
}

#[test]
fn an_event_stream_goes_on_with_no_gap_and_has_its_handlers_headers() {
    let server = fixture("").start("");
    let (mut events, mut id) = (server.connect(), 0);
    assert_eq!(events.ask("/loop/events").head().unwrap().header("set-cookie"), Some("a=1"));
    for generation in 2..5 {
        server.reload();
        wait_until("an event from the new code", || {
            id += 1;
            let event = String::from_utf8(events.chunk().unwrap()).unwrap();
            event.strip_prefix(&format!("id: {id}\ndata: ")).expect(&event).trim()
                == generation.to_string()
        });
    }
}

#[test]
fn one_that_has_missed_messages_is_closed_unless_it_has_asked_to_be_told() {
    let server = fixture("").start("");
    let open = || WebSocket::open(server.target, "/loop/late");
    assert_eq!(open().send("resume").close_code(), 1013);
    assert_eq!(open().send("tell").text(), "Missed(1)");
}
