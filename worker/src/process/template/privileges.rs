//! Becoming the user and group of `--user` and `--group`.

use std::ffi::{CString, OsStr};

use nix::unistd::{Gid, Uid, User, initgroups, setgroups, setresgid, setresuid};
use tine_shared::{find_group, sys};

use crate::Result;

/// Changes identity for good. Either name may be a number.
pub(super) fn drop_to(user: Option<&str>, group: Option<&str>) -> Result<()> {
    let (uid, account) = user.map(find_user).transpose()?.unwrap_or((Uid::effective(), None));
    let gid = match (group, &account, user) {
        (Some(group), _, _) => find_group(group, "--group")?,
        (None, Some(account), _) => account.gid,
        (None, None, Some(user)) => {
            return Err(
                format!("the user {user} has no account, so no group (give --group too)").into()
            );
        }
        (None, None, None) => return Ok(()),
    };
    if (uid, gid) == (Uid::effective(), Gid::effective()) {
        return Ok(());
    }

    let name = account.as_ref().map(|account| CString::new(account.name.as_str())).transpose()?;
    // Groups first: afterwards the process may no longer change them.
    name.map_or_else(|| setgroups(&[gid]), |name| initgroups(&name, gid))
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid))
        .map_err(|error| {
            format!("cannot become user {uid} and group {gid}: {error} (start the server as root)")
        })?;

    if let Some(account) = account {
        let name = Some(OsStr::new(&account.name));
        sys::set_variables([
            ("HOME", Some(account.dir.as_os_str())),
            ("USER", name),
            ("LOGNAME", name),
        ])?;
    }
    Ok(())
}

fn find_user(name: &str) -> Result<(Uid, Option<User>)> {
    if let Ok(uid) = name.parse().map(Uid::from_raw) {
        return Ok((uid, User::from_uid(uid)?));
    }
    let account = User::from_name(name)?
        .ok_or_else(|| format!("there is no user {name:?} (check --user)"))?;
    Ok((account.uid, Some(account)))
}
