//! Who may connect to a socket's file: `socket-mode` and `socket-group`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};

use nix::sys::stat::{Mode, fchmod};
use socket2::Socket;
use tine_shared::find_group;
use tine_shared::message::Plan;

use crate::owned_file::OwnedFile;

/// What is not given stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    mode: Option<u32>,
    group: Option<u32>,
}

impl Access {
    /// For the server's own user, and this group.
    pub fn for_control(group: Option<nix::unistd::Gid>) -> Self {
        Self {
            mode: Some(if group.is_some() { 0o660 } else { 0o600 }),
            group: group.map(Into::into),
        }
    }

    pub fn of(plan: &Plan) -> Result<Self, String> {
        let group = plan.socket_group.as_deref().map(|name| find_group(name, "--socket-group"));
        Ok(Self { mode: plan.socket_mode, group: group.transpose()?.map(Into::into) })
    }

    /// Before `bind`, which gives the file the mode of the socket, less the umask.
    pub(super) fn restrict(self, socket: &Socket) -> io::Result<()> {
        self.mode.map_or(Ok(()), |mode| Ok(fchmod(socket, Mode::from_bits_truncate(mode & 0o700))?))
    }

    /// Nobody gains a right on the way that they have neither before nor after.
    pub fn grant(self, file: &OwnedFile) -> io::Result<()> {
        if self.mode.is_none() && self.group.is_none() {
            return Ok(());
        }
        // By its descriptor, since whoever may write the directory could put a link in its place.
        let path = file.pinned_path();
        let before = fs::metadata(&path)?;
        if !before.file_type().is_socket() {
            return Err(io::Error::other("something else has taken its place"));
        }
        let mode = self.mode.unwrap_or(before.mode());
        if let Some(group) = self.group.filter(|&group| group != before.gid()) {
            fs::set_permissions(&path, Permissions::from_mode(mode & before.mode()))?;
            chown(&path, None, Some(group)).map_err(|error| {
                io::Error::other(format!("cannot give it the group {group}: {error} (the server's user must be in the group that --socket-group or --control-group names)"))
            })?;
        }
        fs::set_permissions(&path, Permissions::from_mode(mode))
    }
}
