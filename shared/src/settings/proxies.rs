//! Which peers may say who their clients are.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::lists::Item;
use super::{Address, Interfaces, Settings, SettingsError, SystemdSockets};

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

    /// The names in `proxy-protocol`, less `all`.
    pub(crate) fn proxied_listeners(&self) -> impl Iterator<Item = &String> {
        self.proxy_protocol.iter().filter(|name| *name != ALL_LISTENERS)
    }
}

/// Checks `proxy-protocol`.
pub(super) fn check(settings: &Settings, systemd: &SystemdSockets) -> Result<(), SettingsError> {
    check_listener_names(settings, systemd)?;
    if settings.proxy_protocol.is_empty() || !settings.trusted_proxies.is_empty() {
        return Ok(());
    }
    Err(SettingsError::Invalid {
        place: "--proxy-protocol".to_owned(),
        cause:
            "without --trusted-proxies, anybody could send a PROXY header and choose their own \
            address (add the line trusted-proxies = [\"10.0.0.0/8\"], with your proxy's network, or \
            with \"unix\" for a socket file)"
                .to_owned(),
    })
}

/// A misspelt name would leave its listener to take PROXY headers for requests.
fn check_listener_names(
    settings: &Settings,
    systemd: &SystemdSockets,
) -> Result<(), SettingsError> {
    let addresses = || settings.bind.iter().chain(&settings.plain_bind);
    let is_known = |name: &String| {
        addresses().any(|address| match (address.name(), address, systemd) {
            (Some(own), ..) => own == name,
            (None, Address::Systemd(Some(own)), _) => own == name,
            (None, Address::Systemd(None), SystemdSockets::Named(passed)) => passed.contains(name),
            (None, ..) => false,
        })
    };
    // `--check` is not run by systemd, and so cannot know its sockets.
    let may_be_systemds = *systemd == SystemdSockets::None
        && addresses().any(|address| *address == Address::Systemd(None));
    match settings.proxied_listeners().find(|name| !is_known(name) && !may_be_systemds) {
        None => Ok(()),
        Some(name) => Err(SettingsError::Invalid {
            place: "--proxy-protocol".to_owned(),
            cause: format!(
                "no listener is called {name:?} (write all, or name one with --bind NAME=ADDR)"
            ),
        }),
    }
}

fn words(text: &str) -> Vec<&str> {
    let list = if matches!(text, "none" | "off" | "false") { "" } else { text };
    list.split([',', ' ']).filter(|word| !word.is_empty()).collect()
}

impl Item for TrustedProxy {
    type Value = Self;
    const PLACEHOLDER: &str = "NETWORK";

    fn split(text: &str) -> Vec<&str> {
        words(text)
    }

    fn parse(item: &str, _: Interfaces) -> Result<Vec<Self>, String> {
        Ok(vec![item.parse()?])
    }

    fn show(proxy: &Self) -> String {
        proxy.to_string()
    }
}

pub(super) struct ListenerName;

impl Item for ListenerName {
    type Value = String;
    const PLACEHOLDER: &str = "NAME";

    fn split(text: &str) -> Vec<&str> {
        words(text)
    }

    fn parse(item: &str, _: Interfaces) -> Result<Vec<String>, String> {
        Ok(words(item).into_iter().map(str::to_owned).collect())
    }

    fn show(name: &String) -> String {
        name.clone()
    }
}
