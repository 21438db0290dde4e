//! `Session`, `Client`, `Handle` and `Endpoint`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine::{
    Client, Closed, Completion, Endpoint, Event, Handle, IntoSession, Message, Request, Result,
    Router, SendError, Session, Worker,
};

pub fn add(router: Router) -> Router {
    let socket: Endpoint<Counter> = Endpoint::websocket((), |_: &Request| Fresh);
    router
        .websocket("/ws", |_: &Request| Counter::default())
        .sse("/events", |_: &Request| Result::<Counter>::Ok(Counter::default()))
        .get("/ws/named", socket.subprotocols(["v1"]))
        .get("/events/named", Endpoint::sse((), |_: &Request| Fresh))
}

struct Fresh;

impl IntoSession for Fresh {
    type Session = Counter;

    fn into_session(self) -> Result<Counter> {
        Ok(Counter::default())
    }
}

/// Answers a text with its number, by the way that the text names.
#[derive(Default, Serialize, Deserialize)]
pub struct Counter(u64);

fn send_result(_: &mut Counter, text: Result<String>, client: &mut Client<'_, Counter>) {
    client.send(text.unwrap_or_default());
}

impl Session for Counter {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        let _: (&'static (), Worker) = (client.context(), client.worker());
        let _: (&Request, usize) = (client.request(), client.unsent());
        let _: [Option<&str>; 2] = [client.subprotocol(), client.last_event_id()];
        client.subscribe("news");
        client.unsubscribe("gossip");
        client.cancel_timer();
        client.set_timer(Duration::ZERO);
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        let event: Event = Event::new("hello").id(1).name("greeting");
        client.send_event(event.retry(Duration::from_secs(1)));
    }

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        let _: &[u8] = message.as_bytes();
        let way: String = match message {
            Message::Text(text) => text,
            Message::Binary(bytes) => return client.close(1003_u16, &Vec::len(&bytes).to_string()),
        };
        self.0 += 1;
        let (answer, handle): (String, Handle) = (self.0.to_string(), client.handle());
        let _: bool = handle.is_gone();
        let sent: Result<(), SendError> = match way.as_str() {
            "offload" => return client.offload(move || answer, send_result),
            "defer" => {
                let completion: Completion<String> = client.defer(send_result);
                return completion.complete(Ok(answer));
            }
            "publish" => return crate::worker::publish(client.worker(), &answer).unwrap(),
            "handle" => handle.send(answer),
            "event" => handle.send_event(Event::new(answer)),
            _ => handle.close(1000_u16, "done"),
        };
        assert!(!matches!(sent, Err(SendError::Gone | SendError::Full)));
    }

    fn published(&mut self, _topic: &str, payload: &[u8], client: &mut Client<'_, Self>) {
        client.send(String::from_utf8_lossy(payload).into_owned());
    }

    fn missed(&mut self, _count: u64, _: &mut Client<'_, Self>) {}

    fn resumed(&mut self, _: &mut Client<'_, Self>) {}

    fn drain(&mut self, _: &mut Client<'_, Self>) {}

    fn close(&mut self, closed: Closed, _: &mut Client<'_, Self>) {
        let _: (u16, String) = (closed.code, closed.reason);
    }

    fn is_movable(&self) -> bool {
        true
    }
}

/// Has only what the trait requires.
#[derive(Serialize, Deserialize)]
pub struct Silent;

impl Session for Silent {
    type Context = ();
}
