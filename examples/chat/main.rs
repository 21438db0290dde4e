//! Chat rooms that span all workers, and lose no message at a reload. Run it with
//! `cargo run --example chat`, and open <http://127.0.0.1:8080> in two windows, or post with
//! `curl -d hello 127.0.0.1:8080/rooms/lobby`. A room's likes are in the store. With the feature `redis` and `--fleet redis://HOST
//! --fleet-name chat`, the rooms span several servers.

use serde::{Deserialize, Serialize};
use tine::{
    Client, Event, IntoResponse, PublishError, Refusal, Request, Response, Router, Server, Session,
    StatusCode, Worker, inline,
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

/// The same as an event stream, whose client can come back after a message, to whichever host.
#[derive(Serialize, Deserialize)]
struct Follower {
    room: String,
}

impl Session for Follower {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.subscribe(&self.room);
        let last = client.last_event_id().unwrap_or_default().to_owned();
        client.resume_after(&last);
    }

    fn published(&mut self, _room: &str, text: &[u8], client: &mut Client<'_, Self>) {
        let event = Event::new(String::from_utf8_lossy(text));
        client.send_event(match client.message_id() {
            Some(id) => event.id(id),
            None => event,
        });
    }

    /// The default would end the stream, and a browser would come back with the same id.
    fn missed(&mut self, count: u64, client: &mut Client<'_, Self>) {
        client.send_event(Event::new(format!("missed {count} messages")).name("missed"));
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
        Err(error @ PublishError::Backlog) => {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into())
        }
        Err(error) => Err(error.into()),
    }
}

fn script() -> Response {
    tine::CLIENT_SCRIPT.into_response().header("content-type", "text/javascript")
}

fn main() -> tine::Exit {
    Server::http_with(routes).run()
}

fn routes(worker: Worker) -> tine::Result<Router> {
    let likes = worker.store::<u64>("likes")?;
    let like = move |request: Request| -> tine::Result<String> {
        let add_one = |count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1);
        Ok(likes.update(&request.param::<String>("room")?, add_one)?.to_string())
    };
    Ok(Router::new()
        .get("/", inline(|_request| Response::html(include_str!("page.html"))))
        .get("/tine.js", inline(|_request| script()))
        .post("/rooms/{room}", post)
        .post("/rooms/{room}/likes", like)
        .websocket("/rooms/{room}/ws", |request| request.param("room").map(|room| Member { room }))
        .sse("/rooms/{room}/events", |request| request.param("room").map(|room| Follower { room }))
        .get("/metrics", inline(tine::metrics)))
}

#[test]
fn each_room_has_its_own_likes_and_keeps_them_over_a_reload() {
    let app = tine::test::App::http_with(routes);
    let like = |room: &str| app.post(&format!("/rooms/{room}/likes"), "").into_body();
    assert_eq!([like("tea"), like("tea"), like("coffee")], ["1", "2", "1"]);
    app.reload();
    assert_eq!(like("tea"), "3");
    assert_eq!(app.post(&format!("/rooms/{}/likes", "x".repeat(401)), "").status(), 413);
}

#[test]
fn a_member_hears_its_own_room_before_and_after_a_move() {
    let app = tine::test::App::http_with(routes);
    let mut member = app.websocket("/rooms/tea/ws");
    assert_eq!(app.post("/rooms/coffee", "elsewhere").status(), 204);
    app.post("/rooms/tea", "before");
    app.reload();
    app.worker().publish("tea", "after").unwrap();
    assert_eq!([member.text(), member.text()], ["before", "after"]);
}

#[test]
fn a_member_that_comes_back_within_a_minute_of_a_stop_has_missed_nothing() {
    let app = tine::test::App::http_with(routes);
    let join = |token: &str| app.websocket(&format!("/rooms/tea/ws?tine-resume={token}"));
    let [mut prompt, mut late] = ["new"; 2].map(join);
    app.stop();
    app.post("/rooms/tea", "meanwhile");
    assert_eq!([prompt.receive(), late.receive()], [None, None]);
    let mut back = join(prompt.resume_token().unwrap());
    assert_eq!([back.text(), back.text()], ["resumed 0", "meanwhile"]);
    app.advance(std::time::Duration::from_secs(61));
    assert_eq!(join(late.resume_token().unwrap()).text(), "lost");
}

#[test]
fn a_follower_resumes_after_its_last_id_and_is_told_if_it_cannot() {
    let app = tine::test::App::http_with(routes);
    let follow = |id: &str| app.try_events("/rooms/tea/events", &[("last-event-id", id)]).unwrap();
    let mut follower = follow("");
    ["one", "two"].iter().for_each(|text| _ = app.post("/rooms/tea", text));
    assert_eq!(follower.text(), "one");
    let [mut resumed, mut lost] = [follower.last_event_id().unwrap(), "no id"].map(follow);
    app.reload();
    app.post("/rooms/tea", "three");
    assert_eq!([resumed.text(), resumed.text()], ["two", "three"]);
    assert_eq!([lost.text(), lost.text()], ["missed 1 messages", "three"]);
}
