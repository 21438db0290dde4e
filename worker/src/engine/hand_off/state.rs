//! A protocol's state on its way to another worker.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use tine_shared::record;

use super::renames;
use crate::Result;

/// A value in a self-describing encoding (CBOR), so that a later release can read it into a type
/// that has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct State(#[serde(with = "serde_bytes")] pub(in crate::engine) Vec<u8>);

impl State {
    /// Encodes a value.
    pub fn encode(value: &impl Serialize) -> Result<Self> {
        Ok(Self(record::encode(value)?))
    }

    /// Decodes the value. If it does not fit `T`, the error names the field.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        match ciborium::from_reader(self.0.as_slice()) {
            Ok(WithPaths(value)) => Ok(value),
            Err(ciborium::de::Error::Semantic(_, cause)) => Err(cause.into()),
            Err(other) => Err(other.into()),
        }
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

/// Puts the path to the field into a decoding error.
struct WithPaths<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithPaths<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(|error| {
            // ciborium displays an error in its debug form, `Semantic(None, "...")`.
            let debug = error.inner().to_string();
            let text = debug
                .split_once('"')
                .and_then(|(_, rest)| rest.rsplit_once('"'))
                .map_or(&*debug, |(text, _)| text);
            match error.path().iter().next() {
                Some(_) => D::Error::custom(format_args!("field `{}`: {text}", error.path())),
                None => D::Error::custom(text),
            }
        })
    }
}

/// The answer of [`Protocol::save`](crate::Protocol::save).
#[derive(Debug)]
#[must_use]
pub struct Save {
    pub(in crate::engine) answer: Answer,
    pub(in crate::engine) route: String,
    pub(in crate::engine) farewell: Vec<u8>,
}

#[derive(Debug)]
pub(in crate::engine) enum Answer {
    Now(State),
    Later,
    AfterStream,
    Never,
}

impl Save {
    fn new(answer: Answer) -> Self {
        Self { answer, route: String::new(), farewell: Vec::new() }
    }

    /// The connection can move, with this state. If that fails to serialize, it never can.
    pub fn now(state: &impl Serialize) -> Self {
        Self::new(State::encode(state).map_or(Answer::Never, Answer::Now))
    }

    /// The connection is in the middle of something. Ask again after the next callback.
    pub fn later() -> Self {
        Self::new(Answer::Later)
    }

    /// Like [`later`](Self::later), for a response that may never end. It counts as unmovable.
    #[doc(hidden)]
    pub fn after_stream() -> Self {
        Self::new(Answer::AfterStream)
    }

    /// The connection cannot move.
    pub fn never() -> Self {
        Self::new(Answer::Never)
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
