//! Which peers may say who their clients are.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::lists::list;
use super::syntax::Syntax;
use super::{Address, Settings, SettingsError};

const ALL_LISTENERS: &str = "all";

/// An entry of `trusted-proxies`: an address, a network such as `10.0.0.0/8`, or `unix`. Parse one from text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrustedProxy(Option<IpNet>);

impl FromStr for TrustedProxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("unix") {
            return Ok(Self(None));
        }
        let address = text.parse::<IpAddr>().map(|address| address.to_canonical().into());
        let network = address.or_else(|_| text.parse());
        network
            .map(Some)
            .map(Self)
            .map_err(|_| "expected an address, a network such as 10.0.0.0/8, or unix".to_owned())
    }
}

impl fmt::Display for TrustedProxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(network) => network.fmt(out),
            None => out.write_str("unix"),
        }
    }
}

impl Settings {
    /// Whether `trusted-proxies` has this peer, which is `None` on a unix socket.
    #[doc(hidden)]
    #[inline]
    pub fn trusts(&self, peer: Option<SocketAddr>) -> bool {
        self.trusted_proxies.iter().any(|proxy| match (proxy.0, peer) {
            (Some(network), Some(peer)) => network.contains(&peer.ip()),
            (network, peer) => network.is_none() && peer.is_none(),
        })
    }

    /// Whether `proxy-protocol` has the listener of this name.
    #[doc(hidden)]
    pub fn expects_proxy_header(&self, listener: Option<&str>) -> bool {
        self.proxy_protocol
            .iter()
            .any(|name| name == ALL_LISTENERS || Some(name.as_str()) == listener)
    }
}

/// Checks `proxy-protocol`. A misspelt name would leave its listener to take PROXY headers for requests.
pub(super) fn check(settings: &Settings, systemd: &[String]) -> Result<(), SettingsError> {
    let is_known = |name: &String| {
        let mut addresses = settings.bind.iter().chain(&settings.plain_bind);
        addresses.any(|address| match address {
            Address::Named(own, _) | Address::Systemd(Some(own)) => own == name,
            // `--check` is not run by systemd, and so cannot know its sockets.
            Address::Systemd(None) => systemd.is_empty() || systemd.contains(name),
            _ => false,
        })
    };
    let names = &settings.proxy_protocol;
    let cause = match names.iter().find(|name| *name != ALL_LISTENERS && !is_known(name)) {
        Some(name) => &format!(
            "no listener is called {name:?} (write all, or name one with --bind NAME=ADDR)"
        ),
        None if !names.is_empty() && settings.trusted_proxies.is_empty() => {
            "without --trusted-proxies, anybody could send a PROXY header and choose their own \
             address (add the line trusted-proxies = [\"10.0.0.0/8\"], with your proxy's network, or \
             with \"unix\" for a socket file)"
        }
        None => return Ok(()),
    };
    Err(SettingsError::invalid("--proxy-protocol", cause))
}

fn words(text: &str) -> Vec<&str> {
    let list = if matches!(text, "none" | "off" | "false") { "" } else { text };
    list.split([',', ' ']).filter(|word| !word.is_empty()).collect()
}

pub(super) fn networks() -> Syntax<Vec<TrustedProxy>> {
    list("NETWORK", words, |item, _| Ok(vec![item.parse()?]), TrustedProxy::to_string)
}

pub(super) fn listener_names() -> Syntax<Vec<String>> {
    let parse = |item: &str, _| Ok(words(item).into_iter().map(str::to_owned).collect());
    list("NAME", words, parse, String::clone)
}
