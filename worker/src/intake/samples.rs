//! The trial of live states before a reload: old workers append records to a file that they
//! share, and one new worker reads them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tine_shared::message::Report;
use tine_shared::note;
use tine_shared::record::{self, Record};

use super::{Event, Intake};
use crate::process::worker::shorten;

/// A worker adds nothing to a file that is this large already.
const FILE_LIMIT: u64 = 256 << 20;

impl Intake {
    /// Answers [`Event::Sample`].
    pub fn submit_samples(&self, records: &[Record]) {
        append(&self.supply.samples, records);
        if !self.common.sampled.answer(self.worker) {
            return;
        }
        let (worker, file) = (self.worker, Arc::clone(&self.supply.samples));
        let add_stores = move || {
            append(&file, &worker.sample_stores());
            worker.report(&Report::Sampled);
        };
        if !worker.has_stores() || crate::spawn("sample", add_stores).is_err() {
            worker.report(&Report::Sampled);
        }
    }

    /// Answers [`Event::Trial`]. An error fails the reload; it should name the route and the field.
    pub fn submit_trial(&self, outcome: Result<(), String>) {
        self.worker.report(&Report::Tried { misfit: outcome.err().map(|misfit| shorten(&misfit)) });
    }

    pub(super) fn begin_trial(&mut self) {
        match self.read_samples() {
            Ok(mut records) => match self.worker.try_store_samples(&mut records) {
                Ok(()) => self.events.push_back(Event::Trial(records)),
                Err(misfit) => self.submit_trial(Err(misfit.to_string())),
            },
            Err(error) => self.submit_trial(Err(format!("cannot read the samples: {error}"))),
        }
    }

    fn read_samples(&self) -> io::Result<Vec<Record>> {
        let mut bytes = vec![0; self.supply.samples.metadata()?.len() as usize];
        self.supply.samples.read_exact_at(&mut bytes, 0)?;
        Ok(decode_batches(&bytes))
    }
}

fn append(mut file: &File, records: &[Record]) {
    if file.metadata().is_ok_and(|metadata| metadata.len() < FILE_LIMIT) {
        // One write to a file in append mode does not mix with another worker's.
        if let Err(error) = record::encode(records).and_then(|bytes| file.write_all(&bytes)) {
            note!(Warn, "cannot give a sample of the live states: {error}");
        }
    }
}

/// A worker that is late may be in the middle of its write, so the last batch can be torn.
fn decode_batches(mut bytes: &[u8]) -> Vec<Record> {
    std::iter::from_fn(|| ciborium::from_reader::<Vec<Record>, _>(&mut bytes).ok())
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_file_is_batches_end_to_end() {
        let file = b"\x82\xa1eroutea1\xa1eroutea2\x80\x81\xa1eroutea3\x82\xa1eroutea4\xa1ero";
        let routes: Vec<_> = decode_batches(file).into_iter().map(|record| record.route).collect();
        assert_eq!(routes, ["1", "2", "3"]);
    }
}
