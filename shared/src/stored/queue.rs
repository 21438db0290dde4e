//! A message of the hand-off queue: a list of connections as CBOR, and their descriptors in that order.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::bundle;
use super::packet::{self, Packet};
use super::record::{self, Record};
use crate::{Moment, Secret, sys};

/// The most descriptors in one message. More are no faster, and spread worse over the workers.
pub const BATCH: usize = 16;
/// A message waits while as many of its size as are on the queue would hold more than this.
const QUEUE_MEMORY: u64 = 32 << 20;

/// One connection on its way to another worker.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Moving {
    /// With `tls`, its input and output are plain text, which only those keys may send.
    pub record: Record,
    /// Set if the connection has TLS.
    pub tls: Option<Box<TlsState>>,
    /// How many further descriptors belong to it. They follow its socket, as one bundle.
    pub attachments: usize,
    /// Set if it has been parked. The time since then counts towards none of its timeouts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked_at: Option<Moment>,
    #[serde(skip)]
    bundle: Option<OwnedFd>,
}

/// A TLS connection between two records.
#[derive(Debug, Serialize, Deserialize)]
pub struct TlsState {
    /// The record layer's keys and counters, as CBOR.
    pub keys: Secret,
    /// Bytes that were read but not yet decrypted.
    #[serde(with = "serde_bytes")]
    pub unopened: Vec<u8>,
    /// Records that the socket has yet to take.
    #[serde(with = "serde_bytes")]
    pub unsent: Vec<u8>,
    /// How much of the connection's output those hold, or has been sent.
    pub sealed: usize,
}

impl Moving {
    /// The caller keeps its own `attachments`.
    pub fn new(
        record: Record,
        tls: Option<Box<TlsState>>,
        attachments: &[BorrowedFd<'_>],
    ) -> io::Result<Self> {
        let bundle = bundle::pack(attachments)?;
        Ok(Self { record, tls, attachments: attachments.len(), parked_at: None, bundle })
    }

    /// Its attachments in their order, up to the first for which this process has no room.
    pub fn take_attachments(&mut self) -> Vec<OwnedFd> {
        self.bundle.take().map(bundle::unpack).unwrap_or_default()
    }

    fn size(&self) -> usize {
        record::size(&self.record)
            + self.tls.as_ref().map_or(0, |tls| tls.unopened.len() + tls.unsent.len())
    }
}

impl From<Record> for Moving {
    fn from(record: Record) -> Self {
        Self { record, ..Self::default() }
    }
}

/// Puts connections on the queue: all of them, or none.
///
/// A user may have no more descriptors in flight than `RLIMIT_NOFILE` (unix(7)). If the queue took them all,
/// the master could not send the spawn requests for the workers that would empty it. Nor does the socket's
/// own limit count a large message, which is in a memfd.
pub fn send(queue: &Socket, batch: &[Moving], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    require_room(queue, batch.iter().map(Moving::size).sum())?;
    put_back(queue, &batch.iter().collect::<Vec<_>>(), sockets)
}

/// Like [`send`], for a message of another queue, which is not decoded.
pub fn forward(queue: &Socket, payload: &[u8], descriptors: &[OwnedFd]) -> io::Result<()> {
    require_room(queue, payload.len())?;
    packet::send(queue, payload, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())
}

fn require_room(queue: &Socket, size: usize) -> io::Result<()> {
    let queued = length(queue);
    if queued * (BATCH as u64 + 1) > sys::descriptor_limit() / 2
        || queued.saturating_mul(size as u64) > QUEUE_MEMORY
    {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Ok(())
}

/// Like [`send`], for connections that have just left the queue, so that its limits do not apply.
pub fn put_back(queue: &Socket, batch: &[&Moving], sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    let (mut payload, mut descriptors) = (Secret::default(), Vec::new());
    for (moving, &socket) in batch.iter().zip(sockets) {
        descriptors.push(socket);
        descriptors.extend(moving.bundle.as_ref().map(AsFd::as_fd));
    }
    payload.encode(&batch)?;
    packet::send(queue, &payload, &descriptors)
}

/// The connections of a message, and how many more it should have had. Its payload is wiped.
pub fn decode(packet: Packet) -> io::Result<(Vec<(Moving, Socket)>, usize)> {
    let batch: Vec<Moving> = Secret::decode(&Secret::from(packet.payload))?;
    let (sent, mut descriptors, mut connections) =
        (batch.len(), packet.descriptors.into_iter(), Vec::new());
    for mut moving in batch {
        let Some(socket) = descriptors.next() else { break };
        if moving.attachments > 0 {
            moving.bundle = descriptors.next();
        }
        connections.push((moving, socket.into()));
    }
    let lost = sent - connections.len();
    Ok((connections, lost))
}

/// At least as many messages as are on the queue, given its sending side.
pub fn length(queue: &Socket) -> u64 {
    /// Less than the kernel charges for the smallest message.
    const MESSAGE_MEMORY: u32 = 512;
    u64::from(sys::queued_memory(queue.as_fd()).div_ceil(MESSAGE_MEMORY))
}

/// Gives a connection that nobody will take over its last bytes, through `write`, and closes it.
pub fn turn_away(socket: &Socket, record: Record, write: impl FnOnce(&[u8]) -> io::Result<usize>) {
    // Unread input would turn the close into a reset, and output that is cut short must.
    let _ = io::copy(&mut io::Read::take(socket, 1 << 20), &mut io::sink());
    let last_words = [record.output, record.farewell].concat();
    if write(&last_words).ok() != Some(last_words.len()) {
        let _ = socket.set_linger(Some(std::time::Duration::ZERO));
    }
}
