//! The names of listeners, as one byte in each connection.

use std::fmt;
use std::num::NonZeroU8;
use std::sync::OnceLock;

/// Those of this generation, and those that connections have brought from earlier ones.
static NAMES: [OnceLock<Box<str>>; 255] = [const { OnceLock::new() }; 255];

/// A listener that has a name: from `--bind NAME=ADDR`, or from systemd.
///
/// In a tower service it is an extension of the requests that came by one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Listener(NonZeroU8);

impl Listener {
    /// Returns `None` once a worker has met 255 other names.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let place = NAMES.iter().position(|known| **known.get_or_init(|| name.into()) == *name)?;
        NonZeroU8::new(place as u8 + 1).map(Self)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        NAMES[usize::from(self.0.get()) - 1].get().map_or("", |name| name)
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Listener").field(&self.name()).finish()
    }
}
