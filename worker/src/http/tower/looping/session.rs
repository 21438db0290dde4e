//! The [`Session`] that drives an async loop.
//!
//! It polls the loop within its own callbacks, so nothing runs between the saving of a state and its move.
//! While the loop is busy the session holds a job, for which a move, a stop and the worker's exit all wait.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Waker};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tine_shared::note;

use super::socket::{Order, Received, SEND_LIMIT, Shared, Socket};
use crate::http::stream::session::{Client, Closed, Message, Polling, Session};
use crate::http::tower::catch_future;
use crate::{Completion, Published};

pub(super) type Loop = Pin<Box<dyn Future<Output = ()>>>;

pub(super) struct Looping<T> {
    shared: Rc<RefCell<Shared<T>>>,
    /// `None` before it starts, and once it has returned or panicked.
    running: Option<(Loop, Waker)>,
    job: Option<Completion<()>>,
}

impl<T> Looping<T> {
    pub fn new(state: T) -> Self {
        let shared = Shared {
            parked: Some(state),
            inbox: VecDeque::new(),
            orders: Vec::new(),
            room: 0,
            wants_missed: false,
            is_closed: false,
        };
        Self { shared: Rc::new(RefCell::new(shared)), running: None, job: None }
    }
}

/// As the state alone, so a route can change between a loop and a `Session` of that type.
impl<T: Serialize> Serialize for Looping<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.shared.borrow().parked {
            Some(state) => state.serialize(serializer),
            None => Err(serde::ser::Error::custom("its loop is busy")),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Looping<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::new)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Looping<T> {
    pub const POLLING: Polling<Self> = Polling { poll: Self::poll, is_busy: Self::is_busy };

    fn is_busy(&self) -> bool {
        let shared = self.shared.borrow();
        shared.parked.is_none() || !shared.inbox.is_empty()
    }

    fn start(&mut self, is_resumed: bool, client: &mut Client<'_, Self>) {
        let state = self.shared.borrow_mut().parked.take();
        let socket = Socket { shared: Rc::clone(&self.shared), state, is_resumed };
        self.running = Some((client.context()(socket), client.waker()));
        self.poll(client);
    }

    fn give(&mut self, received: Received, client: &mut Client<'_, Self>) {
        if self.running.is_some() {
            let inbox = &mut self.shared.borrow_mut().inbox;
            if received != Received::Timer || !inbox.contains(&received) {
                inbox.push_back(received);
            }
        }
        self.poll(client);
    }

    fn poll(&mut self, client: &mut Client<'_, Self>) {
        // Taken out, so that a panic drops them.
        let (Some((mut future, waker)), job) = (self.running.take(), self.job.take()) else {
            return;
        };
        let limit = SEND_LIMIT.min(client.worker().settings().max_unsent.div_ceil(2));
        self.shared.borrow_mut().room = limit.saturating_sub(client.unsent());
        let has_returned = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
        self.running = (!has_returned).then_some((future, waker));
        self.obey(client);
        if has_returned {
            client.close(1000, "");
        }
        let is_busy = !has_returned && self.is_busy();
        // Input stays held until the job is back, or a client that never rests would keep it from moving.
        client.hold_input(is_busy || (job.is_some() && !has_returned));
        match job {
            None if is_busy => {
                self.job = Some(client.defer(|session, _, client| session.poll(client)))
            }
            Some(job) if !is_busy => job.complete(Ok(())),
            job => self.job = job,
        }
    }

    fn obey(&mut self, client: &mut Client<'_, Self>) {
        for order in std::mem::take(&mut self.shared.borrow_mut().orders) {
            match order {
                Order::Send(message) => client.send(message),
                Order::SendEvent(event) => client.send_event(event),
                Order::Subscribe(topic) => client.subscribe(&topic),
                Order::ResumeAfter(id) => client.resume_after(&id),
                Order::Unsubscribe(topic) => client.unsubscribe(&topic),
                Order::SetTimer(delay) => client.set_timer(delay),
                Order::Close(code, reason) => client.close(code, &reason),
            }
        }
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Session for Looping<T> {
    type Context = Box<dyn Fn(Socket<T>) -> Loop + Send + Sync>;

    fn open(&mut self, client: &mut Client<'_, Self>) {
        self.start(false, client);
    }

    fn resumed(&mut self, client: &mut Client<'_, Self>) {
        self.start(true, client);
    }

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        self.give(Received::Message(message), client);
    }

    fn timer(&mut self, client: &mut Client<'_, Self>) {
        self.give(Received::Timer, client);
    }

    fn published(&mut self, topic: &str, payload: &[u8], client: &mut Client<'_, Self>) {
        self.give(Received::Published(Published::new(topic, payload, client.message_id())), client);
    }

    fn missed(&mut self, count: u64, client: &mut Client<'_, Self>) {
        if !self.shared.borrow().wants_missed {
            return client.close(1013, &format!("missed {count} messages"));
        }
        self.give(Received::Missed(count), client);
    }

    /// The loop finishes what it has begun, and what follows it, apart from the connection.
    fn close(&mut self, _: Closed, client: &mut Client<'_, Self>) {
        self.shared.borrow_mut().is_closed = true;
        let Some((future, _)) = self.running.take() else { return };
        let job = self.job.take().unwrap_or_else(|| client.defer(|_, _, _| ()));
        client.spawn_on_loop(async move {
            if let Err(error) = catch_future(pin!(future)).await {
                note!(Error, "an async session {error}");
            }
            job.complete(Ok(()));
        });
    }
}
