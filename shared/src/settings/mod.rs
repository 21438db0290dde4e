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
use std::sync::LazyLock;
use std::time::Duration;

pub use address::{Address, abstract_name};
pub use files::{Files, redirect};
use fleet::redis_url;
pub use fleet::{FleetUrl, require_fleet_name};
pub use lists::split_smoke_path;
use lists::{addresses, key_pairs, targets};
pub use load::{Handlers, Loaded, SettingsError, Sources};
pub use memory::BufferLimit;
use platform::{Interfaces, usable_cpus};
pub use proxies::TrustedProxy;
use proxies::{listener_names, networks};
pub use syntax::{CancelOnDisconnect, Form, LogFormat, Written, parse_time};
use syntax::{
    cancelling, count, log_format, mode, name, path, per_cpu, percent, process_size, route, size,
    span, switch, text, timeout,
};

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
    ($($section:literal { $($(#[doc = $help:literal])+ $field:ident: $type:ty = $default:expr, written as $syntax:expr;)+ })+) => {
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
        pub static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| vec![$($({
            #[cold]
            #[inline(never)]
            fn syntax() -> syntax::Syntax<$type> {
                $syntax
            }
            let syntax::Syntax { placeholder, form, .. } = syntax();
            Key {
                field: stringify!($field),
                section: $section,
                help: concat!($($help),+),
                placeholder,
                form,
                set: |settings, written, default_host| {
                    (syntax().read)(written, default_host).map(|value| settings.$field = value)
                },
                show: |settings| (syntax().write)(&settings.$field),
            }
        },)+)+]);
    };
}

/// The most workers of one generation, and the most event loops that they may have in all.
pub const WORKER_LIMIT: usize = 1024;

settings! {
    "Serving" {
        /// Where to listen: `HOST:PORT`, `:PORT` for every interface, `PORT`, `unix:PATH`,
        /// `unix:@NAME`, or `systemd:NAME`; repeatable. `NAME=ADDR` names the listener. By default systemd's sockets, else
        /// `0.0.0.0:$PORT`, else port 8080 (on every interface under Kubernetes, on `127.0.0.1`
        /// elsewhere).
        bind: Vec<Address> = Vec::new(), written as addresses();
        /// Worker processes, or `auto` for one per usable CPU. By default `$WEB_CONCURRENCY`; else 1 for a
        /// tower service, and `auto` otherwise.
        workers: usize = usable_cpus(), written as per_cpu();
        /// For a tower service: a worker's event loops, and its runtime's threads. By default the usable
        /// CPUs divided by `workers`.
        loops: Option<usize> = None, written as count(WORKER_LIMIT).or_auto();
        /// The most pool threads in a worker. Streamed routes have as many again.
        threads: usize = 64, written as count(65_536);
        /// The path that answers 503 from the stop signal on. Until then it answers 200, unless the
        /// application has a route of exactly that path.
        health_path: Option<String> = Some("/healthz".into()), written as route().or_off();
        /// The path that answers 200 for as long as a worker answers, unless the application has a
        /// route of exactly that path.
        live_path: Option<String> = Some("/livez".into()), written as route().or_off();
        /// Which async handlers are dropped when their client has gone: `safe` for those
        /// of GET and HEAD, `all`, or `none`.
        cancel_on_disconnect: CancelOnDisconnect = CancelOnDisconnect::Safe, written as cancelling();
    }
    "Behind a proxy" {
        /// Networks, or `unix`, whose `X-Forwarded-For` and PROXY headers are believed; repeatable.
        /// By default none.
        trusted_proxies: Vec<TrustedProxy> = Vec::new(), written as networks();
        /// The named listeners, or `all`, on which a PROXY header is required; repeatable. It needs
        /// `trusted-proxies`. By default none.
        proxy_protocol: Vec<String> = Vec::new(), written as listener_names();
        /// The mode of unix socket files, such as `0660`; by default the umask decides.
        socket_mode: Option<u32> = None, written as mode().or_off();
        /// The group of unix socket files; by default the server's.
        socket_group: Option<String> = None, written as name().or_off();
    }
    "Logging" {
        /// A file, or `/dev/stdout`, that takes the place of standard error. It is opened again at USR1 and at a reload.
        log_file: Option<PathBuf> = None, written as path().or_off();
        /// `text`, or `json` for an object per line.
        log_format: LogFormat = LogFormat::Text, written as log_format();
        /// Log a line per request, with the target `tine::access`.
        access_log: bool = false, written as switch();
        /// Leave health checks out of the access log.
        access_log_skip_health: bool = false, written as switch();
        /// Log the route of a request that has had no answer for this long.
        slow_request: Option<Duration> = Some(Duration::from_secs(30)), written as timeout().or_off();
    }
    "Stopping" {
        /// How long health fails before the drain, on SIGTERM only; by default 5s under Kubernetes.
        drain_delay: Duration = Duration::ZERO, written as span();
        /// How long requests and tasks have to finish at a stop.
        drain_timeout: Duration = Duration::from_secs(20), written as span();
        /// How long the hooks of a worker have in all; then SIGKILL.
        cleanup_timeout: Duration = Duration::from_secs(4), written as span();
        /// How long a worker that has drained waits for tokio tasks that its requests have left behind.
        task_grace: Duration = Duration::from_secs(5), written as span();
        /// Close the WebSockets and event streams that do not move evenly over this time; by default 3s under Kubernetes.
        close_spread: Duration = Duration::ZERO, written as span();
        /// At a stop, how long a connection without a request may still send one.
        idle_grace: Duration = Duration::from_millis(500), written as span();
        /// At a stop or a reload, close a tower service's own WebSocket once it has been quiet for this long.
        stream_grace: Duration = Duration::from_secs(5), written as span();
        /// Answer requests that begin after the stop signal with 503.
        reject_while_draining: bool = false, written as switch();
    }
    "Reloading" {
        /// How long a template or a worker has to become ready.
        start_timeout: Duration = Duration::from_secs(60), written as timeout();
        /// Replacements started at a time; by default a quarter of the workers, at least 1.
        surge: Option<usize> = None, written as count(WORKER_LIMIT).or_auto();
        /// How long the first new workers must survive before an old one retires.
        probation: Duration = Duration::from_secs(1), written as span();
        /// How long a replaced worker has to finish its requests.
        retire_timeout: Duration = Duration::from_secs(300), written as timeout();
        /// Reload even if live states do not fit the new code; their connections are closed.
        allow_state_loss: bool = false, written as switch();
        /// The old worker has exited before the new one starts, as an embedded database needs; connections wait.
        exclusive: bool = false, written as switch();
        /// Roll a reload back if its share of errors is this many percentage points above the old one.
        max_error_rate: Option<f64> = Some(50.0), written as percent().or_off();
        /// A path that a reload's first workers must answer with 2xx before they take a client, or
        /// `NAME=PATH` on a named listener; repeatable. By default none.
        smoke_path: Vec<String> = Vec::new(), written as targets();
        /// For development: reload when the binary has been replaced.
        watch: bool = false, written as switch();
    }
    "Supervising" {
        /// Kill and replace a worker whose event loop is silent for this long.
        worker_timeout: Option<Duration> = Some(Duration::from_secs(30)), written as timeout().or_off();
        /// Replace a worker after this many requests.
        max_requests: Option<usize> = None, written as count(usize::MAX).or_off();
        /// Replace a worker whose private memory is over this size.
        max_memory: Option<usize> = None, written as process_size().or_off();
        /// Replace a worker after this long.
        max_age: Option<Duration> = None, written as timeout().or_off();
    }
    "Limits" {
        /// How long an idle connection is kept; 0 closes it after each response.
        keep_alive: Duration = Duration::from_secs(75), written as span();
        /// End an HTTP connection that is older than this, politely, at its next response.
        max_connection_age: Option<Duration> = None, written as timeout().or_off();
        /// How long a whole request head may take.
        header_timeout: Duration = Duration::from_secs(10), written as timeout();
        /// How long a handler has to begin its response; then 504.
        request_timeout: Option<Duration> = None, written as timeout().or_off();
        /// The longest pause in reading or writing a body.
        body_timeout: Duration = Duration::from_secs(30), written as timeout();
        /// Ping a WebSocket that is silent for this long, and close it if it stays so for as long
        /// again. A quiet event stream gets a comment.
        ping_interval: Option<Duration> = Some(Duration::from_secs(30)), written as timeout().or_off();
        /// The largest request head; then 431.
        max_head: usize = 64 << 10, written as size();
        /// The largest request body, unless its route streams it; then 413.
        max_body: usize = 16 << 20, written as size();
        /// The largest WebSocket message (then close code 1009), or unconsumed raw input.
        max_message: usize = 16 << 20, written as size();
        /// Disconnect a client that is sent more while this much is still unsent to it.
        max_unsent: usize = 16 << 20, written as size();
        /// The most connections that a worker accepts; by default from the descriptor limit.
        max_connections: Option<usize> = None, written as count(usize::MAX).or_auto();
        /// The most streams that an HTTP/2 connection may have open; its client holds more back.
        max_streams: usize = 1024, written as count(usize::MAX);
        /// How long a request may wait for a thread, or its body for memory; then 503.
        queue_timeout: Duration = Duration::from_secs(30), written as timeout();
        /// The request bodies that a worker holds in memory, all together; beyond it, reading
        /// waits. By default 256MiB per event loop, or its share of a quarter of the cgroup's limit if that is less.
        max_buffered: Option<usize> = None, written as size().or_auto();
        /// How much the store may hold, in a fleet too; then a write that adds to it fails.
        store_size: usize = 32 << 20, written as size();
    }
    "TLS" {
        /// A PEM certificate chain, read again at each reload. With it, `bind` serves TLS.
        tls_cert: Option<PathBuf> = None, written as path().or_off();
        /// The certificate's PEM private key.
        tls_key: Option<PathBuf> = None, written as path().or_off();
        /// A further chain and its key, for the names that it holds; repeatable. By default none.
        tls_sni: Vec<(PathBuf, PathBuf)> = Vec::new(), written as key_pairs();
        /// PEM certificates of authorities. With them, each client needs a certificate from one, and a
        /// plain listener has only health and the routes that were given to its name.
        tls_client_ca: Option<PathBuf> = None, written as path().or_off();
        /// Where to listen without TLS, even with a certificate; repeatable. By default nowhere.
        plain_bind: Vec<Address> = Vec::new(), written as addresses();
    }
    "Several hosts" {
        /// A Redis, as in `redis://HOST:PORT`, through which broadcast, singletons and the store span all
        /// servers that have it. It needs the feature `redis`.
        fleet: Option<FleetUrl> = None, written as redis_url().or_off();
        /// Tells applications on one Redis apart, and is required with `fleet`. By default none.
        fleet_name: String = String::new(), written as text("NAME");
        /// How long a singleton's holder keeps the others out once it has fallen silent.
        fleet_lease: Duration = Duration::from_secs(10), written as timeout();
        /// For how long the sessions of a host that has stopped can be resumed on another; or `off`.
        resume_window: Option<Duration> = Some(Duration::from_secs(60)), written as timeout().or_off();
    }
    "Operating" {
        /// The socket for `ctl`; by default `control.sock` in `$RUNTIME_DIRECTORY`.
        control: Option<PathBuf> = None, written as path().or_off();
        /// A group whose members may use that socket too, and so run code as the server. By default none.
        control_group: Option<String> = None, written as name().or_off();
        /// A locked file with the master's pid; by default `master.pid` in `$RUNTIME_DIRECTORY`.
        pidfile: Option<PathBuf> = None, written as path().or_off();
        /// The user that templates and workers run as.
        user: Option<String> = None, written as name().or_off();
        /// The group that templates and workers run as; by default the user's.
        group: Option<String> = None, written as name().or_off();
        /// Variables for templates and workers, read again at each reload.
        env_file: Option<PathBuf> = None, written as path().or_off();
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
