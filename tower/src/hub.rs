//! What the connections' tasks and the engine's loop share.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use slab::Slab;
use socket2::Socket;
use tine_shared::record::Record;
use tine_worker::{Adoptee, Meter, Phase, Seat};
use tokio::sync::Notify;

use crate::AsyncWorker;
use crate::flow::Flow;
use crate::respond::Call;
use crate::sessions::Takeover;

/// Connections that may be out of service at once, on their way to the hand-off queue.
const DEPARTURE_LIMIT: usize = 64;

pub(crate) struct Departure {
    pub socket: Socket,
    pub record: Record,
    pub seat: Seat,
}

pub(crate) struct Hub {
    pub worker: AsyncWorker,
    pub meter: Meter,
    pub call: Call,
    pub phase: Cell<Phase>,
    pub connections: RefCell<Slab<Flow>>,
    /// Whether the hand-off queue takes connections just now.
    pub is_moving: Cell<bool>,
    pub departures: RefCell<Vec<Departure>>,
    /// Connections that would move, once there is room.
    pub waiting: RefCell<VecDeque<Flow>>,
    /// Connections that have asked for a session, for the reactor.
    pub takeovers: RefCell<Vec<(Adoptee, Takeover)>>,
    /// Wakes the engine's loop.
    pub bell: Notify,
}

impl Hub {
    pub fn new(worker: AsyncWorker, meter: Meter, call: Call) -> &'static Self {
        Box::leak(Box::new(Self {
            worker,
            meter,
            call,
            phase: Cell::new(Phase::Serving),
            connections: RefCell::default(),
            is_moving: Cell::new(false),
            departures: RefCell::default(),
            waiting: RefCell::default(),
            takeovers: RefCell::default(),
            bell: Notify::new(),
        }))
    }

    /// How many more connections may leave their tasks now.
    pub fn departure_room(&self) -> usize {
        if self.is_moving.get() {
            DEPARTURE_LIMIT.saturating_sub(self.departures.borrow().len())
        } else {
            0
        }
    }

    pub fn take_over(&self, adoptee: Adoptee, takeover: Takeover) {
        self.takeovers.borrow_mut().push((adoptee, takeover));
        self.bell.notify_one();
    }
}
