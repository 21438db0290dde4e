//! What a template tells the master of its settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::{Address, FleetUrl, Loaded, LogFormat, Settings};

/// The [`Settings`] that the master acts on; each field is described there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Plan {
    pub bindings: Vec<Binding>,
    pub workers: usize,
    /// How many event loops each worker has.
    pub loops: usize,
    pub surge: Option<usize>,
    pub probation: Duration,
    pub start_timeout: Duration,
    pub worker_timeout: Option<Duration>,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
    pub retire_timeout: Duration,
    pub cleanup_timeout: Duration,
    pub allow_state_loss: bool,
    pub exclusive: bool,
    pub user: Option<String>,
    pub group: Option<String>,
    pub control: Option<PathBuf>,
    pub control_group: Option<String>,
    pub pidfile: Option<PathBuf>,
    pub max_error_rate: Option<f64>,
    /// The application's, as given to the builder.
    pub version: Option<String>,
    pub log_file: Option<PathBuf>,
    pub logs_json: bool,
    pub socket_mode: Option<u32>,
    pub socket_group: Option<String>,
    pub watch: bool,
    /// A hash of the authorities of `tls-client-ca`. Where it differs, a move may close a connection.
    pub client_authorities: u64,
    pub fleet: Option<Fleet>,
    pub store_size: usize,
}

/// The servers that share their broadcast, their singletons and their store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    /// Their Redis.
    pub url: FleetUrl,
    /// Their part of it.
    pub name: String,
    /// The files and folders of certificates that the env file names in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    /// The master does not have that file's variables.
    pub authorities: Vec<PathBuf>,
}

impl Fleet {
    /// The one that `settings` name, if any.
    pub fn of(settings: &Settings) -> Option<Self> {
        let (url, name) = (settings.fleet.clone()?, settings.fleet_name.clone());
        Some(Self { url, name, authorities: Vec::new() })
    }

    /// Its name, and its address without the password.
    pub fn identity(&self) -> String {
        format!("{} {}", self.name, self.url.without_password().join(" "))
    }
}

/// A listener as configured. Generations match their listeners by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// Where it listens.
    pub address: Address,
    /// Whether it comes from `plain-bind`.
    pub is_plain: bool,
    /// It is no part of the match, so a listener can be renamed.
    pub name: Option<String>,
    /// Whether `proxy-protocol` has it. That is no part of the match either.
    pub has_proxy_header: bool,
}

impl Binding {
    /// Whether the two are the same listener.
    pub fn matches(&self, other: &Self) -> bool {
        self.address == other.address && self.is_plain == other.is_plain
    }
}

impl From<&Loaded> for Plan {
    fn from(Loaded { settings, variables, .. }: &Loaded) -> Self {
        let mut plan = Self::from(settings);
        if let Some(fleet) = &mut plan.fleet {
            let file = variables.get("SSL_CERT_FILE").map(PathBuf::from);
            let folders = variables.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
            let named = file.into_iter().chain(folders);
            fleet.authorities = named.filter(|path| !path.as_os_str().is_empty()).collect();
        }
        plan
    }
}

impl From<&Settings> for Plan {
    fn from(settings: &Settings) -> Self {
        let lists = [(&settings.bind, false), (&settings.plain_bind, true)];
        let bindings = lists.into_iter().flat_map(|(list, is_plain)| {
            list.iter().map(move |address| Binding {
                address: address.bare().clone(),
                is_plain,
                has_proxy_header: settings.expects_proxy_header(address.name()),
                name: address.name().map(str::to_owned),
            })
        });
        Self {
            bindings: bindings.collect(),
            workers: settings.workers,
            loops: settings.loops.unwrap_or(1),
            surge: settings.surge,
            probation: settings.probation,
            start_timeout: settings.start_timeout,
            worker_timeout: settings.worker_timeout,
            drain_delay: settings.drain_delay,
            drain_timeout: settings.drain_timeout,
            retire_timeout: settings.retire_timeout,
            cleanup_timeout: settings.cleanup_timeout,
            allow_state_loss: settings.allow_state_loss,
            exclusive: settings.exclusive,
            user: settings.user.clone(),
            group: settings.group.clone(),
            control: settings.control.clone(),
            control_group: settings.control_group.clone(),
            pidfile: settings.pidfile.clone(),
            max_error_rate: settings.max_error_rate,
            version: None,
            log_file: settings.log_file.clone(),
            logs_json: settings.log_format == LogFormat::Json,
            socket_mode: settings.socket_mode,
            socket_group: settings.socket_group.clone(),
            watch: settings.watch,
            client_authorities: 0,
            fleet: Fleet::of(settings),
            store_size: settings.store_size,
        }
    }
}
