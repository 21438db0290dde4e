//! An address to listen on.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An address to listen on. It parses from the syntax of `--bind`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Address {
    /// `HOST:PORT`. A host name is resolved when it is parsed, to IPv4 if it has both kinds.
    Tcp(SocketAddr),
    /// `unix:PATH`.
    Unix(PathBuf),
    /// `systemd` for every socket that systemd passes, or `systemd:NAME` for those with that
    /// `FileDescriptorName`.
    Systemd(Option<String>),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "systemd" => Ok(Self::Systemd(None)),
            Some(("systemd", name)) if !name.is_empty() => Ok(Self::Systemd(Some(name.into()))),
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            _ => {
                let expected =
                    "expected HOST:PORT (such as 127.0.0.1:8080 or [::1]:8080) or unix:PATH";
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
            Self::Systemd(None) => write!(out, "systemd"),
            Self::Systemd(Some(name)) => write!(out, "systemd:{name}"),
        }
    }
}
