//! The new settings, and the traits of the new types.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tine::engine::Incoming;
use tine::tower::{Open, Received, Socket};
use tine::*;

pub fn configure(settings: &mut Settings) {
    settings.cancel_on_disconnect =
        [CancelOnDisconnect::Safe, CancelOnDisconnect::All, CancelOnDisconnect::None][0];
    settings.log_format = [LogFormat::Text, LogFormat::Json][0];
    settings.trusted_proxies = vec![TrustedProxy::from_str("10.0.0.0/8").unwrap()];
    settings.proxy_protocol = Vec::<String>::new();
    settings.socket_mode = Some(0o660_u32);
    settings.socket_group = None::<String>;
    settings.log_file = None::<PathBuf>;
    settings.access_log_skip_health = true;
    settings.slow_request = Some(Duration::from_secs(30));
    settings.stream_grace = Duration::from_secs(5);
    settings.max_error_rate = Some(50.0_f64);
    settings.smoke_path = vec![String::from("/")];
    settings.watch = false;
    settings.max_connection_age = None::<Duration>;
    settings.request_timeout = None::<Duration>;
    settings.max_streams = 100_usize;
    settings.queue_timeout = Duration::from_secs(30);
    settings.max_buffered = None::<usize>;
    settings.tls_sni = Vec::<(PathBuf, PathBuf)>::new();
    settings.tls_client_ca = None::<PathBuf>;
    settings.fleet = std::env::var("REDIS").ok().map(FleetUrl::from);
    settings.fleet_name = String::from("shop");
    settings.fleet_lease = Duration::from_secs(10);
}

const _: fn(&Address) -> Option<(&String, &Address)> = |address| match address {
    Address::Named(name, bare) => Some((name, bare)),
    _ => None,
};
const _: fn(&Incoming) -> (Option<Listener>, bool) =
    |incoming| (incoming.listener, incoming.has_proxy_header);
const _: fn(&PublishError) -> bool = |error| matches!(error, PublishError::Backlog);

fn _link<P: Protocol>(link: &Link<'_, P>) -> (Option<&'static str>, Option<ClientCertificate>) {
    (link.listener(), link.client_certificate().cloned())
}

macro_rules! assert_implement {
    ($($($type:ty),+ => [$($bounds:tt)+])+) => {$(
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

assert_implement! {
    CancelOnDisconnect, LogFormat, TrustedProxy, Listener, Missed, MessageId
        => [Copy + Debug + Eq + Send + Sync + Unpin]
    FleetUrl, Published, Received => [Clone + Debug + Eq + Send + Sync + Unpin]
    ClientCertificate => [Clone + Debug + Send + Sync + Unpin]
    FleetUrl, TrustedProxy => [Display + FromStr]
    FleetUrl => [From<&'static str> + Serialize + DeserializeOwned]
    MessageId => [Default + Display + Hash + Serialize + DeserializeOwned]
    Missed => [Error]
    Subscription => [Debug + Send + Sync + Unpin + Iterator<Item = Result<Published, Missed>>]
    Subscription => [futures_util::Stream<Item = Result<Published, Missed>>]
    Open<u8> => [Debug + axum::response::IntoResponse]
    Socket<u8>, test::App, test::Client, test::Process, test::Stream => [Debug]
}
