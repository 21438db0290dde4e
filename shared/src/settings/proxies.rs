//! Which peers may say who their clients are.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::syntax::Syntax;
use super::{Address, Form, Settings, SettingsError, SystemdSockets};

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

/// A misspelt name would leave its listener to take PROXY headers for requests.
pub(super) fn check_listener_names(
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

fn words(text: &str) -> impl Iterator<Item = &str> {
    let list = if matches!(text, "none" | "off" | "false") { "" } else { text };
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

pub(super) struct Proxies;

impl Syntax for Proxies {
    type Value = Vec<TrustedProxy>;
    const PLACEHOLDER: &str = "NETWORK";
    const FORM: Form = Form::List;

    fn parse(text: &str) -> Result<Self::Value, String> {
        words(text).map(str::parse).collect()
    }

    fn show(proxies: &Self::Value) -> String {
        proxies.iter().map(TrustedProxy::to_string).collect::<Vec<_>>().join(",")
    }
}

pub(super) struct ListenerNames;

impl Syntax for ListenerNames {
    type Value = Vec<String>;
    const PLACEHOLDER: &str = "NAME";
    const FORM: Form = Form::List;

    fn parse(text: &str) -> Result<Self::Value, String> {
        Ok(words(text).map(str::to_owned).collect())
    }

    fn show(names: &Self::Value) -> String {
        names.join(",")
    }
}
