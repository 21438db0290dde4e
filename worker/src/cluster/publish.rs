//! Publishing a message to the subscribers on all workers.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::PollFlags;
use tine_shared::broadcast::{self, MESSAGE_LIMIT};
use tine_shared::scoreboard::FleetCells;
use tine_shared::{Moment, packet, sys};

use super::Publisher;
use crate::{Worker, lock};

/// How long a publisher waits for the master to make room.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why a message was not published. No subscriber gets any of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// Its topic and payload are over 1 MiB together.
    #[error("a message of {0} bytes is over the limit of {MESSAGE_LIMIT}")]
    TooLarge(usize),
    /// The master is gone, or has taken nothing for 5 s.
    #[error("cannot reach the master to publish: {0}")]
    Unreachable(#[source] io::Error),
    /// 8 MiB of earlier messages are waiting for the Redis of `fleet`.
    #[error("too many messages are waiting for the fleet's Redis")]
    Backlog,
}

impl Worker {
    /// Sends `payload` to every subscriber of `topic`, on all workers of this server or its `fleet`, in one order.
    ///
    /// It waits only while a few hundred earlier messages are still on their way to the master, and never
    /// for Redis. In a fleet, `Ok` means that the master has the message, and sends it until Redis has.
    pub fn publish(self, topic: &str, payload: impl AsRef<[u8]>) -> Result<(), PublishError> {
        let (payload, began) = (payload.as_ref(), Moment::now());
        if topic.len() + payload.len() > MESSAGE_LIMIT {
            return Err(PublishError::TooLarge(topic.len() + payload.len()));
        }
        if self.scoreboard().header.fleet.queued.get() >= FleetCells::QUEUE_LIMIT {
            return Err(PublishError::Backlog);
        }
        let socket = match &self.0.cluster.publisher {
            Publisher::Master(socket) => socket,
            Publisher::Own(writer) => {
                // It is in the log at once, so no subscriber is later, however far a test has moved its clock.
                lock(writer).append(&broadcast::encode(topic, payload, began + Duration::MAX));
                self.0.cluster.waiters.wake_for_news();
                return Ok(());
            }
        };
        let datagram = broadcast::encode(topic, payload, began);
        loop {
            let Err(error) = packet::send(socket, &datagram, &[]) else {
                self.scoreboard().header.fleet.note_published(began);
                return Ok(());
            };
            match error
                .raw_os_error()
                .map(Errno::from_raw)
                .filter(|_| Moment::now() - began < PATIENCE)
            {
                Some(Errno::EAGAIN) => _ = sys::wait_for(socket, PollFlags::POLLOUT, Some(10)),
                // A large message travels as a descriptor, and a hand-off may have many in flight.
                Some(Errno::ETOOMANYREFS) => std::thread::sleep(Duration::from_millis(1)),
                _ => return Err(PublishError::Unreachable(error)),
            }
        }
    }
}
