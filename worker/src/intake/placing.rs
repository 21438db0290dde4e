//! Taking connections off the hand-off queue, and what becomes of those that find no room.
//!
//! They were accepted long ago, so `max-connections` only decides which worker has them. What no
//! worker has a descriptor for waits briefly, and is then closed properly.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::MSG_NOSIGNAL;
use socket2::Socket;
use tine_shared::parcel::{self, Parcel};
use tine_shared::scoreboard::{HandOff, QUEUE_SOURCE, Row, Stage};
use tine_shared::{Moment, count, note, packet};

use super::accept::Origin;
use super::{Intake, Listener};
use crate::Phase;

/// How long connections wait on the queue while no worker has a descriptor, and none is starting.
const PATIENCE: Duration = Duration::from_secs(3);
/// A shortage that has not been seen for this long is over. A sender refills the queue sooner.
const SHORTAGE_GAP: Duration = Duration::from_secs(1);

type Moving = (Parcel, Socket);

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
    pub(super) fn receive_batch(&mut self, now: Moment) -> io::Result<()> {
        let queue = &self.supply.queue_receiver;
        if queue.peek(&mut [MaybeUninit::uninit()])? == 0 {
            self.has_queue_ended = true;
            return Ok(());
        }
        let room = self.reserve.room(queue)?;
        let is_hopeless = room < Self::BATCH && self.is_shortage_hopeless(now);
        if room == 0 && !is_hopeless {
            return Err(Errno::EMFILE.into());
        }
        if room != usize::MAX {
            self.reserve.release();
        }
        self.worker.0.row.arriving.set(Self::BATCH as u64);
        let placed = self.read_batch().map(|batch| self.place(batch, room, is_hopeless));
        self.worker.0.row.arriving.set(0);
        self.reserve.refill(&self.supply.queue_receiver);
        placed
    }

    fn read_batch(&self) -> io::Result<Vec<Moving>> {
        let Some(packet) = packet::receive(&self.supply.queue_receiver, u64::MAX)? else {
            return Ok(Vec::new());
        };
        let sent = packet.descriptors.len();
        let (batch, lost) = parcel::decode(packet).unwrap_or_else(|error| {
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
    fn place(&mut self, mut batch: Vec<Moving>, room: usize, is_hopeless: bool) {
        let within_limit =
            self.capacity.limit.saturating_sub(self.worker.0.row.connections.get()) as usize;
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
                self.turn_away(surplus);
            }
        }
        for (parcel, socket) in batch {
            let (record, is_in_mid_life) = (&parcel.record, !parcel.record.protocol.is_empty());
            // The listener of a backlog may be gone from the settings, and an old master does not tell.
            let is_proxied = record.has_proxy_header
                || self.worker.settings().expects_proxy_header(record.listener.as_deref());
            let origin = Origin {
                peer: record.peer,
                listener: record.listener.as_deref().and_then(Listener::named),
                is_plain: record.is_plain,
                has_proxy_header: is_proxied && !is_in_mid_life,
            };
            self.admit(socket, origin, is_in_mid_life.then_some(parcel));
        }
    }

    fn put_back(&self, surplus: &[Moving]) -> bool {
        let (parcels, sockets): (Vec<_>, Vec<_>) =
            surplus.iter().map(|(parcel, socket)| (parcel, socket.as_fd())).unzip();
        parcel::put_back(&self.supply.queue_sender, &parcels, &sockets).is_ok()
    }

    fn turn_away(&self, surplus: Vec<Moving>) {
        note!(
            Warn,
            "closing {} that no worker has a descriptor for (raise the descriptor limit, or add workers)",
            count(surplus.len(), "connection")
        );
        for (Parcel { record, .. }, socket) in surplus {
            self.meter().count_hand_off(HandOff::Unrestorable);
            // Unread input would turn the close into a reset, and output that is cut short must.
            let _ = io::copy(&mut (&socket).take(1 << 20), &mut io::sink());
            let last_words = [record.output, record.farewell].concat();
            if socket.send_with_flags(&last_words, MSG_NOSIGNAL).ok() != Some(last_words.len()) {
                let _ = socket.set_linger(Some(Duration::ZERO));
            }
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
        rows.filter(|row| !std::ptr::eq(*row, self.worker.0.row)).any(test)
    }
}

fn reads_queue(row: &Row) -> bool {
    row.sources.get() >> QUEUE_SOURCE & 1 == 1
}
