//! Putting what the workers publish into the broadcast log, which gives it its one order. In a fleet it
//! goes there by way of Redis.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mio::Registry;
use serde::{Deserialize, Serialize, Serializer};
use socket2::Socket;
use tine_shared::broadcast::{DATAGRAM_LIMIT, LogIndex, Writer};
use tine_shared::message::{Fleet, Plan};
use tine_shared::restart::{CopiedLog, Manifest, Membership};
use tine_shared::{Moment, Region, packet, sys};

use super::{READ_BUDGET, Source};
use crate::fleet::Member;
use crate::inherited::{Kept, packet_pair};

#[derive(Debug)]
pub(super) struct Broadcaster {
    pub writer: Writer,
    pub ends: Ends,
    pub member: Option<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ends {
    pub publisher: Kept<Socket>,
    published: Kept<Socket>,
    /// An eventfd.
    pub bell: Kept<File>,
}

/// What a [`Broadcaster`] goes on from.
pub(super) type SavedBroadcaster = (Ends, LogIndex);

impl Serialize for Broadcaster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.ends, self.writer.index()).serialize(serializer)
    }
}

impl Broadcaster {
    /// Begins the log in a new region, with what a restart has `carried`.
    pub fn begin(
        plan: &Plan,
        carried: &Manifest,
        region: &'static Region,
    ) -> io::Result<(SavedBroadcaster, Option<Membership>)> {
        // Another fleet has other messages, and other ids.
        let old_fleet = carried.fleet.as_ref().map(|membership| membership.fleet.clone());
        let is_same = old_fleet == plan.fleet.as_ref().map(Fleet::identity);
        let only_its_end = CopiedLog { start: carried.log.end, ..CopiedLog::default() };
        let log = if is_same { &carried.log } else { &only_its_end };
        let mut writer = Writer::resume(region, log);
        match (&plan.fleet, log.first_id) {
            (None, None) => writer.number_by_itself(),
            (None, Some(_)) => writer.set_complete_until(Moment::default() + Duration::MAX),
            (Some(_), _) => {}
        }
        // It needs the old identity only to send a batch again.
        let past = carried.fleet.clone().filter(|_| is_same).unwrap_or_default();
        let past = Membership { host: if past.unsent.is_empty() { 0 } else { past.host }, ..past };
        let (publisher, published) = packet_pair()?;
        let ends = Ends { publisher, published, bell: Kept(OwnedFd::from(sys::bell()?).into()) };
        Ok(((ends, writer.index().clone()), Some(past)))
    }

    pub fn restore(
        (ends, index): SavedBroadcaster,
        past: Option<Membership>,
        plan: &Plan,
        region: &'static Region,
    ) -> io::Result<Self> {
        let (past, header) = (past.unwrap_or_default(), &region.scoreboard.header);
        // While the pause of a restart lasts, the old build may yet come back, and send the same.
        let is_held = header.is_paused.get() != 0 && !past.unsent.is_empty();
        let join = |fleet| Member::join(fleet, past, is_held, &header.fleet);
        let member = plan.fleet.clone().map(join).transpose()?;
        Ok(Self { writer: Writer::new(region, index), ends, member })
    }

    pub fn watch(&self, registry: &Registry) -> io::Result<()> {
        let mut all = self.member.iter().map(Member::as_fd).chain([self.ends.published.as_fd()]);
        all.try_for_each(|descriptor| Source::Publishers.watch(registry, descriptor))
    }

    /// What the next master goes on from, in a fleet.
    pub fn membership(&self) -> Option<Membership> {
        self.member.as_ref().map(Member::copy_out)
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
            let _ = self.ends.bell.0.write(&1_u64.to_ne_bytes());
        }
        if has_more || has_room {
            Source::Publishers.watch_again(registry, &self.ends.published);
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
        match (packet::receive(&self.ends.published, DATAGRAM_LIMIT), &mut self.member) {
            (Ok(Some(packet)), Some(member)) => member.publish(&packet.payload),
            (Ok(Some(packet)), None) => self.writer.append(&packet.payload),
            (Ok(None), _) => return false,
            (Err(error), _) => return error.kind() != ErrorKind::WouldBlock,
        }
        true
    }
}
