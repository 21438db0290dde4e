//! Sessions that are saved when their host stops, and resumed on another.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use tine_tests::Signal::SIGTERM;
use tine_tests::{Server, Site, WebSocket, assert_contains, wait_until};
use tungstenite::Message;

use super::await_redis;
use super::redis::Redis;
use crate::FIXTURE;
use crate::chromium::Chromium;

const TOWER: &str = env!("CARGO_BIN_EXE_tower-fixture");

fn host_of(site: &Arc<Site>, redis: &Redis, flags: &str) -> Server {
    let server = site.start(&format!("--fleet {} --fleet-name tine {flags}", redis.url()));
    server.await_log(" is up");
    server
}

fn host(redis: &Redis, flags: &str) -> Server {
    host_of(&Site::new(FIXTURE), redis, flags)
}

fn open(server: &Server, path: &str, token: &str) -> WebSocket {
    WebSocket::open(server.target, &format!("{path}?tine-resume={token}"))
}

/// Reads to the close of a stop. Returns the texts before it, and its reason.
fn read_to_close(socket: &mut WebSocket) -> (Vec<String>, String) {
    let mut texts = Vec::new();
    loop {
        match socket.0.read().unwrap() {
            Message::Close(Some(frame)) => {
                assert_eq!(u16::from(frame.code), 1001);
                let _ = socket.0.flush();
                return (texts, frame.reason.to_string());
            }
            other => texts.push(other.to_string()),
        }
    }
}

fn token_of(socket: &mut WebSocket) -> String {
    read_to_close(socket).1.strip_prefix("resume=").unwrap().to_owned()
}

fn crowd_follows_two_replacements(binary: &str, sockets: usize, streams: usize, version: &str) {
    let (redis, tests) = (Redis::start(), env!("CARGO_MANIFEST_DIR"));
    let start = || host_of(&Site::new(binary), &redis, "--workers 2");
    let modules =
        Command::new(format!("{tests}/../.ci/install-socket-io")).output().unwrap().stdout;
    let ws = format!("{}/ws", String::from_utf8(modules).unwrap().trim());
    let mut node = redis.site.command("node");
    node.args([
        format!("{tests}/suite/fleet/crowd.mjs"),
        ws,
        sockets.to_string(),
        streams.to_string(),
    ]);
    let output = File::create(redis.site.path("out")).unwrap();
    let mut node = node.arg(version).stdin(Stdio::piped()).stdout(output).spawn().unwrap();
    let mut tell = |line: &str| writeln!(node.stdin.as_mut().unwrap(), "{line}").unwrap();
    let hear = |line: String| {
        wait_until(&line, || {
            let output = redis.site.read("out");
            assert!(!output.contains("got "), "{output}");
            output.contains(&line)
        })
    };
    let port = |server: &Server| server.target.address.port().to_string();

    let mut serving = start();
    tell(&port(&serving));
    hear(format!("done {}", port(&serving)));
    for _ in 0..2 {
        let next = start();
        tell(&port(&next));
        hear(format!("expecting {}", port(&next)));
        assert_eq!(serving.stop(), 0, "{}", serving.log());
        hear(format!("done {}", port(&next)));
        serving = next;
    }
    tell("end");
    hear("done end".into());
    assert!(node.wait().unwrap().success());
    assert_eq!(redis.ask::<Vec<String>>("KEYS *resume*"), [""; 0]);
}

#[test]
#[ignore = "needs redis-server and node"]
fn two_thousand_sockets_that_talk_lose_double_and_reorder_nothing() {
    crowd_follows_two_replacements(FIXTURE, 2000, 50, "1.1");
}

#[test]
#[ignore = "needs redis-server and node"]
fn so_do_event_streams_over_http_2() {
    crowd_follows_two_replacements(TOWER, 20, 200, "2");
}

#[test]
#[ignore = "needs redis-server"]
fn a_token_works_once_and_for_the_same_request_and_is_shown_nowhere() {
    for binary in [FIXTURE, TOWER] {
        let redis = Redis::start();
        let [mut first, second] =
            [(); 2].map(|()| host_of(&Site::new(binary), &redis, "--access-log"));
        let ask = |server: &Server, target: &str, headers: &str| {
            let mut connection = server.connect();
            connection.send(format!(
                "GET {target} HTTP/1.1\r\n{headers}\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
                Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
            ));
            assert_eq!(connection.head().unwrap().status, 101);
            WebSocket::after_handshake(connection)
        };
        let own = "Host: shop\r\nAuthorization: Bearer ada";
        let mut socket = ask(&first, "/ws/relay?a=1&tine-resume=new&b=2", own);
        assert_eq!(socket.text(), r#"opened "a=1&b=2" None"#);
        assert_eq!(socket.send("x").text(), "took 1 x");
        first.reload();
        assert_eq!(socket.send("y").text(), "took 2 y");
        first.master.signal(SIGTERM);
        let token = token_of(&mut socket);
        assert_eq!(first.exit_code(), 0);
        assert_contains(&first.log(), "saved 1 session to be resumed");
        let key: Vec<String> = redis.ask("KEYS tine:{tine}:resume:*");
        let saved = redis.ask::<Vec<u8>>(&format!("GET {}", key[0])).escape_ascii().to_string();
        assert!(!key[0].contains(&token) && !saved.contains(&token) && !saved.contains("Bearer"));
        assert!((1..=60).contains(&redis.ask::<i64>(&format!("TTL {}", key[0]))));

        let target = format!("/ws/relay?a=1&b=2&tine-resume={token}");
        let strangers = [
            (target.replace("a=1", "a=3"), own.to_owned()),
            (target.replace(&token, "%00"), own.to_owned()),
            (target.clone(), own.replace("shop", "other")),
            (target.clone(), own.replace("ada", "bob")),
            (target.clone(), "Host: shop".to_owned()),
        ];
        for (target, headers) in strangers {
            let mut stranger = ask(&second, &target, &headers);
            assert_eq!(stranger.text(), "lost");
            assert_contains(&stranger.text(), "opened");
        }
        let mut back = ask(&second, &target, own);
        assert_eq!([back.text(), back.send("z").text()], ["resumed 2", "took 3 z"]);
        assert_eq!(ask(&second, &target, own).text(), "lost");
        wait_until("the access lines", || second.log().matches("/ws/relay").count() == 7);
        assert!(!second.log().contains(&token) && !first.log().contains(&token));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn saving_is_a_move_and_what_cannot_be_saved_or_restored_ends_as_ever() {
    let (redis, other) = (Redis::start(), Site::new(FIXTURE));
    other.deploy("cart=retyped");
    let (mut first, second) = (host(&redis, "--workers 1"), host_of(&other, &redis, ""));
    let [mut timed, mut pushed, mut pinned, mut large] =
        [(); 4].map(|()| open(&first, "/ws/tool", "new"));
    let (mut cart, mut plain) =
        (open(&first, "/ws/cart", "new"), WebSocket::open(first.target, "/ws/tool"));
    for (socket, command) in
        [(&mut pinned, "pin"), (&mut large, "grow"), (&mut cart, "add"), (&mut plain, "hello")]
    {
        socket.send(command).text();
    }
    pushed.send("push").text();
    timed.send("alarm").text();
    first.master.signal(SIGTERM);

    let (before, reason) = read_to_close(&mut timed);
    let (texts, _) = read_to_close(&mut pushed);
    for socket in [&mut pinned, &mut large, &mut plain] {
        assert_eq!(
            read_to_close(socket),
            (vec!["goodbye".into()], "the server is stopping".into())
        );
    }
    let cart = token_of(&mut cart);
    assert_eq!(first.exit_code(), 0);
    let events = first.site.read("events");
    assert_eq!(events.matches("closed").count(), 3);
    assert_contains(&events, &format!("{}\n", texts.last().map_or("pushed 1", String::as_str)));
    assert_contains(&first.log(), "closed 1 session that could not be saved: one has 5000");

    let mut back = open(&second, "/ws/tool", reason.strip_prefix("resume=").unwrap());
    assert_eq!(back.text(), "resumed 1");
    // On a slow machine it has rung before the stop.
    let rang = before.first().cloned().unwrap_or_else(|| back.text());
    assert_eq!(rang, format!("rang after {} moves", 1 - before.len()));
    let mut back = open(&second, "/ws/cart", &cart);
    assert_eq!([back.text(), back.send("add").text()], ["lost", "1 items"]);
    second.await_log("cannot resume a session of /ws/cart");
}

#[test]
#[ignore = "needs redis-server"]
fn a_fresh_event_stream_sees_the_applications_own_last_id() {
    let redis = Redis::start();
    let (mut first, second) = (host(&redis, ""), host(&redis, ""));
    let listen = |server: &Server, id: &str| {
        let mut connection = server.connect();
        let request =
            format!("GET /events/relay?tine-resume=new HTTP/1.0\r\nLast-Event-ID: {id}\r\n\r\n");
        connection.send(request).head().unwrap();
        std::iter::from_fn(move || connection.line().ok()).filter(|line| !line.is_empty())
    };
    let mut lines = listen(&first, "7");
    assert_eq!(lines.next().unwrap(), r#"data: opened "" Some("7")"#);
    WebSocket::open(second.target, "/ws/relay").send("!tea").text();
    assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>(), ["id: 1", "data: heard 1 tea"]);
    first.master.signal(SIGTERM);
    let id = lines.last().unwrap().strip_prefix("id: ").unwrap().to_owned();
    assert_eq!(first.exit_code(), 0);
    redis.ask::<()>(&format!("DEL {}", redis.ask::<Vec<String>>("KEYS *resume*")[0]));
    let fresh: Vec<_> = listen(&second, &id).take(2).collect();
    assert_eq!(fresh, ["id: 1", r#"data: opened "" Some("1")"#]);
    let in_firefox: Vec<_> =
        listen(&second, &format!("{id}\r\nUser-Agent: Gecko Firefox/140.0")).take(3).collect();
    assert_eq!(in_firefox, ["id: 1", "event: tine-id", "data:"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_session_of_a_fleet_that_has_never_had_a_message_hears_the_first() {
    let redis = Redis::start();
    let (mut first, second) = (host(&redis, ""), host(&redis, ""));
    let mut socket = open(&first, "/ws/relay", "new");
    socket.text();
    first.master.signal(SIGTERM);
    let token = token_of(&mut socket);
    assert_eq!(first.exit_code(), 0);
    WebSocket::open(second.target, "/ws/relay").send("!tea").text();
    let mut back = open(&second, "/ws/relay", &token);
    assert_eq!([back.text(), back.text()], ["resumed 0", "heard 1 tea"]);
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_or_a_window_a_stop_closes_sessions_as_ever_and_in_time() {
    let mut redis = Redis::start();
    let hosts = ["--resume-window off", "--drain-timeout 3s", ""]
        .map(|flags| host(&redis, &format!("--workers 1 {flags}")));
    for (number, mut server) in hosts.into_iter().enumerate() {
        let mut sockets = [(); 3].map(|()| open(&server, "/ws/tool", "new"));
        match number {
            0 => {}
            1 => redis.process().freeze(),
            _ => {
                redis.kill();
                await_redis(&server, false);
                assert_eq!(open(&server, "/ws/tool", "any").text(), "lost");
            }
        }
        server.master.signal(SIGTERM);
        for socket in &mut sockets {
            assert_eq!(
                read_to_close(socket),
                (vec!["goodbye".into()], "the server is stopping".into())
            );
        }
        assert_eq!(server.exit_code(), 0, "{}", server.log());
        assert_eq!(server.log().contains("sessions that could not be saved"), number > 0);
    }
}

/// Passes each connection on to the address of the moment.
fn balance(backend: Arc<Mutex<SocketAddr>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let pass_on = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)))
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            if let Ok(server) = TcpStream::connect(*backend.lock().unwrap()) {
                pass_on(client.try_clone().unwrap(), server.try_clone().unwrap());
                pass_on(server, client);
            }
        }
    });
    address
}

#[test]
#[ignore = "needs redis-server and chromium"]
fn the_quiz_keeps_its_player_and_each_answer_over_a_hosts_replacement() {
    let redis = Redis::start();
    let [mut first, second] =
        [(); 2].map(|()| host_of(&Site::new(env!("CARGO_BIN_EXE_fleet-quiz")), &redis, ""));
    let backend = Arc::new(Mutex::new(first.target.address));
    let mut chromium = Chromium::start(&second.site);
    let mut tab = chromium.open(&format!("http://{}/", balance(Arc::clone(&backend))));
    let say = |text: &str| format!("input.value = '{text}'; form.requestSubmit();");
    wait_until("the page", || tab.evaluate("!!window.form?.onsubmit") == true);
    tab.evaluate(&say("ada"));
    wait_until("the player", || tab.evaluate("board.textContent") == "ada: 0");
    tab.evaluate(&format!("sent = 0; talking = setInterval(() => {{ sent++; {} }}, 10)", say("0")));
    let mut count = |script: &str, word: &str| {
        let value = tab.evaluate(script);
        let frames = tab.events("Network.webSocketFrameReceived");
        (frames.filter(|frame| frame.to_string().contains(word)).count(), value)
    };
    wait_until("answers", || count("0", "verdict").0 > 10);

    *backend.lock().unwrap() = second.target.address;
    assert_eq!(first.stop(), 0);
    wait_until("the session to resume", || count("0", "resumed ").0 == 1);
    let (_, sent) = count("clearInterval(talking); sent", "");
    wait_until("each answer to have its verdict", || sent == count("0", "verdict").0);
    assert_eq!(count("board.textContent", "lost"), (0, "ada: 0".into()));
}
