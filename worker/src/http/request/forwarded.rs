//! A request's real client, by `X-Forwarded-For`.
//!
//! Each proxy appends the address that it has seen. So the list is read from its end, for as long as
//! whoever wrote an entry is trusted. What comes before that is the client's own invention.

use std::net::{IpAddr, SocketAddr};

use tine_shared::settings::Settings;

use crate::Caller;

/// `values` gives those of the header, in order. It is called only for a trusted peer.
#[inline]
pub(super) fn real_client<'a>(
    &Caller { peer, is_anonymous, .. }: &Caller,
    settings: &Settings,
    values: impl FnOnce() -> Vec<&'a [u8]>,
) -> Option<SocketAddr> {
    if settings.trusts(peer) && !is_anonymous {
        last_untrusted(&values(), settings).or(peer)
    } else {
        peer
    }
}

/// Or else the furthest proxy: if all are trusted, or it has written something that is no address.
fn last_untrusted(values: &[&[u8]], settings: &Settings) -> Option<SocketAddr> {
    let entries = values
        .iter()
        .rev()
        .flat_map(|value| value.rsplit(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii);
    let mut client = None;
    for address in entries.filter(|entry| !entry.is_empty()).map_while(parse) {
        client = Some(address);
        if !settings.trusts(client) {
            break;
        }
    }
    client
}

/// Few proxies give a port. Without one it is 0.
fn parse(entry: &[u8]) -> Option<SocketAddr> {
    let entry = str::from_utf8(entry).ok()?;
    let bare = entry.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(entry);
    let address =
        bare.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, 0)).or_else(|_| entry.parse()).ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_last_address_that_a_trusted_proxy_vouches_for() {
        let mut settings = Settings::default();
        settings.trusted_proxies = vec!["10.0.0.0/8".parse().unwrap()];
        let client = |peer: &str, values: &[&'static str]| {
            let values = || values.iter().map(|value| value.as_bytes()).collect();
            real_client(&Caller { peer: peer.parse().ok(), ..Caller::default() }, &settings, values)
                .map_or("-".into(), |client| client.to_string())
        };
        for (values, wanted) in [
            (&[][..], "10.0.0.1:9"),
            (&["6.6.6.6, 1.2.3.4 ,10.0.0.2"], "1.2.3.4:0"),
            (&["6.6.6.6", "1.2.3.4:5,", "::ffff:10.0.0.2"], "1.2.3.4:5"),
            (&["10.0.0.3, 10.0.0.2"], "10.0.0.3:0"),
            (&["6.6.6.6, unknown, 10.0.0.2"], "10.0.0.2:0"),
            (&["[2001:db8::1]"], "[2001:db8::1]:0"),
        ] {
            assert_eq!(client("10.0.0.1:9", values), wanted);
            assert_eq!([client("11.0.0.1:9", values), client("unix", values)], ["11.0.0.1:9", "-"]);
        }
    }
}
