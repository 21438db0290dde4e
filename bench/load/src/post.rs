//! Keep-alive clients that POST one request after another and never retry, as is right for a POST.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

use serde_json::json;

use crate::connection::{Connection, Target};

/// Without it, a server that is down would fail as many requests as the client can attempt.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Tally {
    answered: u64,
    reconnects: u64,
    /// By cause.
    failures: BTreeMap<String, u64>,
}

/// Each report has the counts since the one before.
pub fn run(target: &Target, count: usize) -> io::Result<()> {
    let tally = Arc::<Mutex<Tally>>::default();
    for _ in 0..count {
        let (connection, target, tally) = (target.connect()?, target.clone(), Arc::clone(&tally));
        thread::spawn(move || client(connection, &target, &tally));
    }
    crate::on_each_cue(|| {
        let Tally { answered, reconnects, failures } = mem::take(&mut *lock(&tally));
        Ok(json!({ "answered": answered, "reconnects": reconnects, "failures": failures }))
    })
}

fn client(first: Connection, target: &Target, tally: &Mutex<Tally>) {
    let request = target.post();
    let mut kept = Some(first);
    loop {
        let reconnect = || target.connect().inspect(|_| lock(tally).reconnects += 1);
        let outcome = kept.take().map_or_else(reconnect, Ok).and_then(|mut connection| {
            let answer = connection.ask(&request)?.expect_greeting()?;
            Ok((!answer.is_last).then_some(connection))
        });
        match outcome {
            Ok(connection) => {
                kept = connection;
                lock(tally).answered += 1;
            }
            Err(error) => {
                *lock(tally).failures.entry(error.to_string()).or_default() += 1;
                thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
    }
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().unwrap_or_else(PoisonError::into_inner)
}
