//! An application that notes all that reaches it, on a simulated connection.

use std::cell::RefCell;
use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use tine_shared::record::{self, Record};
use tine_shared::settings::Settings;
use tine_worker::Simulation;
use tine_worker::{App, Client, Http, Message, Request, Router, Session, inline};

/// `max-head`, `max-body` and `max-message`.
pub const LIMIT: usize = 1000;
pub const HANDSHAKE: &str = "GET /ws/red HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// A whole request, as it reached a handler.
#[derive(Debug, PartialEq)]
pub struct Accepted {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Vec<u8>,
}

thread_local! {
    pub static REQUESTS: RefCell<Vec<Accepted>> = const { RefCell::new(Vec::new()) };
    pub static MESSAGES: RefCell<Vec<Message>> = const { RefCell::new(Vec::new()) };
    static APPS: [&'static App; 2] = apps();
}

#[derive(Default, Serialize, Deserialize)]
struct Echo {
    ticks: u64,
}

impl Session for Echo {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.subscribe("news");
        client.set_timer(Duration::from_secs(20));
    }

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        MESSAGES.with_borrow_mut(|messages| messages.push(message.clone()));
        client.send(message);
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        self.ticks = self.ticks.wrapping_add(1);
        let request = client.request();
        let (path, query) = (request.path(), request.query_string());
        client.send(format!("{path} {query} {}", request.headers().count()));
        self.open(client);
    }
}

fn note(request: Request) -> StatusCode {
    let accepted = Accepted {
        method: request.method().to_string(),
        path: request.path().to_owned(),
        query: request.query_string().to_owned(),
        body: request.body().to_vec(),
    };
    REQUESTS.with_borrow_mut(|requests| requests.push(accepted));
    StatusCode::NO_CONTENT
}

fn apps() -> [&'static App; 2] {
    let mut settings = Settings::default();
    settings.max_head = LIMIT;
    settings.max_body = LIMIT;
    settings.max_message = LIMIT;
    settings.health_path = None;
    settings.live_path = None;
    let worker = tine_worker::detached_worker(settings).unwrap();
    let streams = Router::new()
        .websocket("/ws/{room}", |_| Echo::default())
        .sse("/events", |_| Echo::default());
    let app = |router: Router| App::new(worker, router.fallback(inline(note))).unwrap();
    [Router::new(), streams].map(|router| &*Box::leak(Box::new(app(router))))
}

/// A connection on which every request reaches the one handler.
pub fn without_streams() -> Simulation<Http> {
    APPS.with(|&[app, _]| Simulation::new(app))
}

/// A connection that can open `/ws/{room}` and `/events`, or that goes on from a record.
pub fn with_streams(record: Option<Record>) -> Simulation<Http> {
    let mut connection = APPS.with(|&[_, app]| Simulation::new(app));
    if let Some(record) = record {
        // One that is turned away is closed.
        connection.arrive(&record::encode(&[record]).unwrap());
    }
    connection
}

/// Sends `input` in small pieces, and moves the connection after every fourth.
pub fn dribble(connection: &mut Simulation<Http>, input: &[u8]) {
    for (index, piece) in input.chunks(1 + input.len() % 7 + input.len() / 40).enumerate() {
        connection.send(piece);
        if index % 4 == 0 {
            connection.retire();
        }
    }
}
