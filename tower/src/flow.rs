//! What a connection's task, its I/O and its requests tell each other.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use bytes::Bytes;

use crate::stream::Stream;

/// What is going on in one connection. Bodies and upgraded connections can go to other threads.
#[derive(Clone, Default)]
pub(crate) struct Flow(Arc<Mutex<FlowState>>);

#[derive(Default)]
pub(crate) struct FlowState {
    /// Request bodies that are not read to their end, and responses that hyper has not taken whole.
    pub busy: u32,
    /// Pieces of HTTP/2 responses that h2 has yet to write, perhaps for want of a window.
    queued: u32,
    /// Those of them that the client has no right to hold back.
    urgent: u32,
    /// Whether hyper may hold output. Taking it apart before a flush would lose that.
    pub is_unflushed: bool,
    /// Whether a request's body was left unread, so that the connection must end.
    pub is_tainted: bool,
    pub is_upgraded: bool,
    /// Whether it has been counted as unmovable.
    pub is_counted: bool,
    /// Whether the last response was an event stream.
    pub has_event_stream: bool,
    /// Whether it is among the hub's connections that wait for room to move.
    pub awaits_room: bool,
    /// Whether the next request is kept from hyper, so that it runs out of work.
    pub holds_input: bool,
    /// Whether input has arrived since the last request began.
    pub has_head_begun: bool,
    pub is_write_blocked: bool,
    /// These three are cleared by the task when it looks.
    pub has_read: bool,
    pub has_written: bool,
    pub has_served: bool,
    /// The stream, once hyper or the application has dropped it.
    pub returned: Option<Stream>,
    pub waker: Option<Waker>,
}

impl FlowState {
    pub fn is_idle(&self) -> bool {
        self.busy == 0 && self.queued == 0 && !self.is_unflushed
    }

    /// Whether there is output that the client must make room for, within `body-timeout`.
    pub fn is_held_back(&self) -> bool {
        self.is_write_blocked || self.urgent > 0
    }

    pub fn is_in_use(&self) -> bool {
        self.is_upgraded || !self.is_idle()
    }
}

impl Flow {
    pub fn lock(&self) -> MutexGuard<'_, FlowState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the connection's task look again.
    pub fn wake(&self) {
        self.lock().waker.iter().for_each(Waker::wake_by_ref);
    }

    /// Keeps the connection from counting as idle, for as long as the guard lives.
    pub fn occupy(&self) -> Busy {
        let mut state = self.lock();
        (state.busy, state.has_head_begun, state.has_served) = (state.busy + 1, false, true);
        Busy(self.clone())
    }

    /// Counts `data` as queued until h2 drops it, which is the only sign that it has been written.
    pub fn track(&self, data: Bytes, is_urgent: bool) -> Bytes {
        let mut state = self.lock();
        state.queued += 1;
        state.urgent += u32::from(is_urgent);
        // If the window is shut, nothing else makes the connection's task look.
        state.waker.iter().for_each(Waker::wake_by_ref);
        Bytes::from_owner(Queued { data, is_urgent, flow: self.clone() })
    }
}

struct Queued {
    data: Bytes,
    is_urgent: bool,
    flow: Flow,
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let mut state = self.flow.lock();
        state.queued -= 1;
        state.urgent -= u32::from(self.is_urgent);
    }
}

pub(crate) struct Busy(pub Flow);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.lock().busy -= 1;
    }
}
