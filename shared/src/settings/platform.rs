//! What the host means for the defaults.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use super::Address;

/// The interfaces on which a port without a host is bound.
#[derive(Clone, Copy, Debug)]
pub(super) enum Interfaces {
    Loopback,
    AllIpv4,
    All,
}

impl Interfaces {
    /// `[::]` alone would serve IPv4 too, but would overlap a `0.0.0.0` that is open already.
    pub fn with_port(self, port: u16) -> Vec<Address> {
        let hosts: &[IpAddr] = match self {
            Self::Loopback => &[Ipv4Addr::LOCALHOST.into()],
            Self::All if has_ipv6() => {
                &[Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
            }
            Self::All | Self::AllIpv4 => &[Ipv4Addr::UNSPECIFIED.into()],
        };
        hosts.iter().map(|&host| Address::Tcp((host, port).into())).collect()
    }
}

fn has_ipv6() -> bool {
    UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok()
}

/// Counts CPUs as affinity and the cgroup's quota allow.
pub(super) fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(super::WORKER_LIMIT))
}
