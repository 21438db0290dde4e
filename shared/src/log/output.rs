//! Getting finished lines to standard error whole, without letting that hold a worker up.
//!
//! Several processes append to one file or pipe. So each write is of whole lines, and to a pipe no longer
//! than the kernel keeps together. In a worker, whatever could block is written by a thread.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{PIPE_BUF, S_IFMT, S_IFREG};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{access, journal};
use crate::Moment;
use crate::scoreboard::Cell;

/// The bytes that may wait. Further lines are dropped.
const BACKLOG_LIMIT: usize = 4 << 20;
/// How long access lines are gathered for one write.
const LINGER: Duration = Duration::from_millis(5);
/// How long any other line is waited for, since it may be the last before a crash.
const PATIENCE: Duration = Duration::from_millis(20);
/// After such a wait in vain, there is none for this long.
const IMPATIENCE: Duration = Duration::from_secs(5);

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    text: String::new(),
    added: 0,
    finished: 0,
    is_awaited: false,
    has_thread: false,
    impatient_until: Moment(0),
});
static HAS_WORK: Condvar = Condvar::new();
static HAS_WRITTEN: Condvar = Condvar::new();
static IS_WORKER: AtomicBool = AtomicBool::new(false);
static IS_FILE: AtomicBool = AtomicBool::new(false);
static IS_JOURNALD: AtomicBool = AtomicBool::new(false);
/// Whether the last write ended within a line, as on a disk that has filled up.
static IS_TORN: AtomicBool = AtomicBool::new(false);
static LOSSES: OnceLock<&Cell> = OnceLock::new();

struct Backlog {
    text: String,
    /// How many lines have ever been added, and how many of those are done with.
    added: u64,
    finished: u64,
    is_awaited: bool,
    has_thread: bool,
    impatient_until: Moment,
}

fn backlog() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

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

pub(super) fn become_worker() {
    IS_WORKER.store(true, Relaxed);
}

pub(super) fn count_losses_in(counter: &'static Cell) {
    let _ = LOSSES.set(counter);
}

pub(super) fn count_lost(lines: usize) {
    if let Some(counter) = LOSSES.get() {
        counter.adjust(lines as i64);
    }
}

/// Writes a line that ends with a line break, and as a rule before it returns.
pub(super) fn write(line: &str) {
    if !IS_WORKER.load(Relaxed) || IS_FILE.load(Relaxed) {
        return write_lines(line.as_bytes());
    }
    write_soon(line);
    if backlog().impatient_until <= Moment::now() && !flush(PATIENCE) {
        backlog().impatient_until = Moment::now() + IMPATIENCE;
    }
}

/// Leaves a line to the thread.
pub(super) fn write_soon(line: &str) {
    let mut backlog = backlog();
    if backlog.text.len() >= BACKLOG_LIMIT {
        return count_lost(1);
    }
    if backlog.text.is_empty() {
        HAS_WORK.notify_one();
    }
    backlog.text.push_str(line);
    backlog.added += 1;
    // At a limit on tasks the lines wait, and the next one tries again.
    if !backlog.has_thread {
        backlog.has_thread =
            std::thread::Builder::new().name("log output".into()).spawn(write_backlog).is_ok();
    }
}

/// Waits for the lines that have been added, and returns whether they are done with.
pub(super) fn flush(patience: Duration) -> bool {
    let mut backlog = backlog();
    let added = backlog.added;
    backlog.is_awaited = !backlog.text.is_empty();
    HAS_WORK.notify_one();
    let waited =
        HAS_WRITTEN.wait_timeout_while(backlog, patience, |backlog| backlog.finished < added);
    waited.is_ok_and(|(_, outcome)| !outcome.timed_out())
}

/// The process is about to exit without the lines that still wait.
pub(super) fn give_up() {
    let backlog = backlog();
    count_lost((backlog.added - backlog.finished) as usize);
}

fn write_backlog() {
    let mut batch = String::new();
    loop {
        let held = HAS_WORK.wait_while(backlog(), |backlog| backlog.text.is_empty());
        let held = HAS_WORK.wait_timeout_while(
            held.unwrap_or_else(PoisonError::into_inner),
            LINGER,
            |backlog| !backlog.is_awaited,
        );
        let (mut held, _) = held.unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut held.text, &mut batch);
        held.is_awaited = false;
        let added = held.added;
        drop(held);

        if journal::is_logger_tines() {
            write_lines(batch.as_bytes());
        } else {
            batch.lines().for_each(|line| log::info!(target: access::TARGET, "{line}"));
        }
        batch.clear();
        batch.shrink_to(BACKLOG_LIMIT / 16);
        backlog().finished = added;
        HAS_WRITTEN.notify_all();
    }
}

fn write_lines(mut lines: &[u8]) {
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
            Err(Errno::EAGAIN) => {
                _ = poll(
                    &mut [PollFd::new(io::stderr().as_fd(), PollFlags::POLLOUT)],
                    PollTimeout::NONE,
                )
            }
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
