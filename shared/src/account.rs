//! Looking a group up.

use nix::unistd::{Gid, Group};

/// The group of this name or number. The error says to check `flag`.
pub fn find_group(name: &str, flag: &str) -> Result<Gid, String> {
    if let Ok(number) = name.parse() {
        return Ok(Gid::from_raw(number));
    }
    match Group::from_name(name) {
        Ok(Some(group)) => Ok(group.gid),
        Ok(None) => Err(format!("there is no group {name:?} (check {flag})")),
        Err(error) => Err(format!("cannot look the group {name:?} up: {error}")),
    }
}
