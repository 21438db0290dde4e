//! Making sure that no connection is open for the workers to inherit.
//!
//! They would all write to it, and each would read replies that are meant for another.

use std::io;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;
use socket2::{Socket, Type};
use tine_shared::sys;

use crate::Result;

/// Where the name services are that libc asks about `--user`. Their clients notice a fork.
const NAME_SERVICES: [&str; 4] = ["/var/lib/sss", "/run/samba", "/var/run/samba", "/var/run/nscd"];

/// `own` is the template's socket to the master.
pub(super) fn require_none(own: &Socket) -> Result<()> {
    let harmless = [fstat(own), fstat(io::stdin()), fstat(io::stdout()), fstat(io::stderr())];
    let is_harmless = |socket: &Socket| {
        let inode = fstat(socket).map(|stat| stat.st_ino);
        harmless.iter().any(|stat| stat.map(|stat| stat.st_ino) == inode)
    };
    let sockets = sys::copy_open_sockets()?;
    let mut peers: Vec<_> =
        sockets.iter().filter(|socket| !is_harmless(socket)).filter_map(peer).collect();
    peers.dedup();
    if peers.is_empty() {
        return Ok(());
    }
    Err(format!(
        "a connection to {} is open after main and preload; the workers would share it, and get each \
         other's replies: close it before preload returns, and connect in the set-up of each worker",
        peers.join(" and to ")
    )
    .into())
}

/// Who is at the other end, if this is a connection that leaves the process.
fn peer(socket: &Socket) -> Option<String> {
    if socket.r#type().ok()? == Type::DGRAM {
        return None;
    }
    let peer = socket.peer_addr().ok()?;
    if let Some(address) = peer.as_socket() {
        return Some(address.to_string());
    }
    if let Some(path) = peer.as_pathname() {
        let is_name_service = NAME_SERVICES.iter().any(|service| path.starts_with(service));
        return (!is_name_service).then(|| format!("unix:{}", path.display()));
    }
    if let Some(name) = peer.as_abstract_namespace() {
        return Some(format!("unix:@{}", name.escape_ascii()));
    }
    // A pair that this process has made, as signal handlers do, leads nowhere.
    let pid = getsockopt(socket, sockopt::PeerCredentials).ok().filter(|_| peer.is_unix())?.pid();
    (pid.cast_unsigned() != std::process::id()).then(|| format!("the process {pid}"))
}
