//! Every setting, declared once: its type, default, syntax and help.

mod address;
mod env_file;
mod files;
mod fleet;
mod listeners;
mod lists;
mod load;
mod memory;
mod platform;
mod proxies;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

pub use address::{Address, abstract_name};
pub use files::{Files, redirect};
pub use fleet::FleetUrl;
pub use lists::split_smoke_path;
use lists::{KeyPair, List, Target};
pub use load::{Handlers, Loaded, SettingsError, Sources};
pub use memory::BufferLimit;
pub use platform::SystemdSockets;
use platform::{Interfaces, usable_cpus};
use proxies::ListenerName;
pub use proxies::TrustedProxy;
use syntax::{
    Auto, Count, Mode, Name, Off, OptionalName, Path, PerCpu, Percent, ProcessSize, Route, Setting,
    Size, Span, Switch, Timeout,
};
pub use syntax::{CancelOnDisconnect, Form, LogFormat, Written};

/// One setting, as flags, the environment and the settings file see it.
#[derive(Debug)]
pub struct Key {
    field: &'static str,
    /// The `--help` section.
    pub section: &'static str,
    /// What it means.
    pub help: &'static str,
    /// What stands for its value in `--help`.
    pub placeholder: &'static str,
    /// How many values it takes.
    pub form: Form,
    set: fn(&mut Settings, &Written, Interfaces) -> Result<(), String>,
    /// Writes its value in a way that `set` reads back.
    pub show: fn(&Settings) -> Written,
}

impl Key {
    /// Its name as a flag and in the settings file.
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    /// One of its values, as it may be printed.
    fn censor(&self, text: &str) -> String {
        if self.field == "fleet" && text != "off" {
            FleetUrl::from(text).to_string()
        } else {
            text.to_owned()
        }
    }

    /// Its name in the environment.
    pub fn variable(&self) -> String {
        format!("TINE_{}", self.field.to_uppercase())
    }
}

/// A text that has been given by mistake, as an error may quote it: not if it may hold a password or a key.
fn without_secret(text: &str) -> &str {
    let is_suspect = ["://", "@", "-----BEGIN"].map(|mark| text.replace(":@", "").contains(mark));
    if is_suspect.contains(&true) { "***" } else { text }
}

macro_rules! settings {
    ($($section:literal { $($(#[doc = $help:literal])+ $field:ident: $type:ty as $syntax:ty = $default:expr,)+ })+) => {
        /// The settings of a server. `docs/settings.md` gives their syntax and precedence.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($($(#[doc = $help])+ pub $field: $type,)+)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($field: $default,)+)+ }
            }
        }

        /// Every setting, in the order of `--help`.
        pub static KEYS: &[Key] = &[$($(Key {
            field: stringify!($field),
            section: $section,
            help: concat!($($help),+),
            placeholder: <$syntax as Setting>::PLACEHOLDER,
            form: <$syntax as Setting>::FORM,
            set: |settings, written, default_host| {
                <$syntax>::read(written, default_host).map(|value| settings.$field = value)
            },
            show: |settings| <$syntax>::write(&settings.$field),
        },)+)+];
    };
}

/// Reads a time as a setting is written.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    Span::read(&Written::Text(text.to_owned()), Interfaces::All)
}

/// The most workers of one generation, and the most event loops that they may have in all.
pub const WORKER_LIMIT: usize = 1024;

settings! {
    "Serving" {
        /// Where to listen: `HOST:PORT`, `:PORT` for every interface, `PORT`, `unix:PATH`,
        /// `unix:@NAME`, or `systemd:NAME`; repeatable. `NAME=ADDR` names the listener. By default systemd's sockets, else
        /// `0.0.0.0:$PORT`, else port 8080 (on every interface under Kubernetes, on `127.0.0.1`
        /// elsewhere).
        bind: Vec<Address> as List<Address> = Vec::new(),
        /// Worker processes, or `auto` for one per usable CPU. By default `$WEB_CONCURRENCY`; else 1 for a
        /// tower service, and `auto` otherwise.
        workers: usize as PerCpu<WORKER_LIMIT> = usable_cpus(),
        /// For a tower service: a worker's event loops, and its runtime's threads. By default the usable
        /// CPUs divided by `workers`.
        loops: Option<usize> as Auto<Count<WORKER_LIMIT>> = None,
        /// The most pool threads in a worker. Streamed routes have as many again.
        threads: usize as Count<65_536> = 64,
        /// The path that answers 503 from the stop signal on. Until then it answers 200, unless the
        /// application has a route of exactly that path.
        health_path: Option<String> as Off<Route> = Some("/healthz".into()),
        /// The path that answers 200 for as long as a worker answers, unless the application has a
        /// route of exactly that path.
        live_path: Option<String> as Off<Route> = Some("/livez".into()),
        /// Which async handlers are dropped when their client has gone: `safe` for those
        /// of GET and HEAD, `all`, or `none`.
        cancel_on_disconnect: CancelOnDisconnect as CancelOnDisconnect = CancelOnDisconnect::Safe,
    }
    "Behind a proxy" {
        /// Networks, or `unix`, whose `X-Forwarded-For` and PROXY headers are believed; repeatable.
        /// By default none.
        trusted_proxies: Vec<TrustedProxy> as List<TrustedProxy> = Vec::new(),
        /// The named listeners, or `all`, on which a PROXY header is required; repeatable. It needs
        /// `trusted-proxies`. By default none.
        proxy_protocol: Vec<String> as List<ListenerName> = Vec::new(),
        /// The mode of unix socket files, such as `0660`; by default the umask decides.
        socket_mode: Option<u32> as Off<Mode> = None,
        /// The group of unix socket files; by default the server's.
        socket_group: Option<String> as Off<Name> = None,
    }
    "Logging" {
        /// A file, or `/dev/stdout`, that takes the place of standard error. It is opened again at USR1 and at a reload.
        log_file: Option<PathBuf> as Off<Path> = None,
        /// `text`, or `json` for an object per line.
        log_format: LogFormat as LogFormat = LogFormat::Text,
        /// Log a line per request, with the target `tine::access`.
        access_log: bool as Switch = false,
        /// Leave health checks out of the access log.
        access_log_skip_health: bool as Switch = false,
        /// Log the route of a request that has had no answer for this long.
        slow_request: Option<Duration> as Off<Timeout> = Some(Duration::from_secs(30)),
    }
    "Stopping" {
        /// How long health fails before the drain, on SIGTERM only; by default 5s under Kubernetes.
        drain_delay: Duration as Span = Duration::ZERO,
        /// How long requests and tasks have to finish at a stop.
        drain_timeout: Duration as Span = Duration::from_secs(20),
        /// How long the hooks of a worker have in all; then SIGKILL.
        cleanup_timeout: Duration as Span = Duration::from_secs(4),
        /// How long a worker that has drained waits for tokio tasks that its requests have left behind.
        task_grace: Duration as Span = Duration::from_secs(5),
        /// Close the WebSockets and event streams that do not move evenly over this time; by default 3s under Kubernetes.
        close_spread: Duration as Span = Duration::ZERO,
        /// At a stop, how long a connection without a request may still send one.
        idle_grace: Duration as Span = Duration::from_millis(500),
        /// At a stop or a reload, close a tower service's own WebSocket once it has been quiet for this long.
        stream_grace: Duration as Span = Duration::from_secs(5),
        /// Answer requests that begin after the stop signal with 503.
        reject_while_draining: bool as Switch = false,
    }
    "Reloading" {
        /// How long a template or a worker has to become ready.
        start_timeout: Duration as Timeout = Duration::from_secs(60),
        /// Replacements started at a time; by default a quarter of the workers, at least 1.
        surge: Option<usize> as Auto<Count<WORKER_LIMIT>> = None,
        /// How long the first new workers must survive before an old one retires.
        probation: Duration as Span = Duration::from_secs(1),
        /// How long a replaced worker has to finish its requests.
        retire_timeout: Duration as Timeout = Duration::from_secs(300),
        /// Reload even if live states do not fit the new code; their connections are closed.
        allow_state_loss: bool as Switch = false,
        /// The old worker has exited before the new one starts, as an embedded database needs; connections wait.
        exclusive: bool as Switch = false,
        /// Roll a reload back if its share of errors is this many percentage points above the old one.
        max_error_rate: Option<f64> as Off<Percent> = Some(50.0),
        /// A path that a reload's first workers must answer with 2xx before they take a client, or
        /// `NAME=PATH` on a named listener; repeatable. By default none.
        smoke_path: Vec<String> as List<Target> = Vec::new(),
        /// For development: reload when the binary has been replaced.
        watch: bool as Switch = false,
    }
    "Supervising" {
        /// Kill and replace a worker whose event loop is silent for this long.
        worker_timeout: Option<Duration> as Off<Timeout> = Some(Duration::from_secs(30)),
        /// Replace a worker after this many requests.
        max_requests: Option<usize> as Off<Count> = None,
        /// Replace a worker whose private memory is over this size.
        max_memory: Option<usize> as Off<ProcessSize> = None,
        /// Replace a worker after this long.
        max_age: Option<Duration> as Off<Timeout> = None,
    }
    "Limits" {
        /// How long an idle connection is kept; 0 closes it after each response.
        keep_alive: Duration as Span = Duration::from_secs(75),
        /// End an HTTP connection that is older than this, politely, at its next response.
        max_connection_age: Option<Duration> as Off<Timeout> = None,
        /// How long a whole request head may take.
        header_timeout: Duration as Timeout = Duration::from_secs(10),
        /// How long a handler has to begin its response; then 504.
        request_timeout: Option<Duration> as Off<Timeout> = None,
        /// The longest pause in reading or writing a body.
        body_timeout: Duration as Timeout = Duration::from_secs(30),
        /// Ping a WebSocket that is silent for this long, and close it if it stays so for as long
        /// again. A quiet event stream gets a comment.
        ping_interval: Option<Duration> as Off<Timeout> = Some(Duration::from_secs(30)),
        /// The largest request head; then 431.
        max_head: usize as Size = 64 << 10,
        /// The largest request body, unless its route streams it; then 413.
        max_body: usize as Size = 16 << 20,
        /// The largest WebSocket message (then close code 1009), or unconsumed raw input.
        max_message: usize as Size = 16 << 20,
        /// Disconnect a client that is sent more while this much is still unsent to it.
        max_unsent: usize as Size = 16 << 20,
        /// The most connections that a worker accepts; by default from the descriptor limit.
        max_connections: Option<usize> as Auto<Count> = None,
        /// The most streams that an HTTP/2 connection may have open; its client holds more back.
        max_streams: usize as Count = 1024,
        /// How long a request may wait for a thread, or its body for memory; then 503.
        queue_timeout: Duration as Timeout = Duration::from_secs(30),
        /// The request bodies that a worker holds in memory, all together; beyond it, reading
        /// waits. By default 256MiB per event loop, or its share of a quarter of the cgroup's limit if that is less.
        max_buffered: Option<usize> as Auto<Size> = None,
        /// How much the store may hold, in a fleet too; then a write that adds to it fails.
        store_size: usize as Size = 32 << 20,
    }
    "TLS" {
        /// A PEM certificate chain, read again at each reload. With it, `bind` serves TLS.
        tls_cert: Option<PathBuf> as Off<Path> = None,
        /// The certificate's PEM private key.
        tls_key: Option<PathBuf> as Off<Path> = None,
        /// A further chain and its key, for the names that it holds; repeatable. By default none.
        tls_sni: Vec<(PathBuf, PathBuf)> as List<KeyPair> = Vec::new(),
        /// PEM certificates of authorities. With them, each client needs a certificate from one, and a
        /// plain listener has only health and the routes that were given to its name.
        tls_client_ca: Option<PathBuf> as Off<Path> = None,
        /// Where to listen without TLS, even with a certificate; repeatable. By default nowhere.
        plain_bind: Vec<Address> as List<Address> = Vec::new(),
    }
    "Several hosts" {
        /// A Redis, as in `redis://HOST:PORT`, through which broadcast, singletons and the store span all
        /// servers that have it. It needs the feature `redis`.
        fleet: Option<FleetUrl> as Off<FleetUrl> = None,
        /// Tells applications on one Redis apart, and is required with `fleet`. By default none.
        fleet_name: String as OptionalName = String::new(),
        /// How long a singleton's holder keeps the others out once it has fallen silent.
        fleet_lease: Duration as Timeout = Duration::from_secs(10),
        /// For how long the sessions of a host that has stopped can be resumed on another; or `off`.
        resume_window: Option<Duration> as Off<Timeout> = Some(Duration::from_secs(60)),
    }
    "Operating" {
        /// The socket for `ctl`; by default `control.sock` in `$RUNTIME_DIRECTORY`.
        control: Option<PathBuf> as Off<Path> = None,
        /// A group whose members may use that socket too, and so run code as the server. By default none.
        control_group: Option<String> as Off<Name> = None,
        /// A locked file with the master's pid; by default `master.pid` in `$RUNTIME_DIRECTORY`.
        pidfile: Option<PathBuf> as Off<Path> = None,
        /// The user that templates and workers run as.
        user: Option<String> as Off<Name> = None,
        /// The group that templates and workers run as; by default the user's.
        group: Option<String> as Off<Name> = None,
        /// Variables for templates and workers, read again at each reload.
        env_file: Option<PathBuf> as Off<Path> = None,
    }
}

impl Settings {
    /// One of the files that are named for TLS, if any is.
    #[doc(hidden)]
    pub fn tls_file(&self) -> Option<&PathBuf> {
        let named = [&self.tls_cert, &self.tls_key, &self.tls_client_ca].into_iter().flatten();
        named.chain(self.tls_sni.iter().map(|(chain, _)| chain)).next()
    }
}

/// Writes the settings as a settings file.
impl std::fmt::Display for Settings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        KEYS.iter().try_for_each(|key| {
            // JSON's strings and arrays are TOML's too.
            let value = match (key.show)(self) {
                Written::Items(items) => serde_json::json!(items),
                Written::Text(text) if key.form == Form::Switch => (text == "true").into(),
                Written::Text(text) => {
                    text.parse::<u32>().map_or_else(|_| key.censor(&text).into(), Into::into)
                }
            };
            writeln!(out, "{} = {value}", key.name())
        })
    }
}
