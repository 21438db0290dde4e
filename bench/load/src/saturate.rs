//! Keeps one question in flight on each connection, and counts the answers.
//!
//! Unlike wrk it speaks WebSocket, and leaves opening and closing out of the measured time.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use serde_json::json;

use crate::connection::{PATIENCE, Target};

pub fn run(target: &Target, count: usize, time: Duration) -> io::Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut connections = target.connect_polled(count, &poll)?;
    let question = target.question();
    crate::on_each_cue(|| {
        let start = Instant::now();
        connections.iter_mut().try_for_each(|connection| connection.send(&question))?;
        let (mut in_flight, mut answers) = (count, 0_u64);
        while in_flight > 0 {
            poll.poll(&mut events, Some(PATIENCE))?;
            if events.is_empty() {
                return Err(ErrorKind::TimedOut.into());
            }
            let is_over = start.elapsed() >= time;
            for event in &events {
                let connection = &mut connections[event.token().0];
                let Some(answer) = connection.receive()? else { continue };
                answer.expect_greeting()?;
                answers += 1;
                if is_over {
                    in_flight -= 1;
                } else {
                    connection.send(&question)?;
                }
            }
        }
        Ok(json!({ "requests": answers, "seconds": start.elapsed().as_secs_f64() }))
    })
}
