//! Writing finished lines to standard error whole.
//!
//! Several processes append to one file or pipe. So each write is of whole lines, and to a pipe no longer
//! than the kernel keeps together.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::libc::{PIPE_BUF, S_IFMT, S_IFREG};
use nix::poll::PollFlags;

use crate::scoreboard::Cell;
use crate::sys;

/// The standard error that the master was started with, if it has had a log file since.
pub(super) static ORIGINAL: OnceLock<File> = OnceLock::new();
static IS_FILE: AtomicBool = AtomicBool::new(false);
static IS_JOURNALD: AtomicBool = AtomicBool::new(false);
/// Whether the last write ended within a line, as on a disk that has filled up.
static IS_TORN: AtomicBool = AtomicBool::new(false);
static LOSSES: OnceLock<&Cell> = OnceLock::new();

/// Learns what standard error is now. See `$JOURNAL_STREAM` in systemd.exec(5).
pub(super) fn inspect() {
    let Ok(stat) = nix::sys::stat::fstat(io::stderr()) else { return };
    IS_FILE.store(stat.st_mode & S_IFMT == S_IFREG, Relaxed);
    IS_JOURNALD.store(
        std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stat.st_dev, stat.st_ino)),
        Relaxed,
    );
}

pub(super) fn is_journald() -> bool {
    IS_JOURNALD.load(Relaxed)
}

pub(super) fn is_file() -> bool {
    IS_FILE.load(Relaxed)
}

/// Has the lines counted that this process drops, or cannot write.
pub fn count_losses_in(counter: &'static Cell) {
    let _ = LOSSES.set(counter);
}

pub(super) fn count_lost(lines: usize) {
    if let Some(counter) = LOSSES.get() {
        counter.adjust(lines as i64);
    }
}

/// Writes an error straight to the standard error that the process began with, which may block.
pub fn print_error(cause: impl fmt::Display) {
    sys::allow_background_writes();
    let line = format!("error: {cause}\n");
    let _ = match ORIGINAL.get() {
        Some(mut original) => original.write_all(line.as_bytes()),
        None => io::stderr().write_all(line.as_bytes()),
    };
}

pub(super) fn write_lines(mut lines: &[u8]) {
    if IS_TORN.load(Relaxed) && nix::unistd::write(io::stderr(), b"\n").is_ok() {
        IS_TORN.store(false, Relaxed);
    }
    let mut is_within_line = false;
    while !lines.is_empty() {
        let limit = if IS_FILE.load(Relaxed) { usize::MAX } else { PIPE_BUF };
        match nix::unistd::write(io::stderr(), whole_lines(lines, limit)) {
            Ok(written @ 1..) => {
                is_within_line = lines[written - 1] != b'\n';
                lines = &lines[written..];
            }
            Err(Errno::EINTR) => {}
            // Whoever shares the pipe may have made it non-blocking.
            Err(Errno::EAGAIN) => _ = sys::wait_for(io::stderr(), PollFlags::POLLOUT, None),
            Ok(0) | Err(_) => {
                IS_TORN.fetch_or(is_within_line, Relaxed);
                return count_lost(lines.iter().filter(|&&byte| byte == b'\n').count());
            }
        }
    }
}

/// As many lines as fit within `limit`, but at least one.
fn whole_lines(lines: &[u8], limit: usize) -> &[u8] {
    let is_end = |byte: &u8| *byte == b'\n';
    let last = lines[..limit.min(lines.len())]
        .iter()
        .rposition(is_end)
        .or_else(|| lines.iter().position(is_end));
    last.map_or(lines, |last| &lines[..=last])
}
