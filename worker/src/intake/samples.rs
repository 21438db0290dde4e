//! The trial of live states before a reload: old workers append records to a file that they
//! share, and one new worker reads them.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use tine_shared::message::Report;
use tine_shared::note;
use tine_shared::record::{self, Record};

use super::{Event, Intake};
use crate::worker::shorten;

/// A worker adds nothing to a file that is this large already.
const FILE_LIMIT: u64 = 256 << 20;

impl Intake {
    /// Answers [`Event::Sample`].
    pub fn submit_samples(&self, records: &[Record]) {
        let mut file = &self.supply.samples;
        if file.metadata().is_ok_and(|metadata| metadata.len() < FILE_LIMIT) {
            // One write to a file in append mode does not mix with another worker's.
            if let Err(error) = record::encode(records).and_then(|bytes| file.write_all(&bytes)) {
                note!(Warn, "cannot give a sample of the live states: {error}");
            }
        }
        self.worker.report(&Report::Sampled);
    }

    /// Answers [`Event::Trial`]. An error fails the reload; it should name the route and the field.
    pub fn submit_trial(&self, outcome: Result<(), String>) {
        self.worker.report(&Report::Tried { misfit: outcome.err().map(|misfit| shorten(&misfit)) });
    }

    pub(super) fn begin_trial(&mut self) {
        match self.read_samples() {
            Ok(records) => self.events.push_back(Event::Trial(records)),
            Err(error) => self.submit_trial(Err(format!("cannot read the samples: {error}"))),
        }
    }

    fn read_samples(&self) -> io::Result<Vec<Record>> {
        let mut bytes = vec![0; self.supply.samples.metadata()?.len() as usize];
        self.supply.samples.read_exact_at(&mut bytes, 0)?;
        // A worker that is late may be in the middle of its write, so the last part can be torn.
        let mut rest = bytes.as_slice();
        Ok(std::iter::from_fn(|| ciborium::from_reader::<Vec<Record>, _>(&mut rest).ok())
            .flatten()
            .collect())
    }
}
