//! A chat in axum's usual style, with a loop over the socket, that moves at a reload. Run it with
//! `cargo run --features tower --example axum_chat`, and connect to `/rooms/lobby?name=ada`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tine::Message;
use tine::tower::{AsyncWorker, Open, Received, Socket};

struct Chat {
    worker: AsyncWorker,
    greeting: String,
}

/// What moves with a socket.
#[derive(Serialize, Deserialize)]
struct Member {
    room: String,
    name: String,
    said: u64,
}

#[derive(Deserialize)]
struct Visitor {
    name: String,
}

#[tine::main]
async fn main(worker: AsyncWorker) -> std::io::Result<()> {
    tine::serve(app(worker)).await
}

fn app(worker: AsyncWorker) -> Router {
    let chat = Arc::new(Chat { worker, greeting: "welcome".to_owned() });
    worker.websocket("/rooms/{room}", chat, join, talk)
}

async fn join(
    Path(room): Path<String>,
    Query(Visitor { name }): Query<Visitor>,
) -> Result<Open<Member>, StatusCode> {
    if name.is_empty() {
        return Err(StatusCode::BAD_REQUEST);
    }
    Ok(Open(Member { room, name, said: 0 }))
}

/// It runs again in each worker that the socket moves to.
async fn talk(mut socket: Socket<Member>, State(chat): State<Arc<Chat>>) {
    let (room, name) = (socket.state().room.clone(), socket.state().name.clone());
    let announce = |text: String| chat.worker.publish(&room, text).is_ok();
    if !socket.is_resumed() {
        socket.subscribe(&room);
        let _ = socket.send(format!("{}, {name}", chat.greeting)).await;
    }
    socket.report_missed();
    while let Some(received) = socket.recv().await {
        let is_fine = match received {
            Received::Message(Message::Text(text)) => {
                socket.state().said += 1;
                announce(format!("{name} #{}: {text}", socket.state().said))
            }
            Received::Published(line) => {
                socket.send(&*String::from_utf8_lossy(&line.payload)).await.is_ok()
            }
            Received::Missed(count) => {
                socket.send(format!("you have missed {count} messages")).await.is_ok()
            }
            _ => true,
        };
        if !is_fine {
            break;
        }
    }
    announce(format!("{name} has left"));
}

#[test]
fn members_hear_each_other_across_a_move_and_leave_only_once() {
    let app = tine::test::App::tower(async |worker| Ok(app(worker)));
    assert_eq!(app.try_websocket("/rooms/tea?name=", &[]).unwrap_err().status(), 400);
    let [mut ada, mut bob] =
        ["ada", "bob"].map(|name| app.websocket(&format!("/rooms/tea?name={name}")));
    assert_eq!([ada.text(), bob.text()], ["welcome, ada", "welcome, bob"]);
    ada.send("before");
    app.reload();
    ada.send("after");
    drop(ada);
    assert_eq!(
        [bob.text(), bob.text(), bob.text()],
        ["ada #1: before", "ada #2: after", "ada has left"]
    );
}
