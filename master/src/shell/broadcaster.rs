//! Putting what the workers publish into the broadcast log, which gives it its one order.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use mio::Registry;
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;
use tine_shared::broadcast::{DATAGRAM_LIMIT, Writer};
use tine_shared::cluster_memory::ClusterMemory;
use tine_shared::evictions::Evictions;
use tine_shared::message::Descriptor;
use tine_shared::{packet, sys};

use super::{READ_BUDGET, Source};

#[derive(Debug)]
pub(super) struct Broadcaster {
    cluster_memory: File,
    evictions: File,
    writer: Writer,
    publisher: Socket,
    published: Socket,
    bell: EventFd,
}

impl Broadcaster {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        let cluster_memory = sys::shared_file::<ClusterMemory>("tine-commons")?;
        let evictions = sys::shared_file::<Evictions>("tine-evictions")?;
        let writer = Writer::new(
            &sys::map_shared::<ClusterMemory>(&cluster_memory)?.log,
            sys::map_shared(&evictions)?,
        );
        let (publisher, published) = packet::pair()?;
        published.set_nonblocking(true)?;
        Source::Publishers.watch(registry, &published)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { cluster_memory, evictions, writer, publisher, published, bell })
    }

    pub fn for_worker(&self) -> [(Descriptor, BorrowedFd<'_>); 4] {
        [
            (Descriptor::Commons, self.cluster_memory.as_fd()),
            (Descriptor::Evictions, self.evictions.as_fd()),
            (Descriptor::Publisher, self.publisher.as_fd()),
            (Descriptor::BroadcastBell, self.bell.as_fd()),
        ]
    }

    pub fn append_published(&mut self, registry: &Registry) {
        let has_more =
            (0..READ_BUDGET).all(|_| match packet::receive(&self.published, DATAGRAM_LIMIT) {
                Ok(packet) => {
                    packet.inspect(|packet| self.writer.append(&packet.payload)).is_some()
                }
                Err(error) => error.kind() != ErrorKind::WouldBlock,
            });
        // Each write is an edge for every worker's epoll instance.
        let _ = self.bell.write(1);
        if has_more {
            Source::Publishers.watch_again(registry, &self.published);
        }
    }
}
