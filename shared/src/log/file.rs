//! `log-file`, which takes the place of standard error in every process.
//!
//! Only the master opens it, since the others may lack the right. It leaves the descriptor in a message on
//! a socket, where each worker peeks at it. dup2(2) is atomic, so a line goes whole to one file or the other.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{ELOOP, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::{Uid, dup2_stderr};
use socket2::Socket;

use super::stderr::{self, ORIGINAL};
use crate::{descriptor_path, packet, sys};

/// Opens the file to append to it. Root follows no link: whoever may write the directory could have
/// it write anywhere. Nobody can write `/proc`, and a standard stream is the operator's own choice.
pub fn open(path: &Path) -> io::Result<File> {
    if let Some(stream) = standard_stream(path) {
        return stream;
    }
    let is_root = Uid::effective().is_root() && !is_another_process_stream(path);
    let refusal =
        || io::Error::other("it is a link, which root does not follow (give the file's own path)");
    // A FIFO without a reader would block the open.
    let flags = O_NONBLOCK | O_NOCTTY | if is_root { O_NOFOLLOW } else { 0 };
    let file = match OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(flags)
        .open(path)
    {
        Err(error) if is_root && error.raw_os_error() == Some(ELOOP) => return Err(refusal()),
        outcome => outcome?,
    };
    if is_root && file.metadata()?.nlink() > 1 {
        return Err(refusal());
    }
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

/// It is not opened anew: that fails for journald's socket, and for another user's pipe.
fn standard_stream(path: &Path) -> Option<io::Result<File>> {
    let number = if path == Path::new("-") { 1 } else { descriptor_path::number(path)? };
    let copy = match (number, original()) {
        (1, _) => io::stdout().as_fd().try_clone_to_owned(),
        (2, Some(original)) => original.as_fd().try_clone_to_owned(),
        (2, None) => io::stderr().as_fd().try_clone_to_owned(),
        _ => return None,
    };
    Some(copy.map(File::from))
}

/// As a container's output is reached from beneath its first process.
fn is_another_process_stream(path: &Path) -> bool {
    matches!(path.to_str(), Some("/proc/1/fd/1" | "/proc/1/fd/2"))
}

/// The standard error that the master was started with, if it has had a log file since.
pub fn original() -> Option<&'static File> {
    ORIGINAL.get()
}

/// In the master: makes `file` the standard error, and what the workers find on the `receiver`.
pub fn share(file: &File, sender: &Socket, receiver: &Socket) -> io::Result<()> {
    keep_original()?;
    // The last one is taken away only after this, so that a worker always finds one.
    let has_last = sys::peek_descriptor(receiver.as_fd()).is_ok();
    packet::send(sender, &[], &[file.as_fd()])?;
    if has_last {
        packet::receive(receiver, 0)?;
    }
    switch_to(file)
}

/// In a master that takes over: goes on with the file that the last one has shared.
pub fn resume(receiver: &Socket) -> io::Result<()> {
    keep_original()?;
    follow(receiver)
}

fn keep_original() -> io::Result<()> {
    if original().is_none() {
        let _ = ORIGINAL.set(io::stderr().as_fd().try_clone_to_owned()?.into());
    }
    Ok(())
}

/// In a worker: takes the file that the master has shared, if it has.
pub fn follow(receiver: impl AsFd) -> io::Result<()> {
    match sys::peek_descriptor(receiver.as_fd()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        outcome => switch_to(outcome?.ok_or(nix::errno::Errno::EMFILE)?),
    }
}

/// Makes `file` the standard error of this process.
pub fn switch_to(file: impl AsFd) -> io::Result<()> {
    dup2_stderr(file)?;
    stderr::inspect();
    Ok(())
}
