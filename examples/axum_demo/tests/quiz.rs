//! The example `quiz` as real processes, and that docs/tutorial.md shows its code.

use serde_json::{Value, json};
use tine_tests::Signal::SIGKILL;
use tine_tests::{Connection, Server, Site, WebSocket, wait_until};

const QUIZ: &str = env!("CARGO_BIN_EXE_test-quiz");

struct Player {
    cookie: String,
    socket: WebSocket,
}

fn ask(server: &Server, path: &str, headers: &str) -> Connection {
    let mut connection = server.connect();
    connection.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n"));
    connection
}

impl Player {
    fn join(server: &Server, name: &str) -> Self {
        let login = server.connect().post("/login", name.as_bytes()).unwrap();
        let cookie =
            format!("Cookie: {}", login.header("set-cookie").unwrap().split(';').next().unwrap());
        let upgrade = "Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n\
            Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
        let mut connection = ask(server, "/rooms/maths/ws", &format!("{cookie}\r\n{upgrade}"));
        assert_eq!(connection.head().unwrap().status, 101);
        Self { cookie, socket: WebSocket::after_handshake(connection) }
    }

    fn answer(&mut self, text: &str) -> String {
        self.socket.send(text);
        let mut news = (0..1000).map(|_| self.socket.text().parse::<Value>().unwrap());
        news.find_map(|news| Some(news["verdict"].as_str()?.to_owned())).unwrap()
    }
}

fn room(server: &Server) -> Value {
    server.get("/rooms/maths").json()
}

fn solution(server: &Server) -> String {
    let question = room(server)["question"].as_str().unwrap().to_owned();
    question.split(" × ").map(|factor| factor.parse::<u64>().unwrap()).product::<u64>().to_string()
}

#[test]
fn over_twenty_reloads_nobody_is_logged_out_and_no_score_changes() {
    for workers in [1, 4] {
        let mut server = Site::new(QUIZ).start(&format!("--workers {workers}"));
        let names = ["ada", "bob", "cy", "dee"];
        let mut players = names.map(|name| Player::join(&server, name));
        for round in 0..20 {
            assert_eq!(players[round % 4].answer(&solution(&server)), "right");
            let scores = room(&server)["scores"].take();
            server.reload();
            assert_eq!(room(&server)["scores"], scores);
            for (player, name) in players.iter().zip(names) {
                assert_eq!(ask(&server, "/login", &player.cookie).reply().unwrap().text(), name);
            }
        }
        assert_eq!(room(&server)["scores"], json!({ "ada": 5, "bob": 5, "cy": 5, "dee": 5 }));
        assert_eq!(room(&server)["online"], json!(names));
        drop(players);
        assert_eq!(server.stop(), 0);
    }
}

#[test]
fn a_player_whose_worker_is_killed_goes_offline_and_keeps_the_login() {
    let server = Site::new(QUIZ).start("");
    let player = Player::join(&server, "ada");
    wait_until("the player to be online", || room(&server)["online"] == json!(["ada"]));
    let old = server.workers();
    old.iter().for_each(|worker| worker.signal(SIGKILL));
    server.await_workers(2, &old);
    wait_until("the player to go offline", || room(&server)["online"] == json!([]));
    assert_eq!(ask(&server, "/login", &player.cookie).reply().unwrap().text(), "ada");
    assert_eq!(server.get("/login").status, 401);
}

#[test]
fn the_rate_limit_counts_over_all_workers() {
    let server = Site::new(QUIZ).start("--workers 4");
    let mut tabs: Vec<_> = (0..7).map(|_| Player::join(&server, "ada")).collect();
    let verdicts: Vec<_> = (0..21).map(|attempt| tabs[attempt % 7].answer("0")).collect();
    assert_eq!(verdicts, [&["wrong"; 20][..], &["slow down"]].concat());
}

#[test]
fn each_block_of_the_tutorial_is_in_the_example() {
    let page = include_str!("../../../docs/tutorial.md");
    let blocks: Vec<_> =
        page.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let (_, code) = include_str!("../quiz/main.rs").split_once("\n\n").unwrap();
    let (code, _further_test) = code.rsplit_once("\n#[test]").unwrap();
    assert_eq!(blocks.join("\n"), code);
}
