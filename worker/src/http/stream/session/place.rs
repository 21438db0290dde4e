//! Telling an event stream's client its place in the broadcast, as an `id:` line without an event.
//!
//! A browser comes back with the last id that it has seen. Without any, it could not be given what it has
//! missed meanwhile, nor be told of that.

use serde::{Deserialize, Serialize};
use tine_shared::subscriptions::MessageId;

/// Whether the client knows its place. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// The session does not resume, or it has ids of its own.
    #[default]
    Unused,
    /// It is to be told.
    Due,
    Known,
    /// The session has had a message, and sent no event since. It may yet, so the client must not skip that.
    Held,
}

impl Place {
    pub fn is_unused(&self) -> bool {
        *self == Self::Unused
    }

    /// For a session that resumes after `id`, whose client has sent `last_event_id`.
    pub fn after(id: &str, last_event_id: Option<&str>) -> Self {
        match last_event_id.filter(|own| !own.is_empty()) {
            Some(own) if own != id => Self::Unused,
            _ if id.is_empty() => Self::Due,
            _ => Self::Known,
        }
    }

    pub fn on_message(&mut self) {
        self.change(Self::Held);
    }

    /// Messages have been lost, and the session has been told.
    pub fn on_loss(&mut self) {
        self.change(Self::Due);
    }

    /// `current` is any id of the broadcast's present numbering.
    pub fn on_event(&mut self, id: Option<&str>, current: impl FnOnce() -> Option<MessageId>) {
        let is_ours = |id| {
            current().is_some_and(|own| own.epoch == tine_shared::subscriptions::parse_id(id).epoch)
        };
        *self = match (*self, id) {
            (Self::Held, None) => Self::Due,
            (unchanged @ Self::Unused, _) | (unchanged, None) => unchanged,
            (_, Some(id)) if is_ours(id) => Self::Known,
            (_, Some(_)) => Self::Unused,
        };
    }

    /// Other topics move the broadcast on, and in time an old place is no longer in it.
    pub fn refresh(&mut self) {
        if *self == Self::Known {
            *self = Self::Due;
        }
    }

    fn change(&mut self, next: Self) {
        if !self.is_unused() {
            *self = next;
        }
    }
}
