//! axum's own WebSockets, event streams and tunnels. They cannot move, but they end properly.

use std::io::Read;
use std::time::{Duration, Instant};

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Reply, Server, WebSocket, assert_contains, wait_until};

use crate::fixture;

fn listen(server: &Server, query: &str) -> (Connection, Reply) {
    let mut client = server.connect();
    let head = client.ask(&format!("/events/own?{query}")).head().unwrap();
    (client, head)
}

/// Reads on to the close, which is then answered.
fn code_after_messages(socket: &mut WebSocket) -> u16 {
    loop {
        if let tungstenite::Message::Close(frame) = socket.0.read().unwrap() {
            let _ = socket.0.flush();
            return frame.unwrap().code.into();
        }
    }
}

#[test]
fn at_a_stop_quiet_ones_end_after_stream_grace() {
    let mut server = fixture("").start("--drain-timeout 10m --stream-grace 500ms");
    let mut socket = WebSocket::open(server.address, "/ws/own");
    let streams = ["", "comments"].map(|query| listen(&server, query));
    let began = Instant::now();
    server.begin_stop(SIGTERM);
    assert_eq!(socket.send("still here").text(), "still here");
    assert_eq!(code_after_messages(&mut socket), 1001);
    assert!(began.elapsed() >= Duration::from_millis(500));
    drop(socket);
    for (mut client, head) in streams {
        assert!(client.body(head).unwrap().text().starts_with("data: news\n\n"));
    }
    assert_eq!(server.exit_code(), 0);
    assert_contains(&server.site.read("events"), "closed Some(1001)");
}

#[test]
fn busy_ones_end_just_before_the_deadline_of_a_stop_or_a_retirement() {
    for code in [1001, 1012] {
        let mut server = fixture("")
            .start("--workers 1 --drain-timeout 4s --retire-timeout 4s --stream-grace 2s");
        let (old, mut socket) =
            (server.workers(), WebSocket::open(server.address, "/ws/own/flood"));
        let ((mut client, head), began) = (listen(&server, "busy"), Instant::now());
        if code == 1001 {
            server.begin_stop(SIGTERM)
        } else {
            drop(server.reload())
        }
        assert_eq!(code_after_messages(&mut socket), code);
        assert!(began.elapsed() >= Duration::from_secs(3));
        drop(socket);
        assert!(client.body(head).unwrap().text().ends_with("data: news\n\n"));
        if code == 1012 {
            server.await_workers(1, &old);
            assert_eq!(client.get("/whoami").json()["generation"], 2);
            server.begin_stop(SIGTERM);
        }
        drop(client);
        assert_eq!(server.exit_code(), 0);
    }
}

#[test]
fn the_oldest_make_way_when_a_reload_needs_the_room() {
    let server = fixture("").start("--workers 1 --retire-timeout 10m");
    let mut sockets = Vec::new();
    for _ in 0..5 {
        sockets.push(WebSocket::open(server.address, "/ws/own"));
        server.reload();
    }
    assert_eq!(code_after_messages(&mut sockets[0]), 1012);
    assert_eq!(sockets[4].send("the newest stays").text(), "the newest stays");
}

#[test]
fn a_client_that_leaves_or_stops_reading_holds_up_nothing() {
    let mut server =
        fixture("").start("--drain-timeout 10m --body-timeout 10m --stream-grace 100ms");
    // Its handler never reads.
    drop(WebSocket::open(server.address, "/ws/native"));
    let _stalled = WebSocket::open(server.address, "/ws/own/flood");
    wait_until("the first to be closed", || {
        server.per_worker("connections").iter().sum::<u64>() == 1
    });
    assert_eq!(server.stop(), 0);
}

#[test]
fn connect_opens_a_tunnel_with_back_pressure_and_half_close() {
    let server = fixture("").start("");
    let mut client = server.connect();
    let head = client.send("CONNECT /tunnel HTTP/1.1\r\nHost: a:1\r\n\r\nearly").head().unwrap();
    assert_eq!((head.status, head.header("content-length")), (200, None));
    let mut sender =
        Connection(std::io::BufReader::new(client.0.get_ref().try_clone().unwrap().into()));
    let sending = std::thread::spawn(move || _ = sender.send(vec![b'x'; 8 << 20]).end_input());
    let mut echo = Vec::new();
    client.0.read_to_end(&mut echo).unwrap();
    assert!(echo.starts_with(b"earlyx") && echo.len() == 5 + (8 << 20));
    sending.join().unwrap();
}
