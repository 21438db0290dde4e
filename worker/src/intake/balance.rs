//! Whether to take a connection, or to leave it to a sibling that is better placed.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::scoreboard::{QUEUE_SOURCE, Row};

use super::probation::is_owed;

/// The bounds on how long a sibling may show no sign of life before it is no longer waited for.
const LEAST_PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(250);
/// A lead of this many connections, plus a 32nd, is not yet "clearly more".
const SLACK: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct Balance {
    awaited: Vec<Sibling>,
}

#[derive(Debug)]
struct Sibling {
    row: usize,
    heartbeat: u64,
    since: Moment,
    is_stuck: bool,
}

impl Balance {
    pub fn allows(&mut self, source: u8, own: &Row, rows: &[Row], now: Moment) -> bool {
        // The others wait for it, so it must wait for none.
        if source != QUEUE_SOURCE && is_owed(own, rows) {
            return true;
        }
        let held = own.connections.get();
        // A worker that would rather not does not advertise the source, so none waits for it in turn.
        let is_willing = |row: &Row| row.sources.get() >> source & 1 == 1;
        let is_reluctant = !is_willing(own);
        let is_better_placed = |row: &Row| {
            let theirs = row.connections.get();
            (is_willing(row) && (is_reluctant || theirs.saturating_add(SLACK + theirs / 32) < held))
                || (source != QUEUE_SOURCE && is_owed(row, rows))
        };
        // Every one is looked at, so that the waits for several stuck ones run side by side.
        let better = rows.iter().enumerate().filter(|(_, row)| is_better_placed(row));
        let patience = |row| if is_reluctant { MOST_PATIENCE } else { patience_with(row) };
        better.filter(|(number, row)| self.is_alive(*number, row, patience(row), now)).count() == 0
    }

    fn is_alive(&mut self, number: usize, row: &Row, patience: Duration, now: Moment) -> bool {
        let heartbeat = row.heartbeat.get();
        let fresh = Sibling { row: number, heartbeat, since: now, is_stuck: false };
        match self
            .awaited
            .binary_search_by_key(&number, |sibling| sibling.row)
            .map(|found| &mut self.awaited[found])
        {
            Ok(sibling) if sibling.heartbeat == heartbeat => {
                sibling.is_stuck = now - sibling.since >= patience;
                return !sibling.is_stuck;
            }
            Ok(sibling) => *sibling = fresh,
            Err(position) => self.awaited.insert(position, fresh),
        }
        true
    }

    /// No connection is waiting, so a sibling's silence from here on proves nothing.
    pub fn end_wait(&mut self) {
        self.awaited.retain(|sibling| sibling.is_stuck);
    }
}

/// A sibling that only waits for a CPU looks stuck too. Where connections last, and so pile up,
/// that mistake leaves a lasting skew, which is worth a longer wait.
fn patience_with(sibling: &Row) -> Duration {
    Duration::from_millis(sibling.connections.get()).clamp(LEAST_PATIENCE, MOST_PATIENCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(connections: [u64; 2]) -> [Row; 2] {
        connections.map(|count| {
            let row = Row::default();
            row.connections.set(count);
            row.sources.set(0b10);
            row
        })
    }

    #[test]
    fn only_a_sibling_with_clearly_fewer_that_could_take_it_is_waited_for() {
        let allows = |source, rows: [Row; 2]| {
            Balance::default().allows(source, &rows[0], &rows, Moment::default())
        };
        assert!(allows(1, rows([510, 500])));
        assert!(!allows(1, rows([530, 500])));
        assert!(allows(0, rows([530, 500])));
    }

    #[test]
    fn a_reluctant_worker_waits_for_any_willing_sibling_and_none_waits_for_it() {
        let rows = rows([0, 500]);
        rows[0].sources.set(0);
        let allows =
            |own: usize| Balance::default().allows(1, &rows[own], &rows, Moment::default());
        assert_eq!([allows(0), allows(1)], [false, true]);
        rows[1].sources.set(0);
        assert_eq!([allows(0), allows(1)], [true, true]);
    }

    #[test]
    fn a_stuck_sibling_is_waited_for_once_and_counts_again_when_it_stirs() {
        let (rows, mut balance, start) = (rows([100, 0]), Balance::default(), Moment::default());
        assert!(!balance.allows(1, &rows[0], &rows, start));
        assert!(balance.allows(1, &rows[0], &rows, start + LEAST_PATIENCE));
        balance.end_wait();
        assert!(balance.allows(1, &rows[0], &rows, start + LEAST_PATIENCE));
        rows[1].heartbeat.add(1);
        assert!(!balance.allows(1, &rows[0], &rows, start + LEAST_PATIENCE));
    }

    #[test]
    fn a_silent_sibling_is_waited_for_longer_the_more_it_holds() {
        for (held, millis) in [(0, 25), (100, 100), (465, 250), (50_000, 250)] {
            let (rows, mut balance) = (rows([2 * held + 10, held]), Balance::default());
            let allows_after = [0, millis - 1, millis].map(|millis| {
                let now = Moment::default() + Duration::from_millis(millis);
                balance.allows(1, &rows[0], &rows, now)
            });
            assert_eq!(allows_after, [false, false, true], "{held}");
        }
    }
}
