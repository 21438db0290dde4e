//! Chat rooms that span all workers, and lose no message at a reload. Run it with
//! `cargo run --example chat`, and open <http://127.0.0.1:8080> in two windows, or post with
//! `curl -d hello 127.0.0.1:8080/rooms/lobby`.

use serde::{Deserialize, Serialize};
use tine::{
    Client, PublishError, Refusal, Request, Response, Router, Server, Session, StatusCode, inline,
};

/// One listener in a room. A session passes what is published on to its client by default.
#[derive(Serialize, Deserialize)]
struct Member {
    room: String,
}

impl Session for Member {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.subscribe(&self.room);
    }
}

fn post(request: Request) -> tine::Result<StatusCode> {
    let text = str::from_utf8(request.body())
        .map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "a message must be UTF-8 text"))?;
    match request.worker().publish(&request.param::<String>("room")?, text) {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error @ PublishError::TooLarge(_)) => {
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()).into())
        }
        Err(error) => Err(error.into()),
    }
}

fn main() -> tine::Exit {
    Server::http_with(|_worker| Ok(routes())).run()
}

fn routes() -> Router {
    Router::new()
        .get("/", inline(|_request| Response::html(include_str!("page.html"))))
        .post("/rooms/{room}", post)
        .websocket("/rooms/{room}/ws", |request| request.param("room").map(|room| Member { room }))
}

#[test]
fn a_member_hears_its_own_room_before_and_after_a_move() {
    let app = tine::test::App::new(routes());
    let mut member = app.websocket("/rooms/tea/ws");
    assert_eq!(app.post("/rooms/coffee", "elsewhere").status(), 204);
    app.post("/rooms/tea", "before");
    app.reload();
    app.worker().publish("tea", "after").unwrap();
    assert_eq!([member.text(), member.text()], ["before", "after"]);
}
