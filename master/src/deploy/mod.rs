//! `ctl deploy`, and the part of `ctl promote` and `ctl rollback` that sees to the disk.
//!
//! This runs in `ctl`, so it writes with its caller's rights. The disk changes by one rename, and only to a release
//! that the master has confirmed. So wherever this is killed, running it again completes the job.

mod layout;
mod staging;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

pub use layout::{FolderSwitch, is_whole, require_only_root_can_write};
use staging::{Staged, hash_of, lock};

use crate::control::{DeployKind, DiskState, Outcome, Remote, Request, Status};
use crate::supervisor::CANARY_IS_IN_THE_WAY;

const RETRY: Duration = Duration::from_millis(50);
/// How long a promotion or a rollback waits for a deploy that is just ending.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// What `ctl deploy` is asked for.
#[derive(Clone, Debug, Default)]
pub struct Deploy {
    /// By default, the one that runs the command.
    pub binary: Option<PathBuf>,
    /// Whether it is to stop at a canary.
    pub is_canary: bool,
    /// How long to wait for a server that is not up yet, or for another deploy.
    pub wait: Duration,
}

pub(crate) fn deploy(master: &Remote<'_>, order: &Deploy) -> Result<Outcome, String> {
    let path = order.binary.as_deref().unwrap_or(Path::new("/proc/self/exe"));
    let source = layout::open_release(path)?;
    let until = Instant::now() + order.wait;
    let launch = PathBuf::from(retry(until, || master.status())?.binary);
    let _lock = retry(until, || lock(&launch))?;
    let before = await_rest(master)?;

    let (hash, real) = (hash_of(&source)?, fs::canonicalize(path).unwrap_or_default());
    let switch = FolderSwitch::find(&launch, &real);
    let serving = before.serving();
    if let Some(canary) = &serving.canary {
        return match order.is_canary && canary.hash.as_ref() == Some(&hash) {
            true => Ok(Outcome::success("it is the canary already", serving)),
            false => Err(CANARY_IS_IN_THE_WAY.to_owned()),
        };
    }
    let folder = |binary: &Path| FolderSwitch::folder_of(&launch, binary);
    if serving.build.hash.as_ref() == Some(&hash) && folder(&before.running) == folder(&real) {
        put_on_disk(&before, || Ok(source))?;
        return confirm(master, &hash, "it serves already");
    }

    let (staged, binary) = match &switch {
        Some(switch) => (Staged::link(switch)?, real),
        None => {
            let copy = Staged::copy(&source, &hash, &launch)?;
            let path = copy.path().to_owned();
            (copy, path)
        }
    };
    let ask = |kind| master.order(&Request::Deploy { binary: binary.clone(), kind });
    let mut outcome = ask(if order.is_canary { DeployKind::Canary } else { DeployKind::Reload })?;
    if outcome.needs_restart && !order.is_canary {
        master.tell("this release has another tine than the master, so it comes by a restart");
        outcome = ask(DeployKind::Restart)?;
    }
    if !outcome.succeeded {
        return Ok(outcome);
    }
    if order.is_canary {
        // Its workers run from that file.
        staged.keep_if_copy();
        return Ok(outcome);
    }
    master.tell(&outcome.text);
    require_serving(&master.status()?, &hash)?;
    staged.place()?;
    confirm(master, &hash, "deploy complete")
}

/// Promotes or rolls back, and then has the disk follow if a deploy has brought that about.
pub(crate) fn order_and_follow(master: &Remote<'_>, request: &Request) -> Result<Outcome, String> {
    let before = master.status()?;
    let is_left_to_do = match request {
        Request::Rollback => DiskState::Ahead,
        _ => DiskState::Behind,
    };
    let outcome = match before.state == "serving" && before.disk == Some(is_left_to_do) {
        true => Outcome::success("only the disk was left to do", before.serving()),
        false => master.order(request)?,
    };
    let (launch, is_done) = (Path::new(&before.binary), outcome.succeeded);
    if master.status().is_ok_and(|status| status.disk.is_some() && is_done) {
        let _lock = retry(Instant::now() + LOCK_PATIENCE, || lock(launch))?;
        follow(master, &await_rest(master)?).map_err(|cause| {
            format!("{}; but the next start would not run it: {cause}", outcome.text)
        })?;
    } else if before.state == "canary" && lock(launch).is_ok() {
        Staged::remove_unused(launch, &master.status()?);
    }
    Ok(outcome)
}

/// Has the disk hold what serves, if a deploy has left the two apart.
fn follow(master: &Remote<'_>, status: &Status) -> Result<(), String> {
    if status.disk.is_some() {
        put_on_disk(status, || master.running_binary())?;
        master.tell(&format!("{} is that release now", status.binary));
        // By this the master learns of it.
        master.status()?;
    }
    Ok(())
}

/// `source` has the bytes that serve.
fn put_on_disk(
    status: &Status,
    source: impl FnOnce() -> Result<File, String>,
) -> Result<(), String> {
    let launch = Path::new(&status.binary);
    let hash = status.serving().build.hash.ok_or("the master cannot read its binary")?;
    let switch = FolderSwitch::find(launch, &status.running);
    let place = if switch.is_some() { &status.running } else { launch };
    let is_there = File::open(place).is_ok_and(|file| hash_of(&file).as_ref() == Ok(&hash));
    // Otherwise the master would go on taking that file for an older one.
    if !is_there || (status.disk.is_some() && switch.is_none()) {
        Staged::copy(&source()?, &hash, place)?.place()?;
    }
    match switch.filter(|switch| !switch.is_made()) {
        Some(switch) => Staged::link(&switch)?.place(),
        None => Ok(()),
    }
}

/// The watch may have rolled it back just as it was put in place.
fn confirm(master: &Remote<'_>, hash: &str, text: &str) -> Result<Outcome, String> {
    let status = await_rest(master)?;
    if let Err(cause) = require_serving(&status, hash) {
        put_on_disk(&status, || master.running_binary())?;
        return Err(cause);
    }
    Ok(Outcome::success(&format!("{text}, and the next start runs it"), status.serving()))
}

fn require_serving(status: &Status, hash: &str) -> Result<(), String> {
    match status.serving() {
        serving if serving.build.hash.as_deref() == Some(hash) => Ok(()),
        serving => Err(format!("the binary {hash} has been replaced or rolled back; {serving}")),
    }
}

/// An earlier `ctl` may have been killed, and its deploy gone on without it.
fn await_rest(master: &Remote<'_>) -> Result<Status, String> {
    loop {
        let status = master.status()?;
        match &*status.state {
            "starting" | "reloading" | "restarting" => thread::sleep(RETRY),
            "serving" | "canary" => return Ok(status),
            _ => return Err("the server is stopping".to_owned()),
        }
    }
}

fn retry<T>(until: Instant, attempt: impl Fn() -> Result<T, String>) -> Result<T, String> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < until => thread::sleep(RETRY),
            outcome => return outcome,
        }
    }
}
