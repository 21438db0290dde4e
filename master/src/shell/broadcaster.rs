//! Putting what the workers publish into the broadcast log, which gives it its one order.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mio::Registry;
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::broadcast::{Books, DATAGRAM_LIMIT, Writer};
use tine_shared::cluster_memory::ClusterMemory;
use tine_shared::evictions::Evictions;
use tine_shared::message::Descriptor;
use tine_shared::{packet, sys};

use super::{READ_BUDGET, Source};
use crate::inherited::{Fd, Kept};

#[derive(Debug)]
pub(super) struct Broadcaster {
    cluster_memory: File,
    evictions: File,
    writer: Writer,
    publisher: Socket,
    published: Socket,
    /// An eventfd.
    bell: File,
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedBroadcaster {
    cluster_memory: Fd,
    evictions: Fd,
    books: Books,
    publisher: Fd,
    published: Fd,
    bell: Fd,
}

impl SavedBroadcaster {
    pub fn restore(self, registry: &Registry) -> io::Result<Broadcaster> {
        let files = [self.cluster_memory.adopt()?, self.evictions.adopt()?, self.bell.adopt()?];
        Broadcaster::with(
            files,
            (self.publisher.adopt()?, self.published.adopt()?),
            self.books,
            registry,
        )
    }
}

impl Broadcaster {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        let files = [
            sys::shared_file::<ClusterMemory>("tine-commons")?,
            sys::shared_file::<Evictions>("tine-evictions")?,
            OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)
                .into(),
        ];
        Self::with(files, packet::pair()?, Books::default(), registry)
    }

    fn with(
        [cluster_memory, evictions, bell]: [File; 3],
        (publisher, published): (Socket, Socket),
        books: Books,
        registry: &Registry,
    ) -> io::Result<Self> {
        let log = &sys::map_shared::<ClusterMemory>(&cluster_memory)?.log;
        let writer = Writer::new(log, sys::map_shared(&evictions)?, books);
        published.set_nonblocking(true)?;
        Source::Publishers.watch(registry, &published)?;
        Ok(Self { cluster_memory, evictions, writer, publisher, published, bell })
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SavedBroadcaster {
        SavedBroadcaster {
            cluster_memory: kept.add(&self.cluster_memory),
            evictions: kept.add(&self.evictions),
            books: self.writer.books().clone(),
            publisher: kept.add(&self.publisher),
            published: kept.add(&self.published),
            bell: kept.add(&self.bell),
        }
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
        let _ = self.bell.write(&1_u64.to_ne_bytes());
        if has_more {
            Source::Publishers.watch_again(registry, &self.published);
        }
    }
}
