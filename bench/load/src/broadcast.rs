//! Publishes by POST, and listens on a WebSocket: first one message at a time, and then as fast as it can.

use std::io::{self, Error, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::connection::{Connection, Target};

/// How many messages are timed one by one, and how many a publisher sends before they must have been heard.
const TIMED: usize = 2000;
const ROUND: usize = 200;

pub fn run(target: &Target, count: usize, time: Duration, listener: &Target) -> io::Result<()> {
    let mut publishers = (0..count).map(|_| target.connect()).collect::<io::Result<Vec<_>>>()?;
    let (mut listener, post) = (listener.connect()?, target.post());
    crate::on_each_cue(|| {
        let mut delays = Vec::new();
        for _ in 0..TIMED {
            let start = Instant::now();
            publishers[0].send(&post)?;
            hear(&mut listener)?;
            delays.push(start.elapsed().as_secs_f64());
            publishers[0].receive()?;
        }
        delays.sort_by(f64::total_cmp);

        let (start, mut heard) = (Instant::now(), 0);
        while start.elapsed() < time {
            thread::scope(|scope| {
                let publish = |publisher: &mut Connection| {
                    (0..ROUND).try_for_each(|_| publisher.ask(&post).map(drop))
                };
                let threads: Vec<_> = publishers
                    .iter_mut()
                    .map(|publisher| scope.spawn(move || publish(publisher)))
                    .collect();
                (0..count * ROUND).try_for_each(|_| hear(&mut listener))?;
                threads.into_iter().try_for_each(|thread| {
                    thread.join().map_err(|_| Error::other("a publisher has panicked"))?
                })
            })?;
            heard += count * ROUND;
        }
        let rate = heard as f64 / start.elapsed().as_secs_f64();
        Ok(json!({ "p50": delays[TIMED / 2], "p99": delays[TIMED * 99 / 100], "rate": rate }))
    })
}

fn hear(listener: &mut Connection) -> io::Result<()> {
    listener.receive()?.ok_or(ErrorKind::TimedOut)?.expect_greeting().map(drop)
}
