//! A master's part in a fleet: its outbox, and its copy of the stream.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use nix::sys::eventfd::EventFd;
use tine_shared::broadcast::{self, Writer};
use tine_shared::message::Fleet;
use tine_shared::restart::{Membership, Message};
use tine_shared::scoreboard::FleetCells;
use tine_shared::{Moment, Throttle, note, sys};

use crate::connection::Address;
use crate::cursor::{Break, Cursor};
use crate::outbox::{Batch, Outbox};
use crate::stream::{Entry, News, Setup};

/// Its methods never wait for Redis.
#[derive(Debug)]
pub struct Member {
    host: u64,
    outbox: Outbox,
    cursor: Cursor,
    /// Set after a restart, until that has succeeded. If the old build came back, it would send the same again.
    is_held: bool,
    address: Address,
    cells: &'static FleetCells,
    batches: Sender<Batch>,
    is_sending: bool,
    joined_at: Moment,
    news: Receiver<News>,
    bell: Arc<EventFd>,
    /// How the last write went, and the last read, once there has been one.
    outcomes: [Option<Result<(), String>>; 2],
    warnings: Throttle,
}

impl Member {
    /// Goes on where the master before has left off. With the default `past` it joins as a new host.
    pub fn join(
        fleet: Fleet,
        past: Membership,
        is_held: bool,
        cells: &'static FleetCells,
    ) -> io::Result<Self> {
        let Membership { host, unsent, sending, serial, cursor: (id, origin), .. } = past;
        let host = if host == 0 { RandomState::new().hash_one(Moment::now()) | 1 } else { host };
        let (cursor, address) = (Cursor { id, origin }, Address::new(fleet));
        let ((batches, to_append), (tell, news)) = (bounded(1), bounded(2));
        let bell = Arc::new(sys::bell()?);
        Setup { address: address.clone(), host, news: tell, bell: Arc::clone(&bell) }
            .spawn(to_append, cursor.clone())?;
        cells.host.set(host);
        let mut member = Self {
            host,
            outbox: Outbox::resume(unsent, sending, serial),
            cursor,
            is_held,
            address,
            cells,
            batches,
            is_sending: false,
            joined_at: Moment::now(),
            news,
            bell,
            outcomes: Default::default(),
            warnings: Throttle::default(),
        };
        member.send();
        Ok(member)
    }

    /// For the next master, at an upgrade or a restart.
    pub fn copy_out(&self) -> Membership {
        let (unsent, sending, serial) = self.outbox.copy_out();
        let (fleet, Cursor { id, origin }) = (self.address.get().identity(), self.cursor.clone());
        Membership { fleet, host: self.host, unsent, sending, serial, cursor: (id, origin) }
    }

    /// The restart has succeeded.
    pub fn release(&mut self) {
        self.is_held = false;
        self.send();
    }

    /// How many messages Redis has yet to take.
    pub fn queued(&self) -> usize {
        self.outbox.len()
    }

    /// Why Redis does not take or give messages.
    pub fn failure(&self) -> Option<&str> {
        self.outcomes
            .iter()
            .find_map(|outcome| outcome.as_ref()?.as_ref().err().map(String::as_str))
    }

    /// Connects with another password from now on.
    pub fn set_password(&self, fleet: Fleet) {
        self.address.set(fleet);
    }

    /// Workers stop publishing at half of this. Only what was on its way by then comes on top.
    pub fn has_room(&self) -> bool {
        self.outbox.bytes() < 2 * FleetCells::QUEUE_LIMIT
    }

    /// Queues what a worker has published.
    pub fn publish(&mut self, datagram: &[u8]) {
        if let Some((topic, payload, time)) = broadcast::decode(datagram)
            && let Ok(topic) = str::from_utf8(topic)
        {
            self.outbox.push(Message { topic: topic.to_owned(), payload: payload.to_vec(), time });
            self.cells.queued.set(self.outbox.bytes());
        }
    }

    /// Sends what is queued, and copies what has arrived into the log. Returns whether its readers have news.
    pub fn advance(&mut self, log: &mut Writer) -> bool {
        let mut has_news = false;
        for news in self.news.clone().try_iter().take(self.news.len()) {
            has_news |= matches!(news, News::Read(Ok(_)));
            self.on_news(news, log);
        }
        self.send();
        has_news
    }

    fn send(&mut self) {
        if !self.is_sending
            && !self.is_held
            && let Some(batch) = self.outbox.batch()
        {
            self.is_sending = self.batches.try_send(batch).is_ok();
        }
    }

    fn on_news(&mut self, news: News, log: &mut Writer) {
        match news {
            News::Appended(outcome) => {
                if outcome.is_ok() {
                    self.cells.note_sent(self.outbox.confirm());
                    self.is_sending = false;
                    self.cells.queued.set(self.outbox.bytes());
                }
                self.outcomes[0] = Some(outcome);
            }
            News::Probed(outcome) => self.outcomes[0] = Some(outcome),
            News::Read(Ok((entries, complete_until))) => {
                for entry in entries {
                    self.copy(entry, log);
                }
                if let Some(moment) = complete_until {
                    log.set_complete_until(moment);
                }
                self.outcomes[1] = Some(Ok(()));
            }
            News::Read(Err(cause)) => self.outcomes[1] = Some(Err(cause)),
        }
        self.report();
    }

    fn copy(&mut self, Entry { cursor, messages, .. }: Entry, log: &mut Writer) {
        if let Some(Break { first, missing }) = self.cursor.advance(cursor, messages.len() as u64) {
            // A server that could not reach Redis at first may have come too late even for its own time.
            let is_late = first.number > 1
                && messages.first().is_some_and(|oldest| self.joined_at < oldest.time);
            let missing = missing.max(is_late.into());
            if missing > 0 {
                note!(
                    Warn,
                    "the fleet's stream has lost messages that this server had not read, or has begun again; its subscribers are told"
                );
                self.cells.gaps.add(1);
            }
            log.begin_run(first, missing);
        }
        for Message { topic, payload, time } in messages {
            log.append(&broadcast::encode(&topic, &payload, time));
        }
    }

    fn report(&mut self) {
        let (failure, was_up) = (self.failure().map(str::to_owned), self.cells.is_up.get() != 0);
        if failure.is_none() && self.outcomes.contains(&None) {
            return;
        }
        self.cells.is_up.set(failure.is_none().into());
        match failure {
            Some(cause) if self.warnings.allows(Moment::now()) || was_up => {
                note!(
                    Warn,
                    "the fleet's Redis at {} is away: {cause} (requests are served, and published messages wait)",
                    self.address.get().url
                )
            }
            None if !was_up => note!(Info, "the fleet's Redis at {} is up", self.address.get().url),
            Some(_) | None => {}
        }
    }
}

/// Each time that it is written, [`advance`](Member::advance) has work. Nobody reads it.
impl AsFd for Member {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
