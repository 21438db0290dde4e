//! `control-group`. Its members can deploy, and so run any code with the master's rights.

use std::fs;

use nix::unistd::{Gid, Uid};
use tine_shared::find_group;
use tine_shared::message::Plan;

/// The group that `plan` names, if this process may let it in.
pub fn control_group(plan: &Plan) -> Result<Option<Gid>, String> {
    let Some(name) = &plan.control_group else { return Ok(None) };
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let permitted = status.lines().find_map(|line| line.strip_prefix("CapPrm:"));
    let has_capabilities =
        permitted.is_none_or(|mask| mask.trim().bytes().any(|digit| digit != b'0'));
    if Uid::effective().is_root() || Uid::current().is_root() || has_capabilities {
        return Err(
            "--control-group is refused, since the master is root or has capabilities, which that group would gain (start it as an ordinary user)".to_owned(),
        );
    }
    find_group(name, "--control-group").map(Some)
}
