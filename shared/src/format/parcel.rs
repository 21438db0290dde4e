//! Connections with TLS on the hand-off queue.
//!
//! The first release takes every record for plain text. So such a connection has a cover in that
//! place: a record of a protocol that nobody speaks, whose `output` and `farewell` are encrypted
//! already. Its true record and its keys are in a second list, behind the first, which is where the
//! first release stops reading.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::record::{self, Record};
use crate::{Secret, packet};

/// The [`protocol`](Record::protocol) of a cover.
pub const COVER: &str = "tine's TLS records";

/// All that a message of the queue says of one connection.
#[derive(Default)]
pub struct Parcel {
    /// With an `enclosure`, this is a cover. Its `farewell` uses the same nonces as whatever the keys
    /// encrypt next, so a receiver either sends that or uses the keys.
    pub record: Record,
    /// Set if the connection has TLS.
    pub enclosure: Option<Box<Enclosure>>,
}

/// What a cover stands for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enclosure {
    /// The connection's record, as it would be without TLS.
    pub record: Record,
    /// The record layer's keys and counters, as CBOR.
    pub keys: Secret,
    /// Bytes that were read but not yet decrypted.
    #[serde(with = "serde_bytes")]
    pub unopened: Vec<u8>,
    /// How much of the record's `output` the cover's `output` holds, or has been sent.
    pub sealed: usize,
    /// The chain that the client has shown, its own certificate first.
    pub certificates: Vec<serde_bytes::ByteBuf>,
}

impl Parcel {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let enclosed = self.enclosure.as_ref().map_or(0, |enclosure| {
            record::size(&enclosure.record) + enclosure.unopened.len() + self.record.farewell.len()
        });
        record::size(&self.record) + enclosed
    }
}

/// A cover's farewell beside what was sent in its place would give both away.
impl fmt::Debug for Parcel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Parcel").field("enclosure", &self.enclosure).finish_non_exhaustive()
    }
}

impl From<Record> for Parcel {
    fn from(record: Record) -> Self {
        Self { record, enclosure: None }
    }
}

/// Puts up to [`BATCH`](record::BATCH) connections on the queue: all of them, or none.
pub fn send(queue: &Socket, parcels: &[Parcel], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    record::require_room(queue, parcels.iter().map(Parcel::size).sum())?;
    put_back(queue, &parcels.iter().collect::<Vec<_>>(), sockets)
}

/// Like [`send`], for connections that have just left the queue, so that its limits do not apply.
pub fn put_back(queue: &Socket, parcels: &[&Parcel], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    let records: Vec<_> = parcels.iter().map(|parcel| &parcel.record).collect();
    let payload = record::encode(&records)?;
    if parcels.iter().all(|parcel| parcel.enclosure.is_none()) {
        return packet::send(queue, &payload, sockets);
    }
    let mut payload = Secret::from(payload);
    payload.encode(&parcels.iter().map(|parcel| &parcel.enclosure).collect::<Vec<_>>())?;
    packet::send(queue, &payload, sockets)
}

/// Decodes the payload of a message, and wipes it.
pub fn decode(payload: Vec<u8>) -> io::Result<Vec<Parcel>> {
    let payload = Secret::from(payload);
    let mut rest = &payload[..];
    let records: Vec<Record> = ciborium::from_reader(&mut rest).map_err(io::Error::other)?;
    // If they cannot be read, each cover ends its connection properly.
    let mut enclosures = Secret::decode::<Vec<_>>(rest).unwrap_or_default().into_iter();
    let pack = |record| Parcel { record, enclosure: enclosures.next().flatten() };
    Ok(records.into_iter().map(pack).collect())
}
