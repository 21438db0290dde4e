//! Bytes that must leave no trace.

use std::fmt;
use std::io::{self, Write};
use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Keys, or something that holds them. It has no `Clone`, `Debug` does not show it, and its memory
/// is wiped when it is dropped or outgrown.
#[derive(Default)]
pub struct Secret(Vec<u8>);

impl Drop for Secret {
    fn drop(&mut self) {
        crate::sys::wipe(&mut self.0);
    }
}

impl Secret {
    /// Appends a value as CBOR.
    pub fn encode(&mut self, value: &impl Serialize) -> io::Result<()> {
        ciborium::into_writer(value, self).map_err(io::Error::other)
    }

    /// Decodes CBOR that holds secrets, through a buffer that is wiped.
    pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
        let mut scratch = Self(vec![0; 4096]);
        ciborium::de::from_reader_with_buffer(bytes, &mut scratch[..]).map_err(io::Error::other)
    }
}

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Deref for Secret {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Secret {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Write for Secret {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let needed = self.0.len() + bytes.len();
        // A `Vec` that grows by itself frees its old memory as it is.
        if needed > self.0.capacity() {
            let mut larger = Vec::with_capacity(needed.max(2 * self.0.capacity()).max(512));
            larger.extend_from_slice(&self.0);
            *self = Self(larger);
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

/// It is read in one piece, so it can be no longer than the buffer of [`Secret::decode`].
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(InOnePiece)
    }
}

struct InOnePiece;

impl serde::de::Visitor<'_> for InOnePiece {
    type Value = Secret;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a short string of bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Secret, E> {
        Ok(bytes.to_vec().into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret")
    }
}
