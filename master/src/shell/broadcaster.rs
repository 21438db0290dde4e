//! Putting what the workers publish into the broadcast log, which gives it its one order. In a fleet it
//! goes there by way of Redis.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mio::Registry;
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};
use socket2::Socket;
#[cfg(feature = "redis")]
use tine_fleet::{Member, SavedMember};
use tine_shared::broadcast::{Books, DATAGRAM_LIMIT, Writer};
use tine_shared::cluster_memory::ClusterMemory;
use tine_shared::evictions::Evictions;
use tine_shared::message::{Descriptor, Fleet, Plan};
use tine_shared::numbering::Numbering;
use tine_shared::scoreboard::FleetCells;
use tine_shared::{packet, sys};

use super::{READ_BUDGET, Source};
use crate::inherited::{Fd, Kept};
#[cfg(not(feature = "redis"))]
use crate::no_fleet::{Member, SavedMember};

#[derive(Debug)]
pub(super) struct Broadcaster {
    cluster_memory: File,
    evictions: File,
    numbering: File,
    writer: Writer,
    publisher: Socket,
    published: Socket,
    /// An eventfd.
    bell: File,
    member: Option<Member>,
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedBroadcaster {
    cluster_memory: Fd,
    evictions: Fd,
    numbering: Fd,
    books: Books,
    publisher: Fd,
    published: Fd,
    bell: Fd,
    #[serde(default)]
    member: Option<SavedMember>,
}

impl SavedBroadcaster {
    /// Adds what [`Broadcaster::save_queue`] has given.
    pub fn restore_queue(&mut self, queue: &[u8]) -> io::Result<()> {
        self.member.as_mut().map_or(Ok(()), |member| member.restore_queue(queue))
    }

    pub fn restore(
        self,
        plan: &Plan,
        cells: &'static FleetCells,
        registry: &Registry,
    ) -> io::Result<Broadcaster> {
        let files = [
            self.cluster_memory.adopt()?,
            self.evictions.adopt()?,
            self.numbering.adopt()?,
            self.bell.adopt()?,
        ];
        let member =
            plan.fleet.clone().map(|fleet| Member::join(fleet, self.member, cells)).transpose()?;
        Broadcaster::with(
            files,
            (self.publisher.adopt()?, self.published.adopt()?),
            self.books,
            member,
            registry,
        )
    }
}

impl Broadcaster {
    pub fn new(plan: &Plan, cells: &'static FleetCells, registry: &Registry) -> io::Result<Self> {
        let files = [
            sys::shared_file::<ClusterMemory>("tine-commons")?,
            sys::shared_file::<Evictions>("tine-evictions")?,
            sys::shared_file::<Numbering>("tine-numbering")?,
            OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)
                .into(),
        ];
        let member =
            plan.fleet.clone().map(|fleet| Member::join(fleet, None, cells)).transpose()?;
        let mut broadcaster =
            Self::with(files, packet::pair()?, Books::default(), member, registry)?;
        if broadcaster.member.is_none() {
            broadcaster.writer.number_by_itself();
        }
        Ok(broadcaster)
    }

    fn with(
        [cluster_memory, evictions, numbering, bell]: [File; 4],
        (publisher, published): (Socket, Socket),
        books: Books,
        member: Option<Member>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let log = &sys::map_shared::<ClusterMemory>(&cluster_memory)?.log;
        let writer =
            Writer::new(log, sys::map_shared(&evictions)?, sys::map_shared(&numbering)?, books);
        published.set_nonblocking(true)?;
        for descriptor in member.iter().map(Member::as_fd).chain([published.as_fd()]) {
            Source::Publishers.watch(registry, descriptor)?;
        }
        Ok(Self {
            cluster_memory,
            evictions,
            numbering,
            writer,
            publisher,
            published,
            bell,
            member,
        })
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SavedBroadcaster {
        SavedBroadcaster {
            cluster_memory: kept.add(&self.cluster_memory),
            evictions: kept.add(&self.evictions),
            numbering: kept.add(&self.numbering),
            books: self.writer.books().clone(),
            publisher: kept.add(&self.publisher),
            published: kept.add(&self.published),
            bell: kept.add(&self.bell),
            member: self.member.as_ref().map(Member::save),
        }
    }

    /// The messages that wait for the fleet's Redis, if any do.
    pub fn save_queue(&self) -> io::Result<Option<Vec<u8>>> {
        self.member.as_ref().map_or(Ok(None), Member::save_queue)
    }

    /// Why the fleet's Redis does not take or give messages.
    pub fn failure(&self) -> Option<&str> {
        self.member.as_ref()?.failure()
    }

    pub fn for_worker(&self) -> [(Descriptor, BorrowedFd<'_>); 5] {
        [
            (Descriptor::Commons, self.cluster_memory.as_fd()),
            (Descriptor::Evictions, self.evictions.as_fd()),
            (Descriptor::Numbering, self.numbering.as_fd()),
            (Descriptor::Publisher, self.publisher.as_fd()),
            (Descriptor::BroadcastBell, self.bell.as_fd()),
        ]
    }

    pub fn set_password(&self, fleet: Option<Fleet>) {
        if let Some((member, fleet)) = self.member.as_ref().zip(fleet) {
            member.set_password(fleet);
        }
    }

    /// Takes what the workers and the fleet have sent.
    pub fn advance(&mut self, registry: &Registry) {
        let has_more = (0..READ_BUDGET).all(|_| self.take_published());
        let (has_news, has_room) = match &mut self.member {
            None => (true, false),
            Some(member) => {
                let was_full = !member.has_room();
                (member.advance(&mut self.writer), was_full && member.has_room())
            }
        };
        if has_news {
            // Each write is an edge for every worker's epoll instance.
            let _ = self.bell.write(&1_u64.to_ne_bytes());
        }
        if has_more || has_room {
            Source::Publishers.watch_again(registry, &self.published);
        }
    }

    /// Once every worker has gone: how many of their messages the fleet's Redis has yet to take.
    pub fn unsent(&mut self, registry: &Registry) -> usize {
        loop {
            self.advance(registry);
            if !self.take_published() {
                return self.member.as_ref().map_or(0, Member::queued);
            }
        }
    }

    /// Returns whether there may be more.
    fn take_published(&mut self) -> bool {
        if self.member.as_ref().is_some_and(|member| !member.has_room()) {
            return false;
        }
        match (packet::receive(&self.published, DATAGRAM_LIMIT), &mut self.member) {
            (Ok(Some(packet)), Some(member)) => member.publish(&packet.payload),
            (Ok(Some(packet)), None) => self.writer.append(&packet.payload),
            (Ok(None), _) => return false,
            (Err(error), _) => return error.kind() != ErrorKind::WouldBlock,
        }
        true
    }
}
