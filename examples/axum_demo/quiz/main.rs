//! A live quiz, whose players, logins and scores outlive a deploy. docs/tutorial.md builds it step by step. Run it
//! with `cargo run --features tower --example quiz`, and open <http://127.0.0.1:8080> in two browsers.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tine::tower::{AsyncWorker, Open, Received, Socket};
use tine::{Message, Store, StoreError};
use tower_sessions::{Session, SessionManagerLayer};

#[derive(Clone)]
struct Quiz {
    worker: AsyncWorker,
    rooms: Store<Room>,
    online: Store<()>,
    attempts: Store<u32>,
}

#[derive(Default, Serialize, Deserialize)]
struct Room {
    round: u64,
    scores: BTreeMap<String, u64>,
}

impl Room {
    fn factors(&self) -> (u64, u64) {
        (self.round % 11 + 2, self.round % 7 + 3)
    }
}

#[tine::main]
async fn main(worker: AsyncWorker) -> tine::Result<()> {
    Ok(tine::serve(app(worker).await?).await?)
}

async fn app(worker: AsyncWorker) -> tine::Result<Router> {
    let quiz = Quiz {
        worker,
        rooms: worker.store("rooms")?,
        online: worker.store("online")?.with_ttl(3 * HEARTBEAT),
        attempts: worker.store("attempts")?.with_ttl(Duration::from_secs(10)),
    };
    // A site with HTTPS leaves `with_secure` out.
    let logins = SessionManagerLayer::new(worker.store("logins")?).with_secure(false);
    Ok(Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/tine.js", get(([("content-type", "text/javascript")], tine::CLIENT_SCRIPT)))
        .route("/login", post(log_in).get(player_name))
        .route("/rooms/{room}", get(show_room))
        .merge(worker.websocket("/rooms/{room}/ws", quiz.clone(), join, play))
        .with_state(quiz)
        .layer(logins))
}

fn is_name(text: &str) -> bool {
    (1..=20).contains(&text.chars().count()) && text.chars().all(char::is_alphanumeric)
}

async fn log_in(session: Session, name: String) -> Result<(), StatusCode> {
    if !is_name(&name) {
        return Err(StatusCode::BAD_REQUEST);
    }
    session.insert("name", name).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

async fn player_name(session: Session) -> Result<String, StatusCode> {
    let name = session.get("name").await.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
    name.ok_or(StatusCode::UNAUTHORIZED)
}

async fn show_room(
    State(quiz): State<Quiz>,
    Path(room): Path<String>,
) -> Result<Json<Value>, StoreError> {
    quiz.view(&room).await.map(Json)
}

impl Quiz {
    async fn view(&self, name: &str) -> Result<Value, StoreError> {
        let room = self.rooms.get_async(name).await?.unwrap_or_default();
        let present = self.online.list_async(&format!("{name}/"), None).await?.entries;
        let online: Vec<_> = present.iter().map(|(key, ())| &key[name.len() + 1..]).collect();
        let (left, right) = room.factors();
        let question = format!("{left} × {right}");
        Ok(json!({ "question": question, "scores": room.scores, "online": online }))
    }

    async fn answer(&self, player: &Player, text: &str) -> Result<&'static str, StoreError> {
        let add_one = |count: &mut Option<u32>| *count.insert(count.unwrap_or(0) + 1);
        if self.attempts.update_async(&player.name, add_one).await? > 20 {
            return Ok("slow down");
        }
        let judge = |room: &mut Option<Room>| {
            let room = room.get_or_insert_default();
            let (left, right) = room.factors();
            if text.trim() != (left * right).to_string() {
                return "wrong";
            }
            room.round += 1;
            *room.scores.entry(player.name.clone()).or_default() += 1;
            "right"
        };
        self.rooms.update_async(&player.room, judge).await
    }
}

const HEARTBEAT: Duration = Duration::from_secs(2);

/// What moves with a player's socket.
#[derive(Serialize, Deserialize)]
struct Player {
    room: String,
    name: String,
}

async fn join(session: Session, Path(room): Path<String>) -> Result<Open<Player>, StatusCode> {
    let name = player_name(session).await?;
    if is_name(&room) { Ok(Open(Player { room, name })) } else { Err(StatusCode::NOT_FOUND) }
}

async fn play(mut socket: Socket<Player>, State(quiz): State<Quiz>) {
    let Player { room, name } = socket.state();
    let (room, presence) = (room.clone(), format!("{room}/{name}"));
    if !socket.is_resumed() {
        socket.subscribe(&room);
        socket.set_timer(Duration::ZERO);
    }
    while let Some(received) = socket.recv().await {
        let reply = match received {
            Received::Message(Message::Text(text)) => {
                let verdict = quiz.answer(socket.state(), &text).await;
                if verdict == Ok("right") {
                    let _ = quiz.worker.publish(&room, "changed");
                }
                verdict.map(|verdict| json!({ "verdict": verdict }))
            }
            Received::Timer => {
                socket.set_timer(HEARTBEAT);
                quiz.online.set_async(&presence, &()).await.and(quiz.view(&room).await)
            }
            _ => quiz.view(&room).await,
        };
        let reply = reply.unwrap_or_else(|error| json!({ "verdict": error.status().to_string() }));
        let _ = socket.send(reply.to_string()).await;
    }
    let _ = quiz.online.remove_async(&presence).await;
}

#[test]
fn a_player_keeps_login_socket_and_score_over_a_reload() {
    let app = tine::test::App::tower(app);
    let login = app.post("/login", "ada");
    let cookie = login.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let mut socket = app.try_websocket("/rooms/maths/ws", &[("cookie", cookie)]).unwrap();
    app.advance(Duration::ZERO);
    assert!(socket.text().contains("2 × 3"));
    assert!(socket.send("6").text().contains("right"));
    assert!(socket.text().contains(r#""ada":1"#));

    app.reload();
    assert!(socket.send("12").text().contains("right"));
    assert!(socket.text().contains(r#""ada":2"#));
    assert_eq!(app.send("GET", "/login", &[("cookie", cookie)], "").body(), "ada");
}

#[test]
fn a_player_resumes_on_another_host_but_only_with_a_login() {
    let app = tine::test::App::tower(app);
    let login = app.post("/login", "ada");
    let cookie = login.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let path = |token: &str| format!("/rooms/maths/ws?tine-resume={token}");
    let mut socket = app.try_websocket(&path("new"), &[("cookie", cookie)]).unwrap();
    socket.send("5");
    while !socket.text().contains("wrong") {}

    app.stop();
    while socket.receive().is_some() {}
    let path = path(socket.resume_token().unwrap());
    assert_eq!(app.try_websocket(&path, &[]).unwrap_err().status(), 401);
    let mut socket = app.try_websocket(&path, &[("cookie", cookie)]).unwrap();
    assert_eq!(socket.text(), "resumed 1");
    assert!(socket.send("6").text().contains("right"));
}
