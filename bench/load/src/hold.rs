//! Holds connections open, and at each cue reports what each of them answers.

use std::time::{Duration, Instant};
use std::{io, thread};

use serde_json::json;

use crate::connection::Target;

/// Opens at most one connection in each `interval`.
pub fn run(target: &Target, count: usize, interval: Duration) -> io::Result<()> {
    let question = target.question();
    // Asking at once keeps the backlog short, and a server from timing out a silent connection.
    let open = |_| {
        let start = Instant::now();
        let mut connection = target.connect()?;
        connection.ask(&question)?;
        thread::sleep(interval.saturating_sub(start.elapsed()));
        Ok((connection.port()?, connection))
    };
    let mut connections = (0..count).map(open).collect::<io::Result<Vec<_>>>()?;
    crate::on_each_cue(|| {
        // By the client's port. A connection that fails is left out, now and from now on.
        let mut answers = serde_json::Map::new();
        connections.retain_mut(|(port, connection)| {
            let Ok(answer) = connection.ask(&question) else { return false };
            answers.insert(port.to_string(), json!(String::from_utf8_lossy(&answer.body)));
            true
        });
        Ok(answers.into())
    })
}
