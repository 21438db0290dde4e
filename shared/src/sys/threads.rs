//! Making sure that a process has one thread, and saying what to do if it has not.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

/// Where in a server's start a second thread was found.
#[derive(Clone, Copy, Debug)]
pub enum Checkpoint {
    /// On entering `Server::run`.
    BeforeRun,
    /// Once `preload` has returned.
    AfterPreload,
}

/// Fails if there is a second thread, with the threads' names and a remedy that fits them.
pub fn require_one_thread(checkpoint: Checkpoint) -> io::Result<()> {
    let others = other_threads().map_err(|error| {
        io::Error::other(format!("cannot read /proc/self/task: {error} (mount /proc)"))
    })?;
    if others.is_empty() {
        return Ok(());
    }
    let name = |thread: &PathBuf| fs::read_to_string(thread.join("comm")).unwrap_or_default();
    let mut names: Vec<_> = others.iter().map(|thread| name(thread).trim().to_owned()).collect();
    names.sort();
    names.dedup();
    let (when, remedy) = match checkpoint {
        Checkpoint::BeforeRun => ("before Server::run()", "remove #[tokio::main] if main has it"),
        Checkpoint::AfterPreload => {
            ("after preload", "close the clients and pools that preload uses before it returns")
        }
    };
    let advice = if is_under_qemu(&others[0]) {
        "this is qemu-user, which has a thread of its own and cannot run a prefork server: build \
         for this host's architecture, or use a virtual machine"
            .to_owned()
    } else {
        format!(
            "a forked worker would lose them and could deadlock: {remedy}, and start threads, \
             pools and runtimes in the set-up of each worker"
        )
    };
    let count = others.len() + 1;
    Err(io::Error::other(format!(
        "{count} threads run {when}, the others named {names:?}; {advice}"
    )))
}

/// For a call that is sound only on a process's one thread.
pub(super) fn require_no_other() -> io::Result<()> {
    match other_threads()?.len() {
        0 => Ok(()),
        count => Err(io::Error::other(format!("{} threads run, where one must", count + 1))),
    }
}

/// Their directories under `/proc`. One that was just joined is allowed a moment to vanish.
fn other_threads() -> io::Result<Vec<PathBuf>> {
    let patience = Instant::now() + Duration::from_millis(100);
    loop {
        // The kernel lists the main thread first.
        let entries = fs::read_dir("/proc/self/task")?.skip(1);
        let others = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        if others.is_empty() || Instant::now() > patience {
            return Ok(others);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// qemu-user fakes the process's `exe`, but not those of its threads.
fn is_under_qemu(thread: &Path) -> bool {
    let binary = fs::read_link(thread.join("exe")).unwrap_or_default();
    binary.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"qemu-"))
}
