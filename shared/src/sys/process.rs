//! Process calls: forking, executing, exiting, and what a process inherits.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_char};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
pub use nix::unistd::ForkResult as Fork;
use nix::unistd::fchdir;

use super::terminal::leave_terminal;
use super::threads::require_no_other;

/// Forks, unless the process has a second thread.
pub fn fork() -> io::Result<Fork> {
    require_no_other()?;
    // SAFETY: there is no other thread, so the child inherits no lock in mid-use.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Sets environment variables, or with `None` removes them, unless there is a second thread.
pub fn set_variables<'a>(
    changes: impl IntoIterator<Item = (&'a str, Option<&'a OsStr>)>,
) -> io::Result<()> {
    let changes: Vec<_> = changes.into_iter().collect();
    require_no_other()?;
    for (name, value) in changes {
        // SAFETY: there is no other thread that could read the environment meanwhile.
        unsafe {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
    Ok(())
}

/// Exits without running `atexit` handlers, which belong to the template and could race with
/// threads that are still running.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// The path that was passed to execve(2), with its symbolic links unresolved.
pub fn launch_path() -> Option<PathBuf> {
    // SAFETY: AT_EXECFN is null, or a C string that lives as long as the process (getauxval(3)).
    let path =
        unsafe { CStr::from_ptr((libc::getauxval(libc::AT_EXECFN) as *const c_char).as_ref()?) };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// Overwrites `argv[0]`, as far as its length allows, unless there is a second thread.
pub fn overwrite_program_name(name: &str) -> io::Result<()> {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    require_no_other()?;
    // SAFETY: libc points this at `argv[0]`, a writable C string that no other thread can be
    // reading. The slice leaves out the terminator, which so stays in place.
    let room = unsafe {
        let start = program_invocation_name;
        std::slice::from_raw_parts_mut(start.cast::<u8>(), libc::strlen(start))
    };
    let name = &name[..name.floor_char_boundary(room.len())];
    room.fill(b' ');
    room[..name.len()].copy_from_slice(name.as_bytes());
    Ok(())
}

/// Takes ownership of a descriptor that the parent process named in the environment.
pub fn adopt_inherited(raw: RawFd) -> io::Result<OwnedFd> {
    static ADOPTED: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
    if raw <= 2 || !crate::lock(&ADOPTED).insert(raw) {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: `fcntl` shows that the descriptor is open. The parent left it for tine alone, and
    // `ADOPTED` gives it out once.
    unsafe {
        Errno::result(libc::fcntl(raw, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(raw))
    }
}

/// Has `command` start in `directory`, inherit `kept`, block and ignore no signal, leave the
/// terminal, and die with the calling thread. The descriptors must stay open until it is spawned.
pub fn prepare_child(
    command: &mut Command,
    directory: Option<BorrowedFd<'_>>,
    kept: &[BorrowedFd<'_>],
) {
    let directory = directory.as_ref().map(AsRawFd::as_raw_fd);
    let kept: Vec<RawFd> = kept.iter().map(AsRawFd::as_raw_fd).collect();
    let last_signal = libc::SIGRTMAX();
    // SAFETY: the closure allocates nothing and makes only async-signal-safe calls. A descriptor
    // that was closed too early makes one of them fail.
    unsafe {
        command.pre_exec(move || {
            if let Some(directory) = directory {
                fchdir(BorrowedFd::borrow_raw(directory))?;
            }
            leave_terminal();
            for &raw in &kept {
                Errno::result(libc::fcntl(raw, libc::F_SETFD, 0))?;
            }
            for signal in 1..=last_signal {
                libc::signal(signal, libc::SIG_DFL);
            }
            SigSet::empty().thread_set_mask()?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}

/// Finds a child that has exited, and its wait status, but leaves it to be reaped.
///
/// nix's `waitid` loses the pid of a child that a real-time signal killed.
pub fn peek_exited() -> Option<(i32, i32)> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeroes are a valid `siginfo_t`. `waitid` leaves them or fills in SIGCHLD's fields.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        (info.si_pid(), info.si_code, info.si_status())
    };
    let status = if code == libc::CLD_EXITED { status << 8 } else { status };
    (pid != 0).then_some((pid, status))
}
