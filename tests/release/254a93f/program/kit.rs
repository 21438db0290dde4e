//! `tine::test`, and the sessions in `../sessions`, which the release has saved with it.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use axum::http::Response;
use tine::test::{App, Client, Process, Stream};
use tine::{Message, Result, Router, Worker};

use crate::{router, tower};

pub fn exit_after(work: fn()) -> ! {
    work();
    std::process::exit(0)
}

pub fn test() {
    let app: App = App::http_with(router::routes);
    let answer: Response<String> = app.get("/");
    assert_eq!(answer.body(), "None None None");
    assert_eq!(app.post("/", "text").body(), "text");
    assert_eq!(app.send("POST", "/", &[("x-any", "1")], b"bytes").body(), "bytes");
    let admin: Client = app.on_listener("admin");
    assert_eq!(admin.get("/").body(), "admin");
    let refused: Result<Stream, Box<Response<String>>> =
        App::new(Router::new()).try_websocket("/", &[]);
    assert_eq!(refused.unwrap_err().status(), 404);

    for (app, path) in [(app, "/news"), (App::tower(tower::application), "/loop/news")] {
        let (mut first, worker): (Stream, Worker) = (app.events(path), app.worker());
        worker.publish("news", "one").unwrap();
        assert_eq!(first.text(), "1 one");
        let id: String = first.last_event_id().unwrap().to_owned();
        app.advance(Duration::from_secs(1));
        app.reload();
        worker.publish("news", "two").unwrap();
        assert_eq!(first.receive(), Some(Message::from("2 two")));
        assert_eq!(app.try_events(path, &[("last-event-id", &id)]).unwrap().text(), "1 two");
    }

    let own = std::env::current_exe().unwrap();
    let _: fn(&'static str) -> Process = Process::start;
    let server = Process::start_with(&own, |command: &mut Command| {
        command.env("FROZEN", "tower").args(["--tine-stream-grace", "1s"]);
    });
    let (mut socket, _): (Stream, SocketAddr) = (server.websocket("/loop"), server.address());
    assert_eq!(socket.send("").text(), "1");
    let outcomes: [Result<()>; 3] = [server.reload(), server.deploy(&own), server.roll_back()];
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(socket.send("").text(), "2");
    assert_eq!((socket.send("close").receive(), socket.close_code()), (None, Some(4000_u16)));
    let _: fn(&Process, &str) -> Client = Process::on_listener;
    drop(socket);
    let status: ExitStatus = server.stop();
    assert!(status.success());
}

/// Each kind of session: its file, whether it is under tower, its listener, its path, and its second answer.
const KINDS: [(&str, bool, Option<&str>, &str, &str); 7] = [
    ("websocket", false, None, "/ws", "2 Some(\"first\") None None"),
    (
        "websocket-on-a-listener",
        false,
        Some("admin"),
        "/ws",
        "2 Some(\"first\") Some(\"admin\") None",
    ),
    ("events", false, None, "/news", "2 second"),
    ("mounted-websocket", true, None, "/tenants/ada/ws", "2 Some(\"first\") None Some(\"ada\")"),
    ("mounted-events", true, None, "/tenants/ada/news", "2 second"),
    ("loop", true, None, "/loop", "2"),
    ("loop-of-events", true, None, "/loop/news", "2 second"),
];

fn app(is_tower: bool) -> App {
    if is_tower { App::tower(tower::application) } else { App::http_with(router::routes) }
}

fn exchange(app: &App, stream: &mut Stream, path: &str, text: &str) -> String {
    match path.ends_with("news") {
        true => app.worker().publish("news", text).unwrap(),
        false => _ = stream.send(text),
    }
    app.advance(Duration::from_millis(1));
    stream.text()
}

pub fn save() {
    for (name, is_tower, listener, path, _) in KINDS {
        let app = app(is_tower);
        let mut stream = match (listener, path.ends_with("news")) {
            (Some(listener), _) => app.on_listener(listener).websocket(path),
            (None, true) => app.events(path),
            (None, false) => app.websocket(path),
        };
        exchange(&app, &mut stream, path, "first");
        let saved: Vec<u8> = app.save(&stream);
        fs::write(format!("{name}.cbor"), saved).unwrap();
    }
}

pub fn restore() {
    for (name, is_tower, _, path, answer) in KINDS {
        let app = app(is_tower);
        let restored: Result<Stream> = app.restore(&fs::read(format!("{name}.cbor")).unwrap());
        assert_eq!(exchange(&app, &mut restored.unwrap(), path, "second"), answer, "{name}");
    }
}
