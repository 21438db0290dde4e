//! A master's part in a fleet: its outbox, and its copy of the stream.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};
use tine_shared::broadcast::{self, Writer};
use tine_shared::message::Fleet;
use tine_shared::restart::Membership;
use tine_shared::scoreboard::FleetCells;
use tine_shared::{Moment, Throttle, note, record};

use crate::connection::Address;
use crate::cursor::{Break, Cursor};
use crate::outbox::{Batch, Message, Outbox};
use crate::stream::{Entry, News, Setup};

/// What crosses an upgrade of the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedMember {
    host: u64,
    outbox: Outbox,
    cursor: Cursor,
    /// Set after a restart, until that has succeeded. If the old build came back, it would send the same again.
    #[serde(skip)]
    is_held: bool,
}

fn new_host() -> u64 {
    RandomState::new().hash_one(Moment::now()) | 1
}

impl SavedMember {
    /// Goes on after a restart. It needs the old identity only to send a batch again.
    pub fn resume(carried: &Membership) -> Self {
        let ((id, origin), is_held) = (carried.cursor.clone(), !carried.unsent.is_empty());
        let host = if is_held { carried.host } else { new_host() };
        Self { host, outbox: Outbox::resume(carried), cursor: Cursor { id, origin }, is_held }
    }

    /// Adds what [`Member::save_queue`] has given.
    pub fn restore_queue(&mut self, queue: &[u8]) -> io::Result<()> {
        self.outbox.messages = record::decode(queue)?;
        Ok(())
    }
}

/// Its methods never wait for Redis.
#[derive(Debug)]
pub struct Member {
    state: SavedMember,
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
    /// Joins a fleet, or goes on where the master before has left off.
    pub fn join(
        fleet: Fleet,
        saved: Option<SavedMember>,
        cells: &'static FleetCells,
    ) -> io::Result<Self> {
        let fresh = || SavedMember {
            host: new_host(),
            is_held: false,
            outbox: Outbox::default(),
            cursor: Cursor::default(),
        };
        let (state, address) = (saved.unwrap_or_else(fresh), Address::new(fleet));
        let ((batches, to_append), (tell, news)) = (bounded(1), bounded(2));
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        Setup { address: address.clone(), host: state.host, news: tell, bell: Arc::clone(&bell) }
            .spawn(to_append, state.cursor.clone())?;
        cells.host.set(state.host);
        let mut member = Self {
            state,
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

    /// For the master that takes over: all but the messages that wait.
    pub fn save(&self) -> SavedMember {
        let SavedMember { outbox, cursor, .. } = &self.state;
        SavedMember { outbox: outbox.without_messages(), cursor: cursor.clone(), ..self.state }
    }

    /// What a restart carries.
    pub fn copy_out(&self) -> Membership {
        let SavedMember { host, ref outbox, cursor: Cursor { id, ref origin }, .. } = self.state;
        let ((unsent, sending, serial), fleet) = (outbox.copy_out(), self.address.get().identity());
        Membership { fleet, host, unsent, sending, serial, cursor: (id, origin.clone()) }
    }

    /// The restart has succeeded.
    pub fn release(&mut self) {
        self.state.is_held = false;
        self.send();
    }

    /// Those messages, if there are any. As JSON they would keep the master busy for seconds.
    pub fn save_queue(&self) -> io::Result<Option<Vec<u8>>> {
        (self.queued() > 0).then(|| record::encode(&self.state.outbox.messages)).transpose()
    }

    /// How many messages Redis has yet to take.
    pub fn queued(&self) -> usize {
        self.state.outbox.len()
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
        self.state.outbox.bytes() < 2 * FleetCells::QUEUE_LIMIT
    }

    /// Queues what a worker has published.
    pub fn publish(&mut self, datagram: &[u8]) {
        if let Some((topic, payload, time)) = broadcast::decode(datagram)
            && let Ok(topic) = str::from_utf8(topic)
        {
            self.state.outbox.push(Message {
                topic: topic.to_owned(),
                payload: payload.to_vec(),
                time,
            });
            self.cells.queued.set(self.state.outbox.bytes());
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
            && !self.state.is_held
            && let Some(batch) = self.state.outbox.batch()
        {
            self.is_sending = self.batches.try_send(batch).is_ok();
        }
    }

    fn on_news(&mut self, news: News, log: &mut Writer) {
        match news {
            News::Appended(outcome) => {
                if outcome.is_ok() {
                    self.cells.note_sent(self.state.outbox.confirm());
                    self.is_sending = false;
                    self.cells.queued.set(self.state.outbox.bytes());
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
        if let Some(Break { first, missing }) =
            self.state.cursor.advance(cursor, messages.len() as u64)
        {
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
