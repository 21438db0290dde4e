//! A process's only thread: making sure that there is no other, and carrying its work over to a new one.

use std::convert::Infallible;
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
    let when = match checkpoint {
        Checkpoint::BeforeRun => "before Server::run()",
        Checkpoint::AfterPreload => "after preload",
    };
    let advice = if is_under_qemu(&others[0]) {
        "this is qemu-user, which has a thread of its own and cannot run a prefork server: build \
         for this host's architecture, or use a virtual machine"
            .to_owned()
    } else {
        let mut remedies: Vec<_> = names.iter().map(|name| remedy(name, checkpoint)).collect();
        remedies.dedup();
        format!("a forked worker would lose them and could deadlock: {}", remedies.join("; "))
    };
    let count = others.len() + 1;
    Err(io::Error::other(format!(
        "{count} threads run {when}, the others named {names:?}; {advice}"
    )))
}

fn remedy(thread: &str, checkpoint: Checkpoint) -> &'static str {
    match checkpoint {
        _ if thread.starts_with("jemalloc_bg") => {
            "turn jemalloc's background thread off (background_thread:false in MALLOC_CONF or \
             _RJEM_MALLOC_CONF, or leave out the crate's feature background_threads); each worker's \
             set-up may turn it on again"
        }
        Checkpoint::BeforeRun if thread.starts_with("tokio-") => {
            "replace #[tokio::main] with #[tine::main], from tine's feature `tower`"
        }
        Checkpoint::BeforeRun => {
            "start threads, pools and runtimes in the set-up of each worker, and not in main; with \
             #[tine::main], all of main runs in each worker, and its guards live to its end"
        }
        Checkpoint::AfterPreload => {
            "close the clients and pools that preload uses before it returns, and start threads, \
             pools and runtimes in the set-up of each worker"
        }
    }
}

/// Runs `work` on a new thread, which so has none of this one's thread-locals, and `rest` on this one.
///
/// `work` need not be `Send`, since this thread, which must be the only one, never returns to the code that
/// could share anything with it. `rest` must not run the application's code on this thread.
pub fn run_on_new_thread(
    thread: std::thread::Builder,
    work: impl FnOnce() + 'static,
    rest: impl FnOnce() -> Infallible + Send,
) -> io::Result<Infallible> {
    struct Sent<F>(F);
    // SAFETY: what is not `Send` may be used by one thread at a time. This thread's frames are never
    // resumed, not even by a panic, its thread-locals are never dropped, and `rest` is `Send`.
    unsafe impl<F> Send for Sent<F> {}
    impl<F: FnOnce()> Sent<F> {
        fn run(self) {
            self.0();
        }
    }
    require_no_other()?;
    let work = Sent(work);
    thread.spawn(move || work.run())?;
    let Err(_panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(rest));
    super::exit_now(1)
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
