//! Making one listening socket.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixListener};
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};
use tine_shared::message::LISTENER_LIMIT;
use tine_shared::settings::{Address, abstract_name};

use super::Access;
use crate::owned_file::OwnedFile;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// Why an address cannot be listened on.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot bind {address}: {source}{}", remedy(address, source))]
    Failed { address: Address, source: io::Error },
    #[error(
        "cannot bind {address}: it overlaps {open}, which is in use by this server (give it once; to change from one to the other, use ctl restart)"
    )]
    Overlap { address: Address, open: Address },
    #[error(
        "cannot bind {address}: systemd passed no such socket, only {passed:?} (check the socket unit and its FileDescriptorName)"
    )]
    NotPassed { address: Address, passed: Vec<String> },
    #[error(
        "cannot bind {0}: at most {LISTENER_LIMIT} listeners can be open, old and new together"
    )]
    TooMany(Address),
}

fn remedy(address: &Address, error: &io::Error) -> &'static str {
    match (address, error.kind()) {
        (_, ErrorKind::AddrInUse) => {
            " (stop the server that listens there, or choose another address)"
        }
        (_, ErrorKind::AddrNotAvailable) => " (use an address of this host)",
        (Address::Tcp(_), ErrorKind::PermissionDenied) => {
            " (use a port above 1023, or a systemd socket)"
        }
        (Address::Unix(_), ErrorKind::PermissionDenied) => {
            " (use a directory that this user can write to)"
        }
        (Address::Unix(_), ErrorKind::ReadOnlyFilesystem) => {
            " (mount a writable directory there, with Docker's --tmpfs or an emptyDir, or choose another path)"
        }
        (Address::Unix(_), ErrorKind::NotFound) => " (create its directory)",
        _ => "",
    }
}

/// Listens on `address`, one of `all` that are configured, beside those that are `open`.
pub(super) fn bind(
    address: &Address,
    all: &[Address],
    open: &[Address],
    access: Access,
) -> Result<(Socket, Option<OwnedFile>), BindError> {
    let bound = match address {
        Address::Unix(path) => match abstract_name(path) {
            None => return bind_unix(path, access).map(|(socket, file)| (socket, Some(file))),
            Some(name) => bind_abstract(name),
        },
        Address::Tcp(tcp) => bind_tcp(*tcp, all),
        _ => Err(ErrorKind::Unsupported.into()),
    };
    let overlapping = open.iter().find(|open| port(open).is_some() && port(open) == port(address));
    bound.map(|socket| (socket, None)).map_err(|source| match overlapping {
        Some(open) if source.kind() == ErrorKind::AddrInUse => {
            BindError::Overlap { address: address.clone(), open: open.clone() }
        }
        _ => BindError::Failed { address: address.clone(), source },
    })
}

pub(super) fn port(address: &Address) -> Option<u16> {
    if let Address::Tcp(tcp) = address { Some(tcp.port()) } else { None }
}

fn bind_tcp(address: SocketAddr, all: &[Address]) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which spares each a system call.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        // `[::]` serves IPv4 too, unless an IPv4 address is configured with the same port.
        let is_twin = |other: &Address| matches!(other, Address::Tcp(v4) if v4.is_ipv4() && v4.port() == address.port());
        socket.set_only_v6(all.iter().any(is_twin))?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// An abstract socket has no file, and so no permissions; see unix(7).
fn bind_abstract(name: &[u8]) -> io::Result<Socket> {
    let socket =
        UnixListener::bind_addr(&UnixAddress::from_abstract_name(name)?).map(Socket::from)?;
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Listens on a unix socket, in place of a dead one but of nothing else.
pub fn bind_unix(path: &Path, access: Access) -> Result<(Socket, OwnedFile), BindError> {
    let attempt = || {
        let address = SockAddr::unix(path)?;
        remove_if_dead(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        access.restrict(&socket)?;
        socket.bind(&address)?;
        let file = OwnedFile::claim(path)?;
        access.grant(&file)?;
        socket.listen(BACKLOG)?;
        Ok((socket, file))
    };
    attempt().map_err(|source| BindError::Failed { address: Address::Unix(path.into()), source })
}

fn remove_if_dead(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other(
            "the path exists and is not a socket (move it away, or choose another)",
        ));
    }
    match Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        // A live one makes `bind` fail with "address in use".
        Ok(()) | Err(_) => Ok(()),
    }
}
