//! Executing another binary in the master's place.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{env, io};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{execve, fchdir};
use tine_shared::{log_file, sys};

use crate::owned_file::{path_of, pin};
use crate::release;

/// It gets this process's arguments and first environment, `variables`, and the descriptor that is `kept`. Its
/// `main` runs in `directory`, as its trial did. If this fails, all is as before but the log file.
pub fn exec(
    binary: &File,
    directory: Option<&File>,
    variables: &[(&str, String)],
    kept: BorrowedFd<'_>,
) -> io::Result<Infallible> {
    let text = |text: OsString| CString::new(text.into_vec());
    let own = variables.iter().map(|(name, value)| (name.into(), value.into()));
    let assign = |(name, value)| text([name, value].join("=".as_ref()));
    let environment =
        release::environment().chain(own).map(assign).collect::<Result<Vec<_>, _>>()?;
    let arguments = env::args_os().map(text).collect::<Result<Vec<_>, _>>()?;
    let path = text(path_of(binary).into())?;
    fcntl(kept, FcntlArg::F_SETFD(FdFlag::empty()))?;
    // The new master finds the log file by itself, and should know what stood in its place.
    let _ = log_file::original().map(log_file::switch_to);
    // A directory that cannot be opened could not be returned to.
    let home = pin(Path::new(".")).ok();
    directory.filter(|_| home.is_some()).map(fchdir).transpose()?;
    let Err(error) = execve(&path, &arguments, &environment);
    home.map(fchdir).transpose()?;
    sys::close_inherited_on_exec()?;
    Err(error.into())
}
