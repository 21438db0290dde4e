//! Keeping the fields of a value that its type does not know, such as those of a later release.

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tine_shared::record;

use crate::State;
use crate::hand_off::renames::declared_fields;

/// Top-level fields, with their names.
#[derive(Default)]
pub(super) struct UnknownFields(Vec<(Value, Value)>);

fn fields(bytes: &[u8]) -> Option<Vec<(Value, Value)>> {
    record::decode::<Value>(bytes).ok()?.into_map().ok()
}

impl UnknownFields {
    /// Those of `stored`, which has been read as `value`.
    pub fn of<T: Serialize + DeserializeOwned>(stored: &State, value: &T) -> Self {
        let written = record::encode(value).ok().filter(|written| *written != stored.0);
        let (Some(known), Some(mut all)) =
            written.map(|written| (fields(&written), fields(&stored.0))).unwrap_or_default()
        else {
            return Self::default();
        };
        // A map's keys are data, and may be too many to compare. It drops none of them anyway.
        let declared = declared_fields::<T>();
        if declared.is_empty() && known.len() == all.len() {
            return Self::default();
        }
        all.retain(|(name, _)| {
            !name.as_text().is_some_and(|name| declared.contains(&name))
                && known.iter().all(|(own, _)| own != name)
        });
        Self(all)
    }

    /// Adds them to the value that takes that one's place.
    pub fn add_to(self, written: Vec<u8>) -> Vec<u8> {
        if self.0.is_empty() {
            return written;
        }
        let Some(mut all) = fields(&written) else { return written };
        for (name, value) in self.0 {
            if all.iter().all(|(own, _)| *own != name) {
                all.push((name, value));
            }
        }
        record::encode(&Value::Map(all)).unwrap_or(written)
    }
}
