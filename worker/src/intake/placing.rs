//! Taking connections off the hand-off queue, and what becomes of those that find no room.
//!
//! They were accepted long ago, so `max-connections` only decides which worker has them. What no
//! worker has a descriptor for waits briefly, and is then closed properly.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::MSG_NOSIGNAL;
use socket2::Socket;
use tine_shared::queue::{self, Moving};
use tine_shared::scoreboard::{Feature, HandOff, QUEUE_SOURCE, Row, Stage};
use tine_shared::{Moment, count, note, packet};

use super::Intake;
use super::reserve::Reserve;
use crate::{Phase, tls};

/// How long connections wait on the queue while no worker has a descriptor, and none is starting.
const PATIENCE: Duration = Duration::from_secs(3);
/// A shortage that has not been seen for this long is over. A sender refills the queue sooner.
const SHORTAGE_GAP: Duration = Duration::from_secs(1);

type Batch = Vec<(Moving, Socket)>;

/// A time in which this worker has been unable to empty the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortage {
    since: Moment,
    last_seen: Moment,
}

impl Shortage {
    pub fn is_lasting(self, now: Moment) -> bool {
        now - self.last_seen < SHORTAGE_GAP
    }
}

impl Intake {
    pub(super) fn receive_batch(&mut self, reserve: &mut Reserve, now: Moment) -> io::Result<()> {
        let queue = &self.supply.queue_receiver;
        if queue.peek(&mut [MaybeUninit::uninit()])? == 0 {
            self.has_queue_ended = true;
            return Ok(());
        }
        let room = reserve.room(queue)?;
        let is_hopeless = room < Self::BATCH && self.is_shortage_hopeless(now);
        if room == 0 && !is_hopeless {
            return Err(Errno::EMFILE.into());
        }
        if room != usize::MAX {
            reserve.release();
        }
        self.worker.0.row.arriving.set(Self::BATCH as u64);
        let placed = self.read_batch().and_then(|batch| {
            let attachments = batch.iter().map(|(moving, _)| moving.attachments).sum();
            if self.phase < Phase::Drain
                && !reserve.has_room_beside(&self.supply.queue_receiver, attachments)
            {
                let is_hopeless = self.is_shortage_hopeless(now);
                self.place(batch, 0, is_hopeless);
                return Err(Errno::EMFILE.into());
            }
            self.place(batch, room, is_hopeless);
            Ok(())
        });
        reserve.refill(&self.supply.queue_receiver);
        placed
    }

    fn read_batch(&self) -> io::Result<Batch> {
        let Some(packet) = packet::receive(&self.supply.queue_receiver, u64::MAX)? else {
            return Ok(Vec::new());
        };
        let sent = packet.descriptors.len();
        let (batch, lost) = queue::decode(packet).unwrap_or_else(|error| {
            note!(Error, "cannot read the records of a hand-off: {error}");
            (Vec::new(), sent)
        });
        if lost > 0 {
            note!(Error, "{lost} connections were lost in hand-off");
            (0..lost).for_each(|_| self.meter().count_hand_off(HandOff::Lost));
        }
        Ok(batch)
    }

    /// Keeps as many as there is `room` for, and as leave the worker within its limit if a sibling
    /// can take the rest.
    fn place(&mut self, mut batch: Batch, room: usize, is_hopeless: bool) {
        let within_limit = self.capacity.limit.saturating_sub(self.connections()) as usize;
        if (1..batch.len().min(room)).contains(&within_limit)
            && self.has_sibling(reads_queue)
            && self.put_back(&batch[within_limit..])
        {
            batch.truncate(within_limit);
        }
        if batch.len() > room {
            let surplus = batch.split_off(room);
            if self.phase >= Phase::Drain {
                // The queue has closed. These have the reserve, which the drain soon frees again.
                batch.extend(surplus);
            } else if is_hopeless || !self.put_back(&surplus) {
                self.turn_away(surplus, "that no worker has a descriptor for (raise the descriptor limit, or add workers)");
            }
        }
        if self.worker.0.row.features.get() & Feature::Tls as u64 == 0 {
            let encrypted = batch.extract_if(.., |(moving, _)| moving.tls.is_some()).collect();
            self.turn_away(encrypted, "with TLS, which this release cannot take over");
        }
        for (moving, socket) in batch {
            self.admit_moved(socket, moving);
        }
    }

    fn put_back(&self, surplus: &[(Moving, Socket)]) -> bool {
        let (batch, sockets): (Vec<_>, Vec<_>) =
            surplus.iter().map(|(moving, socket)| (moving, socket.as_fd())).unzip();
        queue::put_back(&self.supply.queue_sender, &batch, &sockets).is_ok()
    }

    fn turn_away(&self, surplus: Batch, why: &str) {
        if !surplus.is_empty() {
            note!(Warn, "closing {} {why}", count(surplus.len(), "connection"));
        }
        for (Moving { record, tls, .. }, socket) in surplus {
            self.meter().count_hand_off(HandOff::Unrestorable);
            let write = |bytes: &[u8], _| socket.send_with_flags(bytes, MSG_NOSIGNAL);
            queue::turn_away(&socket, record, |last_words| match tls {
                Some(state) => tls::Session::restore(*state)?.send(write, last_words, true),
                None => write(last_words, true),
            });
        }
    }

    /// Notes that descriptors are short, and says whether waiting for more is of no use any more.
    fn is_shortage_hopeless(&mut self, now: Moment) -> bool {
        // At a stop the connections end, and the deadline accounts for what is left.
        let has_hope = self.phase >= Phase::Drain
            || self.has_sibling(|row| reads_queue(row) || row.stage() == Some(Stage::Starting));
        let lasting = self.shortage.filter(|shortage| !has_hope && shortage.is_lasting(now));
        let since = lasting.map_or(now, |shortage| shortage.since);
        self.shortage = Some(Shortage { since, last_seen: now });
        now - since >= PATIENCE
    }

    fn has_sibling(&self, test: impl Fn(&Row) -> bool) -> bool {
        let rows = self.worker.scoreboard().used_rows().iter();
        rows.filter(|row| !self.worker.0.rows.as_ptr_range().contains(&std::ptr::from_ref(*row)))
            .any(test)
    }
}

fn reads_queue(row: &Row) -> bool {
    row.sources.get() >> QUEUE_SOURCE & 1 == 1
}
