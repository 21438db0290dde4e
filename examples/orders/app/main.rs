//! A small shop on PostgreSQL, with a Redis stream as its queue and OpenTelemetry spans.
//!
//! ```sh
//! docker run -d -p 127.0.0.1:5432:5432 -e POSTGRES_PASSWORD=shop postgres
//! docker run -d -p 127.0.0.1:6379:6379 redis --appendonly yes --appendfsync always
//!
//! export DATABASE_URL=postgres://postgres:shop@127.0.0.1/postgres REDIS_URL=redis://127.0.0.1
//! export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318    # only if you have a collector
//! cargo run --release -p tine-orders --example orders --features orders
//!
//! curl -d '{"item": "tea", "quantity": 2}' http://127.0.0.1:8080/orders
//! ```
//!
//! An order takes three steps, and a worker may be killed anywhere in them:
//!
//! 1. [`checkout`] commits it together with a row in the table `outbox`.
//! 2. [`relay`] copies that row to the stream, and only then deletes it.
//! 3. [`shipping`] ships the order unless that has been done, and only then acknowledges it.
//!
//! So a crash may repeat a message, but it loses no order and ships none twice. What a stop leaves
//! in the outbox or the stream waits there for the next start. Redis (6.2 or later) must keep its
//! data on disk, as above, since between steps 2 and 3 it has the only copy of a message.

mod activity;
mod checkout;
mod database;
mod errors;
mod pool;
mod queue;
mod relay;
mod shipping;
mod telemetry;

use std::time::Duration;

use activity::Activity;
use database::Database;
use queue::Queue;
use tine::{Router, Server, Worker};

/// Each worker has a pool of its own, and PostgreSQL allows 100 connections by default.
const MOST_WORKERS: usize = 8;

/// What the handlers and tasks of one worker share.
struct Shop {
    database: Database,
    queue: Queue,
    activity: Activity,
}

fn main() -> tine::Exit {
    Server::http_with(set_up)
        .version(env!("CARGO_PKG_VERSION"))
        .before_release(|_stop| database::migrate(&variable("DATABASE_URL")?))
        .configure(|settings| settings.workers = settings.workers.min(MOST_WORKERS))
        .run()
}

/// Runs in each worker, because neither threads nor connections survive a fork.
fn set_up(worker: Worker) -> tine::Result<Router> {
    let (database_url, redis_url) = (variable("DATABASE_URL")?, variable("REDIS_URL")?);

    // Each of these registers its own `on_stop` hook at once, so a start that fails halfway closes
    // what it had opened. Hooks run in reverse: the flush is last, and gets all the time left.
    telemetry::install(worker)?;
    let database = Database::open(worker, &database_url)?;
    let queue = Queue::open(worker, &redis_url)?;

    // The shop lives as long as the process, and a plain reference is easy to share.
    let shop: &Shop = Box::leak(Box::new(Shop { database, queue, activity: Activity::default() }));
    worker.task("relay", move |stop| relay::run(shop, stop));
    worker.task("shipping", move |stop| shipping::run(shop, stop));
    worker.every(Duration::from_secs(15), || shop.activity.log());
    Ok(Router::new().post("/orders", move |request| checkout::handle(shop, &request)))
}

fn variable(name: &str) -> tine::Result<String> {
    std::env::var(name).map_err(|error| {
        format!("cannot read {name}: {error} (set it to the service's URL)").into()
    })
}
