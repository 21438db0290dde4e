//! `watch`: noticing that the binary on disk has been replaced, and is whole.

use std::fs::File;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tine_shared::{Moment, note};

use super::Shell;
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

/// A linker puts the section headers last; see elf(5). The kernel itself refuses to execute a file that is
/// still open for writing.
fn is_whole(path: &Path) -> bool {
    let is_executable =
        |file: &std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    let Some(metadata) = path.metadata().ok().filter(is_executable) else { return false };
    let mut header = [0; 64];
    let _ = File::open(path).and_then(|file| file.read_at(&mut header, 0));
    let number = |start: usize, length: usize| {
        header[start..start + length]
            .iter()
            .rev()
            .fold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    match header {
        // With 64 bits, and little-endian.
        [0x7f, b'E', b'L', b'F', 2, 1, ..] => {
            number(40, 8).saturating_add(number(58, 2) * number(60, 2)).max(64) <= metadata.len()
        }
        [b'#', b'!', ..] => true,
        _ => metadata.len() >= 64,
    }
}
