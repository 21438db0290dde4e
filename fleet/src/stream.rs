//! The master's two threads that talk to Redis: one appends to the stream, and one reads it.
//!
//! They keep nothing that matters, so an upgrade of the master can simply lose them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use nix::sys::eventfd::EventFd;
use redis::{Script, ScriptInvocation};
use tine_shared::broadcast::MESSAGE_LIMIT;
use tine_shared::restart::Message;
use tine_shared::subscriptions::MessageId;
use tine_shared::{Moment, record, spawn_without_signals};

use crate::connection::{Address, Connection};
use crate::cursor::Cursor;
use crate::outbox::Batch;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("prelude.lua"), include_str!("stream.lua"))));
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(200);
/// So often an idle writer asks whether Redis would take a message, which also keeps its connection alive.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// How long one read waits for news, in milliseconds, and the most entries that it takes.
const BLOCK: u64 = 1000;
const ENTRY_LIMIT: usize = 256;

/// From a thread to the master's loop.
#[derive(Debug)]
pub(crate) enum News {
    Appended(Result<(), String>),
    /// Whether Redis would take a batch.
    Probed(Result<(), String>),
    /// With the moment up to which they are all that there are, if that is known.
    Read(Result<(Vec<Entry>, Option<Moment>), String>),
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub cursor: Cursor,
    /// The origin of the entry before it. A host of format 1 does not say.
    follows: Option<String>,
    pub messages: Vec<Message>,
}

/// What both threads need.
#[derive(Clone)]
pub(crate) struct Setup {
    pub address: Address,
    pub host: u64,
    pub news: Sender<News>,
    pub bell: Arc<EventFd>,
}

impl Setup {
    pub fn spawn(self, batches: Receiver<Batch>, cursor: Cursor) -> io::Result<()> {
        let appender = self.clone();
        spawn_without_signals("fleet writer", move || appender.append_all(&batches))?;
        spawn_without_signals("fleet reader", move || self.read_all(cursor))
    }

    /// Returns `false` once the member is gone. After a failure it pauses.
    fn tell(&self, news: News) -> bool {
        let has_failed =
            matches!(news, News::Appended(Err(_)) | News::Probed(Err(_)) | News::Read(Err(_)));
        let is_heard = self.news.send(news).is_ok();
        let _ = self.bell.write(1);
        if has_failed {
            thread::sleep(RETRY);
        }
        is_heard
    }

    fn script(&self, action: &str) -> ScriptInvocation<'static> {
        let mut call = SCRIPT.prepare_invoke();
        for name in ["stream", "state", &format!("host:{}", self.host)] {
            call.key(self.address.key(name));
        }
        call.arg(action);
        call
    }

    fn append_all(&self, batches: &Receiver<Batch>) {
        let mut connection = Connection::new(self.address.clone(), TIMEOUT);
        let mut pause = Duration::ZERO;
        loop {
            let is_heard = match batches.recv_timeout(pause) {
                Ok(batch) => self.append(batch, &mut connection),
                Err(RecvTimeoutError::Timeout) => {
                    self.tell(News::Probed(write(&self.script("probe"), &mut connection)))
                }
                Err(RecvTimeoutError::Disconnected) => false,
            };
            if !is_heard {
                return;
            }
            pause = if connection.is_open() { PROBE_INTERVAL } else { Duration::ZERO };
        }
    }

    /// Tries until Redis has the batch. Returns `false` once the member is gone.
    fn append(&self, (serial, messages): Batch, connection: &mut Connection) -> bool {
        let mut call = self.script("append");
        call.arg((self.host, serial, messages.len()))
            .arg(record::encode(&messages).unwrap_or_default());
        while let Err(cause) = write(&call, connection) {
            if !self.tell(News::Appended(Err(cause))) {
                return false;
            }
        }
        self.tell(News::Appended(Ok(())))
    }

    fn read_all(self, cursor: Cursor) {
        let connection = Connection::new(self.address.clone(), TIMEOUT);
        let mut reader = Reader { setup: self, connection, after: cursor.id, cursor, past: None };
        loop {
            let outcome = reader.read();
            if !reader.setup.tell(News::Read(outcome)) {
                return;
            }
        }
    }
}

/// Runs a script that writes. In a full Redis that first makes room, and then is run again.
fn write(call: &ScriptInvocation<'_>, connection: &mut Connection) -> Result<(), String> {
    while !connection.call_with_retry(Duration::MAX, |redis| call.invoke::<bool>(redis))? {}
    Ok(())
}

struct Reader {
    setup: Setup,
    connection: Connection,
    cursor: Cursor,
    /// The cursor's id, or the default once the stream has begun again.
    after: MessageId,
    /// One instant on Redis' clock, in microseconds, and no earlier on ours. What is older is history.
    past: Option<(u64, Moment)>,
}

/// An entry's id, and its fields: each name, and then its value.
type RawEntry = (String, Vec<Vec<u8>>);

impl Reader {
    fn read(&mut self) -> Result<(Vec<Entry>, Option<Moment>), String> {
        if !self.connection.is_open() {
            return self.look();
        }
        let (asked_at, mut read) = (Moment::now(), redis::cmd("XREAD"));
        read.arg(("COUNT", ENTRY_LIMIT, "BLOCK", BLOCK, "STREAMS"))
            .arg(self.setup.address.key("stream"))
            .arg(self.after.to_string());
        let Some(mut streams) = self
            .connection
            .call(|redis| read.query::<Option<Vec<(String, Vec<RawEntry>)>>>(redis))?
        else {
            return self.look();
        };
        let entries: Vec<_> = streams
            .pop()
            .into_iter()
            .flat_map(|(_, entries)| entries)
            .map(|entry| self.decode(entry))
            .collect();
        // If the stream has lost its end, others have taken the numbers of what was read last.
        let is_doubtful = |next: &Entry| {
            next.cursor.id.epoch == self.cursor.id.epoch
                && next.follows.as_ref() != Some(&self.cursor.origin)
        };
        if entries.first().is_some_and(is_doubtful) {
            let nothing = self.look()?;
            if self.after != self.cursor.id {
                return Ok(nothing);
            }
        }
        if let Some(last) = entries.last() {
            self.cursor = last.cursor.clone();
            self.after = last.cursor.id;
        }
        let complete_until = (entries.len() < ENTRY_LIMIT).then_some(asked_at);
        Ok((entries, complete_until))
    }

    /// Makes sure that the stream is there, and is the one that the cursor is in.
    fn look(&mut self) -> Result<(Vec<Entry>, Option<Moment>), String> {
        let (asked_at, mut call) = (Moment::now(), self.setup.script("look"));
        call.arg((self.cursor.id.epoch, self.cursor.id.number, &self.cursor.origin));
        let (epoch, number, now) = self.connection.call(|redis| call.invoke(redis))?;
        if epoch != self.cursor.id.epoch {
            self.after = MessageId::default();
        }
        self.past.get_or_insert((now, Moment::now()));
        Ok((Vec::new(), (MessageId { epoch, number } == self.cursor.id).then_some(asked_at)))
    }

    /// An entry that makes no sense has no messages, and so shows as a gap.
    fn decode(&self, (id, fields): RawEntry) -> Entry {
        let find = |name: &str| {
            fields.chunks_exact(2).find(|pair| pair[0] == name.as_bytes()).map(|pair| &pair[1][..])
        };
        let field = |name| find(name).unwrap_or_default();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (origin, follows) = (text(field("origin")), find("follows").map(text));
        let fits = |messages: &Vec<Message>| {
            messages
                .iter()
                .all(|message| message.topic.len() + message.payload.len() <= MESSAGE_LIMIT)
        };
        let mut messages: Vec<Message> =
            record::decode(field("messages")).ok().filter(fits).unwrap_or_default();
        // A subscriber gets what was published after it subscribed, so each needs a time by our clock.
        if origin.split(':').next() != Some(&self.setup.host.to_string()) {
            let time =
                self.own_time(String::from_utf8_lossy(field("time")).parse().unwrap_or(u64::MAX));
            messages.iter_mut().for_each(|message| message.time = time);
        }
        Entry {
            cursor: Cursor { id: tine_shared::subscriptions::parse_id(&id), origin },
            follows,
            messages,
        }
    }

    /// It errs towards later, since a message too many is the lesser evil. The two clocks drift apart, so
    /// they are compared only just after this reader's start.
    fn own_time(&self, redis_time: u64) -> Moment {
        let (now, origin) = (Moment::now(), Moment::default());
        match self.past {
            Some((then, ours)) if redis_time < then && now - ours < Duration::from_secs(60) => {
                origin + (ours - origin).saturating_sub(Duration::from_micros(then - redis_time))
            }
            Some(_) | None => now,
        }
    }
}
