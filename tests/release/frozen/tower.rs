//! `tine::tower`.

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::routing::{get, patch, put};
use serde::{Deserialize, Serialize};
use tine::tower::{Application, AsyncWorker, ClientExt, SerialExt, set_body_limit};
use tine::{Client, Message, Result, Session, StatusCode, Worker};

use crate::{session, worker};

pub async fn application(text: &'static str, worker: AsyncWorker) -> Result<impl Application> {
    let plain: Worker = *worker;
    let serial = worker::set_up(plain)?;
    let until_stopped = move || async move {
        let () = worker.draining().await;
        Result::<()>::Ok(())
    };
    worker.on_stop("async hook", async { Result::<()>::Ok(()) });
    worker.task("async task", until_stopped());
    worker.singleton("async singleton", until_stopped());
    worker.every(Duration::from_secs(3600), async || ());
    worker.singleton_every("async schedule", Duration::from_secs(3600), async || ());

    let count = async move || {
        let next = |count: &mut worker::Count| count.replace(count.get() + 1) + 1;
        let outcome: Result<u64, StatusCode> = serial.run(next).await;
        outcome.map(|count| count.to_string())
    };
    let upload = async |request: Request| {
        set_body_limit(&request, 1000_u64);
        axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default()
    };
    let sessions = session::add(tine::Router::default())
        .websocket("/ws/async", |_| Awaiting)
        .websocket("/ws/silent", |_| session::Silent);
    let mounted: axum::Router<()> = worker.mount(sessions);
    Ok(mounted
        .route("/", get(async move |_: ConnectInfo<SocketAddr>| text))
        .route("/count", patch(count))
        .route("/upload", put(upload)))
}

#[derive(Serialize, Deserialize)]
struct Awaiting;

impl Session for Awaiting {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        client.spawn(
            async { message },
            |_: &mut Self, message: Result<Message>, client: &mut Client<'_, Self>| {
                client.send(message.unwrap());
            },
        );
    }
}
