//! The demo's WebSockets and event stream. Deriving serde's traits is what lets them outlive a reload.

use std::process;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tine::{Client, Event, Message, Request, Session};

const TICK: Duration = Duration::from_millis(100);

/// Answers the text `T` with `<count> <pid> T`.
#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    count: u64,
}

impl Session for Counter {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        let Message::Text(text) = message else { return client.close(1003, "text only") };
        self.count += 1;
        client.send(format!("{} {} {text}", self.count, process::id()));
    }
}

/// Sends each message back.
#[derive(Serialize, Deserialize)]
pub struct Echo;

impl Session for Echo {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        client.send(message);
    }
}

/// Sends a numbered event with the worker's pid, ten times a second.
#[derive(Serialize, Deserialize)]
pub struct Ticker {
    count: u64,
}

impl Ticker {
    /// Counts on from where a client that reconnects had got to.
    pub fn resuming(request: &Request) -> Self {
        Self { count: request.header("last-event-id").and_then(|id| id.parse().ok()).unwrap_or(0) }
    }
}

impl Session for Ticker {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.set_timer(TICK);
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        self.count = self.count.wrapping_add(1);
        client.send_event(Event::new(process::id().to_string()).id(self.count));
        client.set_timer(TICK);
    }
}

/// Tells the page at `/live` who answers it.
#[derive(Default, Serialize, Deserialize)]
pub struct Live {
    count: u64,
}

impl Session for Live {
    type Context = ();

    fn message(&mut self, _message: Message, client: &mut Client<'_, Self>) {
        self.count += 1;
        let generation = client.worker().generation();
        client.send(serde_json::json!({ "count": self.count, "pid": process::id(), "generation": generation }).to_string());
    }
}
