//! Sends requests at a fixed rate, whether or not the server keeps up, and times the answers.
//!
//! A latency counts from when the request was due, so a stall weighs on all that it delays.

use std::collections::VecDeque;
use std::io::{self, Error, ErrorKind};
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use serde_json::json;

use crate::connection::{PATIENCE, Target};

pub fn run(target: &Target, count: usize, time: Duration, rate: u32) -> io::Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut connections = target.connect_polled(count, &poll)?;
    let (question, total) = (target.question(), time.as_secs() as u32 * rate);
    if total == 0 {
        return Err(Error::other("the time and the rate must be at least 1"));
    }
    crate::on_each_cue(|| {
        let start = Instant::now();
        let mut schedule = (0..total).map(|index| time * index / total).peekable();
        let (mut free, mut due_at) = (VecDeque::from_iter(0..count), vec![Duration::ZERO; count]);
        let mut latencies = Vec::with_capacity(total as usize);
        while latencies.len() < total as usize {
            if start.elapsed() > time + PATIENCE {
                return Err(ErrorKind::TimedOut.into());
            }
            if let Some(&index) = free.front()
                && let Some(due) = schedule.next_if(|&due| due <= start.elapsed())
            {
                free.pop_front();
                due_at[index] = due;
                connections[index].send(&question)?;
            }
            // It spins, since waking from a sleep takes longer than an answer does.
            poll.poll(&mut events, Some(Duration::ZERO))?;
            for index in events.iter().map(|event| event.token().0) {
                let Some(answer) = connections[index].receive()? else { continue };
                latencies.push(start.elapsed() - due_at[index]);
                answer.expect_greeting()?;
                free.push_back(index);
            }
        }
        latencies.sort_unstable();
        let at = |permille: usize| latencies[(latencies.len() - 1) * permille / 1000].as_secs_f64();
        Ok(json!({ "p50": at(500), "p99": at(990), "p99.9": at(999), "max": at(1000) }))
    })
}
