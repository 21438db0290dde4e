//! Clients that POST in a loop and never retry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Connection, Target, wait_until};

/// A load ends by itself after this long.
const LONGEST: Duration = Duration::from_secs(300);
/// Between two requests of a client, so that many clients leave the server some CPU.
const PAUSE: Duration = Duration::from_millis(3);

/// What the clients of a [`Load`] saw.
#[derive(Debug, Default)]
pub struct Tally {
    /// Each request that did not get its own body back.
    pub failures: Vec<String>,
    /// How often a keep-alive client was told to close its connection.
    pub reconnects: u64,
}

#[derive(Debug, Default)]
struct Shared {
    is_over: AtomicBool,
    answered: AtomicU64,
}

/// Clients that are running.
#[derive(Debug)]
pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<Tally>>,
}

impl Load {
    /// Starts `kept` clients that keep their connection alive, and `fresh` ones that make a new
    /// one for each request. They post to `/echo`.
    pub fn start(target: impl Into<Target>, kept: usize, fresh: usize) -> Self {
        let target = target.into();
        let shared = Arc::<Shared>::default();
        let spawn = |number| {
            let (shared, connection) =
                (Arc::clone(&shared), (number < kept).then(|| Connection::open(target).unwrap()));
            thread::spawn(move || run_client(target, number, connection, &shared))
        };
        let load = Self { clients: (0..kept + fresh).map(spawn).collect(), shared };
        load.await_progress();
        load
    }

    /// Waits until a few more requests per client have been answered.
    pub fn await_progress(&self) {
        let goal = self.shared.answered.load(Relaxed) + 3 * self.clients.len() as u64;
        wait_until("the load to be answered", || self.shared.answered.load(Relaxed) >= goal);
    }

    /// Ends the load.
    pub fn finish(mut self) -> Tally {
        self.shared.is_over.store(true, Relaxed);
        self.clients.drain(..).map(|client| client.join().unwrap()).fold(
            Tally::default(),
            |mut total, tally| {
                total.failures.extend(tally.failures);
                total.reconnects += tally.reconnects;
                total
            },
        )
    }

    /// Ends the load, and asserts that no request failed and no connection was closed.
    #[track_caller]
    pub fn assert_unharmed(self) {
        self.await_progress();
        let tally = self.finish();
        assert!(tally.failures.is_empty() && tally.reconnects == 0, "{tally:?}");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

fn run_client(
    target: Target,
    number: usize,
    mut kept: Option<Connection>,
    shared: &Shared,
) -> Tally {
    let (started, keeps_alive, mut tally) = (Instant::now(), kept.is_some(), Tally::default());
    for request in
        (0..).take_while(|_| !shared.is_over.load(Relaxed) && started.elapsed() < LONGEST)
    {
        let body = format!("request {request} of client {number}");
        let connection = kept.take().map_or_else(|| Connection::open(target), Ok);
        match connection
            .and_then(|mut connection| Ok((connection.post("/echo", body.as_bytes())?, connection)))
        {
            Ok((reply, connection)) if reply.status == 200 && reply.body == body.as_bytes() => {
                shared.answered.fetch_add(1, Relaxed);
                tally.reconnects += u64::from(keeps_alive && reply.closes());
                kept = (keeps_alive && !reply.closes()).then_some(connection);
            }
            Ok((reply, _)) => tally.failures.push(format!("{body}: status {}", reply.status)),
            Err(error) => tally.failures.push(format!("{body}: {error}")),
        }
        thread::sleep(PAUSE);
    }
    tally
}
