//! WebSockets and server-sent events: long-lived streams whose state moves at a reload.

mod client;
mod endpoint;
#[cfg(test)]
pub(crate) mod format_1;
mod handshake;
mod live;
mod message;
mod mounting;
mod place;
mod resuming;
mod sse;
mod stream_state;
#[cfg(test)]
mod tests;
mod websocket;

pub use client::{Client, Handle};
pub use endpoint::{Endpoint, IntoSession};
pub(crate) use endpoint::{Opener, SharedByLoops};
pub(crate) use live::SavedStream;
pub use message::{Closed, Message};
pub(crate) use mounting::{Mounted, restore};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use sse::COMMENT;
pub use sse::Event;
#[cfg(feature = "tower")]
pub(crate) use websocket::{CLOSE_PATIENCE, write_departure};
#[cfg(feature = "tower")]
pub(crate) use {endpoint::Polling, sse::END_MARK};

/// The state of one WebSocket or event stream, and what it does when something happens.
///
/// When its worker retires, the state is serialized, and the session goes on in another worker,
/// which may run a later release. A field that is added needs `#[serde(default)]`, and one that is
/// renamed `#[serde(alias)]`. One that
/// belongs to a process, such as a [`Handle`], needs `#[serde(skip)]`, and is made anew in
/// [`resumed`](Self::resumed).
///
/// Every callback runs on the event loop, so none may block; see [`Client::offload`]. A panic in
/// one closes the connection, with code 1011.
#[allow(unused_variables)]
pub trait Session: Serialize + DeserializeOwned + 'static {
    /// What the worker gave to the [`Endpoint`], such as a database pool. Often `()`. With the feature `tower`,
    /// a worker's event loops share it, so it has to be `Send + Sync`.
    type Context: 'static;

    /// The stream has opened.
    fn open(&mut self, client: &mut Client<'_, Self>) {}

    /// A WebSocket's message has arrived, whole.
    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {}

    /// The time of [`Client::set_timer`] has come.
    fn timer(&mut self, client: &mut Client<'_, Self>) {}

    /// A message has been published on a topic of [`Client::subscribe`]. The default passes it on
    /// to the client: as text if it is UTF-8, and otherwise as binary.
    fn published(&mut self, topic: &str, payload: &[u8], client: &mut Client<'_, Self>) {
        client.send(
            str::from_utf8(payload)
                .map_or_else(|_| Message::Binary(payload.to_vec()), Message::from),
        );
    }

    /// The client read so slowly that it fell off the end of the broadcast log, and missed a
    /// message of its topics. It skipped `count` messages of all topics together. The default closes
    /// with code 1013, and that number.
    fn missed(&mut self, count: u64, client: &mut Client<'_, Self>) {
        client.close(1013, &format!("missed {count} messages"));
    }

    /// The session has arrived in this worker: with its connection, or with a client that has come back from a
    /// host that has stopped.
    fn resumed(&mut self, client: &mut Client<'_, Self>) {}

    /// tine is about to close the stream, because the server stops (code 1001) or because the
    /// session cannot move (1012). What is sent now, or by work offloaded now, still arrives.
    fn drain(&mut self, client: &mut Client<'_, Self>) {}

    /// The stream has ended, and nothing more can be sent. A move is no end.
    fn close(&mut self, closed: Closed, client: &mut Client<'_, Self>) {}

    /// Whether the session can go on in another worker. If not, a reload closes it with 1012.
    fn is_movable(&self) -> bool {
        true
    }
}
