//! A protocol's state on its way to another worker.

use std::cell::Cell;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use tine_shared::record;

use super::renames;
use crate::Result;

/// A value in a self-describing encoding (CBOR), so that a later release can read it into a type
/// that has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct State(#[serde(with = "serde_bytes")] pub(crate) Vec<u8>);

impl State {
    /// Encodes a value.
    pub fn encode(value: &impl Serialize) -> Result<Self> {
        Ok(Self(record::encode(value)?))
    }

    /// Decodes the value. If it does not fit `T`, the error names the field.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let (field, cause) = match ciborium::from_reader(self.0.as_slice()) {
            Ok(WithPaths(value)) => return Ok(value),
            Err(ciborium::de::Error::Semantic(_, cause)) => (FAILED_FIELD.take(), cause),
            Err(other) => return Err(other.into()),
        };
        Err(field.map_or(cause.clone(), |field| format!("field `{field}`: {cause}")).into())
    }
}

/// Like [`State::decode`], but fails if a field's value is lost because that field has been renamed.
pub fn decode_whole<T: Serialize + DeserializeOwned>(state: &State) -> Result<T> {
    let value = state.decode()?;
    if let Ok(restored) = State::encode(&value) {
        let fits = |other: &State| other.decode::<T>().is_ok();
        renames::require_none(state, &restored, renames::declared_fields::<T>(), &fits)?;
    }
    Ok(value)
}

thread_local! {
    /// ciborium keeps its deserializer to itself, and its errors have no room for this.
    static FAILED_FIELD: Cell<Option<String>> = const { Cell::new(None) };
}

/// Notes the path to the field at which decoding fails.
struct WithPaths<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithPaths<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(|error| {
            FAILED_FIELD.set(error.path().iter().next().map(|_| error.path().to_string()));
            error.into_inner()
        })
    }
}

/// The answer of [`Protocol::save`](crate::Protocol::save).
#[derive(Debug)]
#[must_use]
pub struct Save {
    pub(crate) answer: Result<State, Obstacle>,
    pub(crate) route: String,
    pub(crate) farewell: Vec<u8>,
}

/// Why a connection gives no state.
#[derive(Debug)]
pub(crate) enum Obstacle {
    Busy,
    Permanent,
}

impl Save {
    fn new(answer: Result<State, Obstacle>) -> Self {
        Self { answer, route: String::new(), farewell: Vec::new() }
    }

    /// The connection can move, with this state. If that fails to serialize, it never can.
    pub fn now(state: &impl Serialize) -> Self {
        Self::new(State::encode(state).or(Err(Obstacle::Permanent)))
    }

    /// The connection is in the middle of something. Ask again after the next callback.
    pub fn later() -> Self {
        Self::new(Err(Obstacle::Busy))
    }

    /// The connection cannot move.
    pub fn never() -> Self {
        Self::new(Err(Obstacle::Permanent))
    }

    /// Names the kind of state. A reload tries a sample of each kind, and names one that misfits.
    pub fn route(self, route: impl Into<String>) -> Self {
        Self { route: route.into(), ..self }
    }

    /// Sets the last bytes that the client gets if its state cannot be restored.
    pub fn farewell(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { farewell: bytes.into(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Cart<T> {
        items: Vec<T>,
    }

    #[test]
    fn a_misfit_names_its_field() {
        let state = State::encode(&Cart { items: vec![1] }).unwrap();
        let error = state.decode::<Cart<String>>().unwrap_err().to_string();
        assert!(error.starts_with("field `items[0]`: invalid type: integer"), "{error}");
    }
}
