//! Named listeners, client certificates, subscriptions, fences, and coming back after a message.

use serde::{Deserialize, Serialize};
use tine::*;

pub fn routes(worker: Worker) -> Result<Router> {
    let changes: Subscription = worker.subscribe("prices");
    worker.task("invalidate", move |_| {
        for change in changes {
            match change {
                Ok(Published { topic, payload, id, .. }) => {
                    drop::<(String, Vec<u8>, Option<MessageId>)>((topic, payload, id))
                }
                Err(Missed(count)) => log::warn!("missed {}", u64::min(count, 9)),
            }
        }
        Ok(())
    });
    let admin = Router::new()
        .get("/metrics", inline(metrics))
        .get("/", |request: Request| request.listener().unwrap_or("none"))
        .websocket("/ws", |_| Counter::default());
    let identify = move |request: Request| {
        metrics::counter!("visits_total").increment(1);
        let certificate: Option<&ClientCertificate> = request.client_certificate();
        let shown: Option<(&str, &[u8])> = certificate.map(|own| (own.subject(), own.der()));
        let (fence, user): (Option<u64>, Option<&String>) =
            (worker.fence("billing"), request.extension());
        format!("{shown:?} {fence:?} {user:?}")
    };
    Ok(sessions()
        .get("/", identify)
        .post("/", |request: Request| request.body().to_vec())
        .listener("admin", admin))
}

pub fn sessions() -> Router {
    Router::new().websocket("/ws", |_| Counter::default()).sse("/news", |_| News(0))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    count: u64,
    note: Option<String>,
}

impl Session for Counter {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        self.count += 1;
        self.note.get_or_insert_with(|| String::from_utf8_lossy(message.as_bytes()).into_owned());
        let (listener, tenant) =
            (client.request().listener(), client.request().param::<String>("tenant").ok());
        client.send(format!("{} {:?} {listener:?} {tenant:?}", self.count, self.note));
    }
}

#[derive(Serialize, Deserialize)]
struct News(u64);

impl Session for News {
    type Context = ();

    fn open(&mut self, client: &mut Client<'_, Self>) {
        client.subscribe("news");
        let last: String = client.last_event_id().unwrap_or_default().to_owned();
        client.resume_after(&last);
    }

    fn published(&mut self, _: &str, text: &[u8], client: &mut Client<'_, Self>) {
        let id: Option<MessageId> = client.message_id();
        self.0 += 1;
        client
            .send_event(Event::new(format!("{} {}", self.0, text.escape_ascii())).id(id.unwrap()));
    }
}
