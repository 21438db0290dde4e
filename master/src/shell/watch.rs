//! `watch`: noticing that the binary on disk has been replaced, and is whole.

use std::time::Duration;

use tine_shared::{Moment, note};

use super::Shell;
use crate::deploy::is_whole;
use crate::identity::Stamp;
use crate::supervisor::{Event, ReloadKind, ServerState};

/// A file has to be the same at two looks.
const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Watch {
    look_at: Moment,
    seen: Option<Stamp>,
    /// The last file that a reload has taken, so that a broken one is tried only once.
    pub tried: Option<Stamp>,
}

impl Shell {
    /// Says when to be called again.
    pub(super) fn watch_binary(&mut self, now: Moment) -> Option<Moment> {
        if !self.supervisor.plan().watch {
            return None;
        }
        if self.watch.look_at <= now {
            self.watch.look_at = now + INTERVAL;
            let stamp = self.launch.placement().map(|placement| placement.stamp);
            let is_steady = std::mem::replace(&mut self.watch.seen, stamp) == stamp;
            let is_new = stamp != self.watch.tried
                && stamp != self.running().map(|release| release.binary.placement.stamp);
            if is_steady
                && is_new
                && self.supervisor.state() == ServerState::Serving
                && is_whole(&self.launch.binary)
            {
                self.watch.tried = stamp;
                note!(Info, "{} has changed (see --watch)", self.launch.binary.display());
                self.dispatch(Event::Reload(ReloadKind::Plain));
            }
        }
        Some(self.watch.look_at)
    }
}
