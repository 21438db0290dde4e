//! A connection's record: what travels with it over the hand-off queue, and what a test saves of it.

use std::io;
use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::subscriptions::Subscriptions;
use crate::Moment;

/// Everything about a connection that is not in the kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Record {
    /// For a connection straight from a backlog, whether its listener never serves TLS.
    pub is_plain: bool,
    /// For such a one, whether its listener requires a PROXY header.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_proxy_header: bool,
    /// Whether it came through a proxy whose header named no client.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_anonymous: bool,
    /// The client's address, unless it came over a unix socket.
    pub peer: Option<SocketAddr>,
    /// The name of the protocol that saved `state`. It is empty for a connection straight from a
    /// listener's backlog.
    pub protocol: String,
    /// The route that the connection is on, if any. A reload tries a sample of each route.
    pub route: String,
    /// The protocol's state, as CBOR.
    #[serde(with = "serde_bytes")]
    pub state: Vec<u8>,
    /// Bytes that were read but not yet consumed.
    #[serde(with = "serde_bytes")]
    pub input: Vec<u8>,
    /// Bytes that are yet to be written.
    #[serde(with = "serde_bytes")]
    pub output: Vec<u8>,
    /// Bytes that end the conversation properly, for a receiver that cannot restore `state`.
    #[serde(with = "serde_bytes")]
    pub farewell: Vec<u8>,
    /// When the protocol's timer is due.
    pub timer: Option<Moment>,
    /// When the client is given up on, if it reads none of `output`.
    pub stall: Option<Moment>,
    /// The topics that it subscribes to, and its place in the broadcast log.
    #[doc(hidden)]
    pub subscriptions: Option<Subscriptions>,
    /// When it was accepted.
    #[doc(hidden)]
    pub opened: Option<Moment>,
    /// The name of the listener that it came by.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listener: Option<String>,
    /// The chain that the client has shown, its own certificate first.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<serde_bytes::ByteBuf>,
}

/// A record of a state alone.
pub fn of_state(protocol: &str, route: String, state: Vec<u8>) -> Record {
    Record { protocol: protocol.to_owned(), route, state, ..Record::default() }
}

/// About how many bytes a record takes.
pub fn size(record: &Record) -> usize {
    record.state.len() + record.input.len() + record.output.len()
}

/// Encodes a value as CBOR.
pub fn encode(value: &(impl Serialize + ?Sized)) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| match error {
        ciborium::ser::Error::Io(error) => error,
        ciborium::ser::Error::Value(cause) => io::Error::other(cause),
    })?;
    Ok(bytes)
}

/// Decodes CBOR.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    ciborium::from_reader(bytes).map_err(io::Error::other)
}
