//! tine's master: it owns the listeners, and supervises the templates and workers.
//!
//! `supervisor` decides, and `shell` does. Applications use the `tine` crate; nothing here is a
//! stable interface of its own.

mod carried;
mod control;
mod deploy;
mod exec;
#[cfg(not(feature = "redis"))]
#[path = "no_fleet.rs"]
mod fleet;
mod history;
mod identity;
mod inherited;
mod owned_file;
mod release;
mod shell;
mod sockets;
mod supervisor;
mod systemd;
mod traffic;

pub use carried::try_restart;
pub use control::{Command, DeployKind, Request, View, call, control_group};
pub use deploy::Deploy;
pub use fleet::check as check_fleet;
pub use shell::{Master, StartError, try_snapshot};
pub use systemd::systemd_sockets;
#[cfg(feature = "redis")]
use tine_fleet as fleet;

/// The error is for people.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
