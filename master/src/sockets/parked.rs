//! The queues on which workers have parked their connections, and passing those on to the hand-off queue.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use nix::libc::MSG_NOSIGNAL;
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::queue::{self, Moving};
use tine_shared::{Secret, packet};

use crate::inherited::{Kept, packet_pair};

/// The largest message that the master reads from a queue.
const MESSAGE_LIMIT: u64 = 1 << 30;
/// Enough for millions of connections. Beyond it, a worker's queue is left unread.
const QUEUE_LIMIT: usize = 16_384;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Parked {
    /// Workers send the receiving ends of their queues through this pair.
    pub sender: Kept<Socket>,
    receiver: Kept<Socket>,
    #[serde(skip)]
    pub queues: VecDeque<Socket>,
    /// A message for which the hand-off queue has had no room. It may hold the keys of TLS.
    #[serde(skip)]
    pending: Option<(Secret, Vec<OwnedFd>)>,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Flow {
    /// Nothing is parked.
    None,
    Parking,
    Unparking,
}

impl Parked {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = packet_pair()?;
        Ok(Self { sender, receiver, queues: VecDeque::new(), pending: None, flow: Flow::None })
    }

    /// Takes the queues that workers have sent.
    pub fn collect(&mut self) {
        while self.queues.len() < QUEUE_LIMIT
            && let Ok(Some(packet)) = packet::receive(&self.receiver, 0)
        {
            self.queues.extend(packet.descriptors.into_iter().map(Socket::from));
        }
    }

    /// Passes on as much as the hand-off queue has room for.
    pub fn unpark(&mut self, hand_off: &Socket) {
        while let Some((payload, descriptors)) = self.pending.take().or_else(|| self.next_message())
        {
            if queue::forward(hand_off, &payload, &descriptors).is_err() {
                self.pending = Some((payload, descriptors));
                return;
            }
        }
        self.flow = Flow::None;
        tine_shared::sys::trim_heap();
    }

    fn next_message(&mut self) -> Option<(Secret, Vec<OwnedFd>)> {
        // A worker that is still parking at a stop may add to a queue that looks empty.
        let mut place = 0;
        while let Some(queue) = self.queues.get(place) {
            match receive(queue) {
                Ok(Some(packet)) => return Some((packet.payload.into(), packet.descriptors)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => place += 1,
                Ok(None) | Err(_) => drop(self.queues.remove(place)),
            }
        }
        None
    }

    /// Has all that is parked be in [`queues`](Self::queues).
    pub fn gather(&mut self) -> io::Result<()> {
        self.collect();
        if let Some((payload, descriptors)) = self.pending.take() {
            let (sender, receiver) = packet::pair()?;
            queue::forward(&sender, &payload, &descriptors)?;
            self.queues.push_front(receiver);
        }
        Ok(())
    }
}

fn receive(queue: &Socket) -> io::Result<Option<packet::Packet>> {
    queue.set_nonblocking(true)?;
    packet::receive(queue, MESSAGE_LIMIT)
}

/// Closes the connections on a queue, and counts them. The master has no TLS, so only the others get a farewell.
pub fn close_parked(queue: &Socket) -> usize {
    let batches = std::iter::from_fn(|| receive(queue).ok()?).flat_map(queue::decode);
    let close = |(Moving { record, tls, .. }, socket): (Moving, Socket)| {
        queue::turn_away(&socket, record, |last_words| match tls {
            Some(_) => Ok(0),
            None => socket.send_with_flags(last_words, MSG_NOSIGNAL | nix::libc::MSG_DONTWAIT),
        });
    };
    batches.flat_map(|(batch, _)| batch).map(close).count()
}
