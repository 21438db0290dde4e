//! Whether a worker has room for a new client.
//!
//! A reload adds workers for a while, but no room: every connection of an old worker will need a
//! place in a new one. So the limit is on the whole server too, and established connections come first.

use std::os::fd::{AsRawFd, BorrowedFd};

use tine_shared::scoreboard::Row;
use tine_shared::settings::Settings;
use tine_shared::sys::descriptor_limit;

/// For the descriptors that an engine opens after its intake.
const ENGINE_DESCRIPTORS: u64 = 4;

/// A listener of this name is for health checks, which a busy server must not fail.
pub(super) const PROBE_LISTENER: &str = "health";
/// How far its connections may take a worker beyond its limit.
const PROBE_ALLOWANCE: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// The most connections of one worker.
    pub limit: u64,
    /// Whether that is less than `max-connections`, for want of descriptors.
    pub is_short_of_descriptors: bool,
    /// The most descriptors for connections and their attachments together. Some are left to handlers.
    pub descriptors: u64,
}

impl Capacity {
    pub fn new(settings: &Settings, free: u64) -> Self {
        let asked = settings.max_connections.map_or(for_connections(free), |limit| limit as u64);
        let limit = asked.min(free.saturating_sub(ENGINE_DESCRIPTORS)).max(1);
        let is_short_of_descriptors = settings.max_connections.is_some() && limit < asked;
        Self { limit, is_short_of_descriptors, descriptors: limit.midpoint(free) }
    }

    /// For a session on an HTTP/2 stream, which costs as much as a connection. `newest` shows whether only the
    /// descriptors for handlers are left: they are numbered from the bottom.
    pub fn has_room_for_a_session(self, connections: u64, newest: BorrowedFd<'_>) -> bool {
        connections < self.limit
            && (newest.as_raw_fd() as u64) < for_connections(descriptor_limit())
    }

    pub fn has_room_for_a_probe(self, connections: u64) -> bool {
        connections < self.limit.saturating_add(PROBE_ALLOWANCE)
    }

    /// Whether a server that is meant to have `workers` has room for one more connection.
    ///
    /// `on_queue` is asked before and after the rows are read, so that a connection which moves
    /// meanwhile is counted twice and not missed.
    pub fn has_room_in_server(
        self,
        rows: &[Row],
        workers: usize,
        on_queue: impl Fn() -> u64,
    ) -> bool {
        let before = on_queue();
        let held = rows.iter().map(Row::connections_and_arrivals).fold(0, u64::saturating_add);
        held.saturating_add(before.max(on_queue())) < self.limit.saturating_mul(workers as u64)
    }
}

/// By default a quarter of the descriptors, or 1024, are left to handlers.
fn for_connections(descriptors: u64) -> u64 {
    descriptors - (descriptors / 4).min(1024)
}

/// How many more descriptors this process may open.
pub(super) fn free_descriptors() -> u64 {
    // The directory's own descriptor is among them.
    let open = std::fs::read_dir("/proc/self/fd").map_or(1, Iterator::count) as u64 - 1;
    descriptor_limit().saturating_sub(open)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity(max_connections: Option<usize>, free: u64) -> (u64, bool) {
        let mut settings = Settings::default();
        settings.max_connections = max_connections;
        let capacity = Capacity::new(&settings, free);
        (capacity.limit, capacity.is_short_of_descriptors)
    }

    #[test]
    fn the_limit_is_never_more_than_the_descriptors_allow() {
        assert_eq!([100, 20_000].map(|free| capacity(None, free)), [(75, false), (18_976, false)]);
        assert_eq!([100, 2000].map(|free| capacity(Some(1000), free)), [(96, true), (1000, false)]);
    }

    #[test]
    fn the_connections_of_old_workers_and_of_the_queue_have_their_places_kept() {
        let (rows, capacity) = (
            <[Row; 3]>::default(),
            Capacity { limit: 10, is_short_of_descriptors: false, descriptors: 20 },
        );
        rows[0].connections.set(10);
        rows[1].connections.set(8);
        assert_eq!(
            [1, 2].map(|queued| capacity.has_room_in_server(&rows, 2, || queued)),
            [true, false]
        );
    }
}
