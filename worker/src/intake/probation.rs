//! A worker's fair share of the new connections while its generation is on probation.
//!
//! It holds none at first, so the balance alone would give the untried build every new client.

use tine_shared::scoreboard::{Row, Stage};

/// What the worker, and the old workers that it serves beside, had accepted when it began.
#[derive(Debug)]
pub(super) struct FairShare {
    own: u64,
    old: Vec<(usize, u64)>,
}

/// A worker of the first release does not count its connections, but each brings a request.
fn accepted(row: &Row) -> u64 {
    if row.generation.get() == 0 { row.requests() } else { row.accepted.get() }
}

fn is_old(row: &Row, own: &Row) -> bool {
    row.stage() == Some(Stage::Serving) && row.generation.get() != own.generation.get()
}

impl FairShare {
    pub fn new(own: &Row, rows: &[Row]) -> Self {
        let old = rows.iter().enumerate().filter(|(_, row)| is_old(row, own));
        Self { own: accepted(own), old: old.map(|(number, row)| (number, accepted(row))).collect() }
    }

    /// Whether the worker has taken more than the old ones have on average.
    pub fn is_exceeded(&self, own: &Row, rows: &[Row]) -> bool {
        let (mut workers, mut theirs) = (0_u64, 0_u64);
        for &(number, earlier) in &self.old {
            if let Some(row) = rows.get(number).filter(|row| is_old(row, own)) {
                workers += 1;
                theirs = theirs.saturating_add(accepted(row).saturating_sub(earlier));
            }
        }
        accepted(own).saturating_sub(self.own).saturating_mul(workers) > theirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_on_probation_takes_one_for_each_that_the_average_old_one_takes() {
        let rows = <[Row; 3]>::default();
        for (row, generation) in rows.iter().zip([2, 1, 0]) {
            row.set_stage(Stage::Serving);
            row.generation.set(generation);
            row.accepted.set(1000);
        }
        let share = FairShare::new(&rows[0], &rows);
        assert!(!share.is_exceeded(&rows[0], &rows));
        rows[0].accepted.add(2);
        rows[1].accepted.add(3);
        assert!(share.is_exceeded(&rows[0], &rows));
        rows[2].responses[1].add(1);
        assert!(!share.is_exceeded(&rows[0], &rows));
    }
}
