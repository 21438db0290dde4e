//! Putting what the workers publish into the broadcast log, which gives it its one order. In a fleet it
//! goes there by way of Redis.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mio::Registry;
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};
use socket2::Socket;
#[cfg(feature = "redis")]
use tine_fleet::{Member, SavedMember};
use tine_shared::broadcast::{DATAGRAM_LIMIT, LogIndex, Writer};
use tine_shared::message::{Fleet, Plan};
use tine_shared::restart::{CopiedLog, Manifest, Membership};
use tine_shared::{Moment, Region, packet};

use super::{READ_BUDGET, Source};
use crate::inherited::{Fd, Kept};
#[cfg(not(feature = "redis"))]
use crate::no_fleet::{Member, SavedMember};

#[derive(Debug)]
pub(super) struct Broadcaster {
    writer: Writer,
    pub publisher: Socket,
    published: Socket,
    /// An eventfd.
    pub bell: File,
    member: Option<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedBroadcaster {
    index: LogIndex,
    publisher: Fd,
    published: Fd,
    bell: Fd,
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
        region: &'static Region,
        registry: &Registry,
    ) -> io::Result<Broadcaster> {
        let broadcaster = Broadcaster {
            writer: Writer::new(region, self.index),
            publisher: self.publisher.adopt()?,
            published: self.published.adopt()?,
            bell: self.bell.adopt()?,
            member: join(plan, self.member, region)?,
        };
        broadcaster.watched(registry)
    }
}

fn join(
    plan: &Plan,
    saved: Option<SavedMember>,
    region: &'static Region,
) -> io::Result<Option<Member>> {
    plan.fleet
        .clone()
        .map(|fleet| Member::join(fleet, saved, &region.scoreboard.header.fleet))
        .transpose()
}

impl Broadcaster {
    pub fn new(
        plan: &Plan,
        carried: &Manifest,
        region: &'static Region,
        registry: &Registry,
    ) -> io::Result<Self> {
        let bell =
            OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)
                .into();
        // Another fleet has other messages, and other ids.
        let old_fleet = carried.fleet.as_ref().map(|membership| membership.fleet.clone());
        let is_same = old_fleet == plan.fleet.as_ref().map(Fleet::identity);
        let only_its_end = CopiedLog { start: carried.log.end, ..CopiedLog::default() };
        let log = if is_same { &carried.log } else { &only_its_end };
        let saved = carried.fleet.as_ref().filter(|_| is_same).map(SavedMember::resume);
        let (mut writer, member) = (Writer::resume(region, log), join(plan, saved, region)?);
        match (&member, log.first_id) {
            (None, None) => writer.number_by_itself(),
            (None, Some(_)) => writer.set_complete_until(Moment::default() + Duration::MAX),
            (Some(_), _) => {}
        }
        let (publisher, published) = packet::pair()?;
        published.set_nonblocking(true)?;
        Self { writer, publisher, published, bell, member }.watched(registry)
    }

    fn watched(self, registry: &Registry) -> io::Result<Self> {
        for descriptor in self.member.iter().map(Member::as_fd).chain([self.published.as_fd()]) {
            Source::Publishers.watch(registry, descriptor)?;
        }
        Ok(self)
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SavedBroadcaster {
        SavedBroadcaster {
            index: self.writer.index().clone(),
            publisher: kept.add(&self.publisher),
            published: kept.add(&self.published),
            bell: kept.add(&self.bell),
            member: self.member.as_ref().map(Member::save),
        }
    }

    /// What a restart carries.
    pub fn copy_out(&self) -> (CopiedLog, Option<Membership>) {
        (self.writer.copy_out(), self.member.as_ref().map(Member::copy_out))
    }

    /// The restart has succeeded.
    pub fn release(&mut self) {
        self.member.iter_mut().for_each(Member::release);
    }

    /// The messages that wait for the fleet's Redis, if any do.
    pub fn save_queue(&self) -> io::Result<Option<Vec<u8>>> {
        self.member.as_ref().map_or(Ok(None), Member::save_queue)
    }

    /// Why the fleet's Redis does not take or give messages.
    pub fn failure(&self) -> Option<&str> {
        self.member.as_ref()?.failure()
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
