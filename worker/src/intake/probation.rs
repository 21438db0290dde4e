//! A worker's fair share of the new connections while its generation is on probation.
//!
//! It holds none at first, so the balance alone would give the untried build every lasting connection.
//! And short ones go to whoever is first awake, which could leave a canary with none.

use std::collections::BTreeMap;

use tine_shared::scoreboard::{Row, Stage};

/// It makes up for no more than this many connections that it has missed.
const CREDIT_LIMIT: f64 = 8.0;

#[derive(Debug, Default)]
pub(super) struct FairShare {
    /// What it and each old worker had accepted at the last look, the latter by row.
    own: Option<u64>,
    old: BTreeMap<usize, u64>,
    /// By how many connections it is behind the average old worker.
    credit: f64,
}

/// How a worker stands to its share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Standing {
    pub is_ahead: bool,
    /// For [`Row::owed_at`].
    pub owed_at: u64,
}

fn accepted_by_all(rows: &[Row]) -> u64 {
    rows.iter().map(|row| row.accepted.get()).fold(0, u64::wrapping_add)
}

/// Whether the next connection is to be left to `row`, which may be asleep and not know.
pub(super) fn is_owed(row: &Row, rows: &[Row]) -> bool {
    let owed_at = row.owed_at.get();
    owed_at != 0
        && row.generation.get() != 0
        && row.stage() == Some(Stage::Serving)
        && owed_at <= accepted_by_all(rows)
}

impl FairShare {
    pub fn look(&mut self, own: &Row, rows: &[Row], current: u64) -> Standing {
        let (mut workers, mut theirs) = (0.0, 0.0);
        for (number, row) in rows.iter().enumerate() {
            if row.stage() == Some(Stage::Serving) && row.generation.get() <= current {
                let now = row.accepted.get();
                workers += 1.0;
                theirs += now.saturating_sub(self.old.insert(number, now).unwrap_or(now)) as f64;
            } else {
                self.old.remove(&number);
            }
        }
        let now = own.accepted.get();
        let taken = now.saturating_sub(self.own.replace(now).unwrap_or(now));
        if workers == 0.0 {
            return Standing { is_ahead: false, owed_at: 0 };
        }
        self.credit =
            (self.credit + theirs / workers - taken as f64).clamp(-CREDIT_LIMIT, CREDIT_LIMIT);
        let until_owed = ((1.0 - self.credit) * workers).round() as u64;
        Standing {
            is_ahead: self.credit < -0.001,
            owed_at: accepted_by_all(rows).wrapping_add(until_owed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_on_probation_takes_one_for_each_that_the_average_old_one_takes() {
        let rows = <[Row; 3]>::default();
        for (row, generation) in rows.iter().zip([2, 1, 1]) {
            row.set_stage(Stage::Serving);
            row.generation.set(generation);
            row.accepted.set(1000);
        }
        let mut share = FairShare::default();
        let mut is_ahead = || {
            let standing = share.look(&rows[0], &rows, 1);
            rows[0].owed_at.set(standing.owed_at);
            standing.is_ahead
        };
        assert!(!is_ahead());
        rows[0].accepted.add(2);
        rows[1].accepted.add(3);
        assert!(is_ahead());
        rows[2].accepted.add(1);
        assert!(!is_ahead());
        for is_due in [false, true] {
            rows[1].accepted.add(1);
            assert_eq!(is_owed(&rows[0], &rows), is_due);
        }
    }
}
