//! The format of server-sent events (HTML Living Standard, section 9.2).

use std::fmt::{self, Display};
use std::time::Duration;

/// A line that clients ignore.
pub(crate) const COMMENT: &[u8] = b":\n";

/// Tells HTTP/2's front that a stream has ended properly, and not with its worker. No UTF-8 has this byte.
pub(crate) const END_MARK: u8 = 0xff;

/// One server-sent event. No text in it can add a field or end the event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Event {
    pub(crate) data: String,
    pub(super) id: Option<String>,
    name: Option<String>,
    retry: Option<Duration>,
}

impl Event {
    /// An event with this data. Each line break in it reaches the client as `\n`.
    pub fn new(data: impl Into<String>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    /// Sets the id, which a client that reconnects sends back as `Last-Event-ID`. A line break
    /// in it becomes a space.
    pub fn id(self, id: impl Display) -> Self {
        Self { id: Some(one_line(id)), ..self }
    }

    /// Sets the event's type. A line break in it becomes a space.
    pub fn name(self, name: impl Display) -> Self {
        Self { name: Some(one_line(name)), ..self }
    }

    /// Sets how long the client waits before it reconnects.
    pub fn retry(self, delay: Duration) -> Self {
        Self { retry: Some(delay), ..self }
    }
}

fn one_line(text: impl Display) -> String {
    text.to_string().replace(['\r', '\n', '\0'], " ")
}

/// The event as it is sent.
impl Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.iter().try_for_each(|id| writeln!(out, "id: {id}"))?;
        self.name.iter().try_for_each(|name| writeln!(out, "event: {name}"))?;
        self.retry.iter().try_for_each(|delay| writeln!(out, "retry: {}", delay.as_millis()))?;
        let mut lines = self.data.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
        lines.try_for_each(|line| writeln!(out, "data: {line}"))?;
        writeln!(out)
    }
}
