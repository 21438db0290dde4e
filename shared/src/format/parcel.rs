//! What later releases have added to a message of the hand-off queue: TLS, and attached descriptors.
//!
//! The first release takes every record for plain text. So a connection with TLS has a cover in that
//! place: a record of a protocol that nobody speaks, whose `output` and `farewell` are encrypted
//! already. Its true record and its keys are in a second list, behind the first, which is where the
//! first release stops reading.
//!
//! That release also pairs records with descriptors by position. So an [envelope](crate::envelope)
//! has a record of its own, right behind that of its connection.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::packet::Packet;
use crate::record::{self, Record};
use crate::{Secret, packet};

/// The [`protocol`](Record::protocol) of a cover.
pub const COVER: &str = "tine's TLS records";
/// The protocol of an envelope's record.
const ENVELOPE: &str = "tine's attachments";

/// All that a message of the queue says of one connection.
#[derive(Default)]
pub struct Parcel {
    /// With an `enclosure`, this is a cover. Its `farewell` uses the same nonces as whatever the keys
    /// encrypt next, so a receiver either sends that or uses the keys.
    pub record: Record,
    /// Set if the connection has TLS.
    pub enclosure: Option<Box<Enclosure>>,
    /// Set if further descriptors belong to the connection.
    pub envelope: Option<OwnedFd>,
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
        Self { record, enclosure: None, envelope: None }
    }
}

/// Puts up to [`BATCH`](record::BATCH) connections and envelopes on the queue: all of them, or none.
pub fn send(queue: &Socket, parcels: &[Parcel], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    record::require_room(queue, parcels.iter().map(Parcel::size).sum())?;
    put_back(queue, &parcels.iter().collect::<Vec<_>>(), sockets)
}

/// Like [`send`], for connections that have just left the queue, so that its limits do not apply.
pub fn put_back(queue: &Socket, parcels: &[&Parcel], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    let of_envelope = Record { protocol: ENVELOPE.to_owned(), ..Record::default() };
    let (mut records, mut enclosures, mut descriptors) = (Vec::new(), Vec::new(), Vec::new());
    for (parcel, &socket) in parcels.iter().zip(sockets) {
        records.push(&parcel.record);
        enclosures.push(parcel.enclosure.as_deref());
        descriptors.push(socket);
        if let Some(envelope) = &parcel.envelope {
            records.push(&of_envelope);
            enclosures.push(None);
            descriptors.push(envelope.as_fd());
        }
    }
    let mut payload = Secret::from(record::encode(&records)?);
    if enclosures.iter().any(Option::is_some) {
        payload.encode(&enclosures)?;
    }
    packet::send(queue, &payload, &descriptors)
}

/// The connections of a message, and how many more it should have had. Its payload is wiped.
pub fn decode(packet: Packet) -> io::Result<(Vec<(Parcel, Socket)>, usize)> {
    let payload = Secret::from(packet.payload);
    let mut rest = &payload[..];
    let records: Vec<Record> = ciborium::from_reader(&mut rest).map_err(io::Error::other)?;
    // If they cannot be read, each cover ends its connection properly.
    let mut enclosures = Secret::decode::<Vec<_>>(rest).unwrap_or_default().into_iter();
    let lost = records.len().abs_diff(packet.descriptors.len());
    let mut connections: Vec<(Parcel, Socket)> = Vec::new();
    for (record, descriptor) in records.into_iter().zip(packet.descriptors) {
        let enclosure = enclosures.next().flatten();
        if record.protocol != ENVELOPE {
            connections.push((Parcel { record, enclosure, envelope: None }, descriptor.into()));
        } else if let Some((owner, _)) = connections.last_mut() {
            // It has none if the first release has put back only the end of a message.
            owner.envelope = Some(descriptor);
        }
    }
    Ok((connections, lost))
}
