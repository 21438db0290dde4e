//! An address to listen on.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Interfaces;

/// An address to listen on. It parses from the syntax of `--bind`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Address {
    /// `HOST:PORT`. A host name is resolved when it is parsed, to IPv4 if it has both kinds.
    /// By themselves, `:PORT` parses as `0.0.0.0:PORT`, and `PORT` as `127.0.0.1:PORT`.
    Tcp(SocketAddr),
    /// `unix:PATH`. A path that begins with `@` is the name of an abstract socket.
    Unix(PathBuf),
    /// `systemd` for every socket that systemd passes, or `systemd:NAME` for those with that
    /// `FileDescriptorName`.
    Systemd(Option<String>),
    /// `NAME=ADDR`: a listener with a name of lower-case letters, digits and `-`. `NAME=PORT` is on
    /// `127.0.0.1`, wherever the server runs.
    Named(String, Box<Address>),
}

impl Address {
    /// The address without its name.
    #[doc(hidden)]
    pub fn bare(&self) -> &Self {
        if let Self::Named(_, address) = self { address.bare() } else { self }
    }

    /// The name that it has been given.
    #[doc(hidden)]
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name, _) = self { Some(name) } else { None }
    }

    fn named(self, name: Option<&str>) -> Self {
        match name {
            Some(name) => Self::Named(name.to_owned(), Box::new(self)),
            None => self,
        }
    }
}

/// Takes `NAME=` off. A socket's path may have an `=` of its own, but that is behind a colon.
pub(super) fn split_name(text: &str) -> Result<(Option<&str>, &str), String> {
    let Some((name, address)) = text.split_once('=').filter(|(name, _)| !name.contains(':')) else {
        return Ok((None, text));
    };
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    match name.trim_end() {
        name if (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) => {
            Ok((Some(name), address.trim_start()))
        }
        _ => {
            Err("expected a listener's name of up to 64 lower-case letters, digits and -"
                .to_owned())
        }
    }
}

/// The name in `unix:@NAME`.
pub fn abstract_name(path: &Path) -> Option<&[u8]> {
    path.as_os_str().as_bytes().strip_prefix(b"@")
}

/// Reads `:PORT` and `PORT`.
fn bare_port(text: &str, default_host: Interfaces) -> Option<(Interfaces, u16)> {
    match text.strip_prefix(':') {
        Some(port) => Some((Interfaces::All, port.parse().ok()?)),
        None => Some((default_host, text.parse().ok()?)),
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::parse_all(text, Interfaces::Loopback)?.swap_remove(0))
    }
}

impl Address {
    /// A port that stands alone is on `default_host`, and so may stand for two addresses.
    pub(super) fn parse_all(text: &str, default_host: Interfaces) -> Result<Vec<Self>, String> {
        let (name, text) = split_name(text)?;
        // A listener with a name is often a private one, which no platform should open to the world.
        let default_host = if name.is_some() { Interfaces::Loopback } else { default_host };
        let found = match bare_port(text, default_host) {
            Some((interfaces, port)) => interfaces.with_port(port),
            None => vec![Self::parse_bare(text)?],
        };
        Ok(found.into_iter().map(|address| address.named(name)).collect())
    }

    fn parse_bare(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "systemd" => Ok(Self::Systemd(None)),
            Some(("systemd", name)) if !name.is_empty() => Ok(Self::Systemd(Some(name.into()))),
            Some(("unix", path)) if !matches!(path, "" | "@") => Ok(Self::Unix(path.into())),
            _ => {
                let expected =
                    "expected HOST:PORT (such as 127.0.0.1:8080 or [::1]:8080), :PORT or unix:PATH";
                if text.contains(',') {
                    return Err(expected.to_owned());
                }
                let found =
                    text.to_socket_addrs().map_err(|error| format!("{error}; {expected}"))?;
                found
                    .min_by_key(SocketAddr::is_ipv6)
                    .map(Self::Tcp)
                    .ok_or_else(|| expected.to_owned())
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(out, "{address}"),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
            Self::Named(name, address) => write!(out, "{name}={address}"),
            Self::Systemd(None) => write!(out, "systemd"),
            Self::Systemd(Some(name)) => write!(out, "systemd:{name}"),
        }
    }
}
