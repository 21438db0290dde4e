//! One application, to be measured under two servers. `compared plain ADDRESS` is `axum::serve` on one thread,
//! `compared default ADDRESS` the same on the runtime of `#[tokio::main]`, and any other command line is tine's.
//! Under tine it also times the store.

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use futures_util::StreamExt;
use tine::{Store, StoreError};
use tokio::runtime::Builder;

const GREETING: &str = "Hello, World!";
/// How many calls of the store are timed.
const CALLS: u32 = 2000;

/// How long `/hold` keeps its thread.
const HOLD: Duration = Duration::from_millis(20);

async fn routes() -> tine::Result<Router> {
    let megabyte = Bytes::from(vec![b'x'; 1_000_000]);
    let (page, piece) = (megabyte.slice(..100_000), megabyte.slice(..65_536));
    let download = async move || {
        Body::from_stream(futures_util::stream::repeat(piece).take(256).map(Ok::<_, axum::Error>))
    };
    let upload = async |body: Body| {
        let count = async |sum, piece: Result<Bytes, _>| sum + piece.map_or(0, |piece| piece.len());
        format!("{GREETING} {}", body.into_data_stream().fold(0, count).await)
    };
    let hold = async || {
        std::thread::sleep(HOLD);
        GREETING
    };
    let routes = Router::new()
        .route("/", get(async || GREETING))
        .route("/hold", get(hold))
        .route("/page", get(async move || page))
        .route("/download", get(download))
        .route("/upload", post(upload));
    let Ok(url) = std::env::var("REDIS_URL") else { return Ok(routes) };
    let redis = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
    let ask_redis = async move || {
        let echo = redis::cmd("ECHO").arg(GREETING).query_async::<String>(&mut redis.clone()).await;
        echo.or(Err(axum::http::StatusCode::BAD_GATEWAY))
    };
    Ok(routes.route("/redis", get(ask_redis)))
}

/// Fills the store up to `entries`, and returns the microseconds of a read and of an update.
fn time_store(store: &Store<u64>, entries: u32) -> Result<String, StoreError> {
    for number in store.get("filled")?.unwrap_or(0)..entries.into() {
        store.set(&number.to_string(), &number)?;
    }
    store.set("filled", &entries.into())?;
    let time = |call: &dyn Fn(&str) -> Result<(), StoreError>| {
        let start = Instant::now();
        (0..CALLS).try_for_each(|number| call(&(number * 7919 % entries).to_string()))?;
        Ok::<_, StoreError>((start.elapsed() / CALLS).as_secs_f64() * 1e6)
    };
    let read = time(&|key| store.get(key).map(drop))?;
    let update = time(&|key| store.update(key, |value| *value = value.map(|own| own + 1)))?;
    Ok(format!("{read} {update}"))
}

fn serve_plainly(mut runtime: Builder, address: &str) -> tine::Result<()> {
    runtime.enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await?;
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        Ok(axum::serve(listener, routes().await?.into_make_service()).await?)
    })
}

fn main() -> tine::Exit {
    if let [_, mode, address] = &std::env::args().collect::<Vec<_>>()[..]
        && let Some(runtime) = match mode.as_str() {
            "plain" => Some(Builder::new_current_thread()),
            "default" => Some(Builder::new_multi_thread()),
            _ => None,
        }
    {
        panic!("axum::serve has ended: {:?}", serve_plainly(runtime, address));
    }
    tine::Server::tower(async |worker| {
        let store = worker.store("timed")?;
        let timed = async move |Path(entries)| {
            let timing = tokio::task::spawn_blocking(move || time_store(&store, entries));
            timing.await.expect("it does not panic")
        };
        Ok(routes().await?.route("/store/{entries}", get(timed)))
    })
    .run()
}
