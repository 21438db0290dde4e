//! A worker's memory and age, for the scoreboard and for recycling.

use std::time::Duration;

use bytesize::ByteSize;
use tine_shared::Moment;
use tine_shared::message::Restart;

use crate::{Result, Worker};

const ROLLUP: &str = "/proc/self/smaps_rollup";

#[derive(Debug, Default)]
pub(super) struct Vitals {
    /// When the worker became ready, as far as this has seen.
    born: Option<Moment>,
    measure_at: Moment,
}

impl Vitals {
    /// Does what is due, and says when to be called again.
    pub fn check(&mut self, worker: Worker, now: Moment) -> Moment {
        let settings = worker.settings();
        if self.measure_at <= now {
            if let Some(private) = measure_memory(worker)
                && settings.max_memory.is_some_and(|limit| private > limit as u64)
            {
                let cause = format!("its private memory is {}", ByteSize(private));
                worker.ask_for_successor(Restart::MaxMemory, &cause);
            }
            // Measuring walks the page tables. With much memory it is done less often, so that it
            // takes 1% of a core at most, or 0.05% if only the status needs it.
            let (least, factor) =
                if settings.max_memory.is_some() { (250, 100) } else { (2000, 2000) };
            let interval = ((Moment::now() - now) * factor)
                .clamp(Duration::from_millis(least), Duration::from_millis(10 * least));
            self.measure_at = now + interval;
        }
        let born = *self.born.get_or_insert(now);
        match settings.max_age {
            Some(age) if born + age > now => return self.measure_at.min(born + age),
            Some(age) => worker.ask_for_successor(Restart::MaxAge, &format!("it is {age:?} old")),
            None => {}
        }
        self.measure_at
    }
}

/// Fails a start at which `max-memory` would do nothing, or would replace workers without end.
pub(crate) fn require_memory_within_limit(worker: Worker) -> Result<()> {
    let Some(limit) = worker.settings().max_memory else { return Ok(()) };
    let private = measure_memory(worker).ok_or_else(|| {
        format!(
            "--max-memory is set, but cannot be measured: this system has no {ROLLUP} (take the \
             setting out, or use --max-requests or --max-age)"
        )
    })?;
    if private <= limit as u64 {
        return Ok(());
    }
    let (private, limit) = (ByteSize(private), ByteSize(limit as u64));
    Err(format!(
        "a new worker has {private} of private memory, over --max-memory {limit} (raise that)"
    )
    .into())
}

/// Puts the worker's share of memory on the scoreboard, and returns the bytes that are its alone.
pub(super) fn measure_memory(worker: Worker) -> Option<u64> {
    // Out of descriptors, the last figure stands.
    let rollup =
        std::fs::read_to_string(ROLLUP).ok().filter(|text| text.contains("Private_Dirty:"))?;
    let bytes = |field: &str| {
        let line = rollup.lines().find_map(|line| line.strip_prefix(field));
        line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok()).unwrap_or(0)
            << 10
    };
    worker.0.rows[0].memory.set(bytes("Pss:"));
    Some(bytes("Private_Dirty:") + bytes("SwapPss:"))
}
