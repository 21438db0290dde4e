//! Sockets that move, and a listener's routes under axum.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Extension, Router};
use tine::tower::{AsyncWorker, Open, Received, Socket};
use tine::{ClientCertificate, Event, Listener, Missed, Published, Result, SendError};

pub async fn application(worker: AsyncWorker) -> Result<Router> {
    let name =
        async |listener: Option<Extension<Listener>>| listener.map_or("none", |own| own.0.name());
    let admin =
        Router::new().route("/", get(name)).route("/metrics", get(async move || worker.metrics()));
    worker.listener("admin", admin);
    let mut changes = worker.subscribe("prices");
    worker.task("invalidate", async move {
        while let Some(change) = changes.recv().await {
            let _: Result<Published, Missed> = change;
        }
        Ok(())
    });

    let come_back = async |headers: HeaderMap| {
        Open((0_u64, headers.get("last-event-id").map_or("", |id| id.to_str().unwrap()).to_owned()))
    };
    let news: Router = worker.sse("/loop/news", (), come_back, follow);
    let identify = async |certificate: Option<Extension<ClientCertificate>>| {
        metrics::counter!("visits_total").increment(1);
        format!("{:?} None None", certificate.as_ref().map(|own| own.subject()))
    };
    Ok(news
        .route("/", get(identify))
        .merge(worker.websocket("/loop", worker, async || Open(0_u64), talk))
        .nest("/tenants/{tenant}", worker.mount(crate::router::sessions())))
}

async fn talk(mut socket: Socket<u64>, State(_worker): State<AsyncWorker>) {
    while let Some(received) = socket.recv().await {
        match received {
            Received::Message(message) if message.as_bytes() == b"close" => {
                socket.unsubscribe("news");
                return socket.close(4000_u16, "as asked");
            }
            Received::Message(_) => socket.set_timer(Duration::ZERO),
            Received::Timer => {
                let count: &mut u64 = socket.state();
                *count += 1;
                let text = count.to_string();
                let _: Result<(), SendError> = socket.send(text).await;
            }
            Received::Missed(count) => log::warn!("missed {}", u64::min(count, 9)),
            _ => {}
        }
    }
}

async fn follow(mut socket: Socket<(u64, String)>, _: State<()>) {
    let is_resumed: bool = socket.is_resumed();
    if !is_resumed {
        let last_id = std::mem::take(&mut socket.state().1);
        socket.subscribe("news");
        socket.resume_after(&last_id);
    }
    while let Some(received) = socket.recv().await {
        if let Received::Published(Published { payload, id: Some(id), .. }) = received {
            socket.state().0 += 1;
            let event =
                Event::new(format!("{} {}", socket.state().0, payload.escape_ascii())).id(id);
            let _: Result<(), SendError> = socket.send_event(event).await;
        }
    }
}
