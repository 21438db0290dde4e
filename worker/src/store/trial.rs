//! The store's part in the trial before a reload: old workers give some values, and a new one reads them.

use std::any::TypeId;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tine_shared::Moment;
use tine_shared::record::{self, Record};
use tine_shared::store::PATIENCE;

use super::StoreError;
use crate::hand_off::decode_whole;
use crate::{Result, State, Worker, catch_handler, lock};

/// Marks a sample among those of the connections.
const PROTOCOL: &str = "tine/store";
/// Names could come from clients. Stores beyond so many are not tried.
const TYPE_LIMIT: usize = 1024;

/// The types with which this worker has opened each store.
pub(super) type Types = BTreeMap<(Box<str>, TypeId), Codec>;

#[derive(Clone, Copy)]
pub(super) struct Codec {
    /// Reads a value, and writes it again.
    rewrite: fn(&State) -> Result<State>,
    check: fn(&Sample) -> Result<()>,
}

#[derive(Serialize, Deserialize)]
struct Sample {
    key: String,
    stored: State,
    /// What the old release sees of it. A field that it has dropped already may stay in the store for ever, and
    /// is no sign of a rename.
    seen: State,
}

impl Worker {
    pub(super) fn note_store_type<T: Serialize + DeserializeOwned + 'static>(self, name: &str) {
        let codec = Codec {
            rewrite: |stored| State::encode(&stored.decode::<T>()?),
            check: |sample| {
                decode_whole::<T>(&sample.seen).and(sample.stored.decode::<T>()).map(drop)
            },
        };
        let mut types = lock(&self.0.cluster.stores.types);
        if types.len() < TYPE_LIMIT {
            types.insert((name.into(), TypeId::of::<T>()), codec);
        }
    }

    pub(crate) fn has_stores(self) -> bool {
        !lock(&self.0.cluster.stores.types).is_empty()
    }

    /// The first page of each store, less what this release cannot read either. It may wait for Redis.
    pub(crate) fn sample_stores(self) -> Vec<Record> {
        let (types, deadline) =
            (lock(&self.0.cluster.stores.types).clone(), Moment::now() + PATIENCE);
        let Ok(backend) = self.open_backend(deadline) else { return Vec::new() };
        let mut records = Vec::new();
        for ((name, _), codec) in types {
            let prefix = super::full_key(&name, "");
            for (key, value) in backend.list(&prefix, &prefix, deadline).unwrap_or_default().entries
            {
                let (key, stored) =
                    (String::from_utf8_lossy(&key[prefix.len()..]).into(), State(value));
                if let Ok(seen) = catch_handler(|| (codec.rewrite)(&stored)).flatten()
                    && let Ok(state) = record::encode(&Sample { key, stored, seen })
                {
                    records.push(record::of_state(PROTOCOL, name.to_string(), state));
                }
            }
        }
        records
    }

    /// Takes the stores' samples out of `records`, and reads them with this release's types.
    pub(crate) fn try_store_samples(self, records: &mut Vec<Record>) -> Result<(), StoreError> {
        let types = lock(&self.0.cluster.stores.types).clone();
        for record in records.extract_if(.., |record| record.protocol == PROTOCOL) {
            let Ok(sample) = record::decode::<Sample>(&record.state) else { continue };
            for (_, codec) in types.iter().filter(|((name, _), _)| **name == record.route) {
                if let Err(error) = catch_handler(|| (codec.check)(&sample)).flatten() {
                    let (store, key) = (record.route, sample.key);
                    return Err(StoreError::Misfit { store, key, cause: error.to_string() });
                }
            }
        }
        Ok(())
    }
}
