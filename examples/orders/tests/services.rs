//! A PostgreSQL and a Redis of the test's own, on unix sockets.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use nix::unistd::{Uid, User};
use postgres::NoTls;
use tine_tests::{Process, Signal, Site, wait_until};

/// Every connection to PostgreSQL but the one that asks.
const OTHERS: &str =
    "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
/// The connections whose statement waits for a lock.
const BLOCKED: &str = "FROM pg_stat_activity WHERE wait_event_type = 'Lock'";

pub struct Services {
    // Fields are dropped in order, and the directory must go last.
    _daemons: [Daemon; 2],
    site: Arc<Site>,
}

impl Services {
    /// Starts both, empty, and waits until they answer.
    pub fn start() -> Self {
        // Only the directory is wanted. The shop's own site must be empty after a stop.
        let site = Site::new("/dev/null");
        let services = Self { _daemons: [start_postgres(&site), start_redis(&site)], site };
        // Unlike a connection that comes too early, this leaves no error in the log.
        wait_until("PostgreSQL to start", || {
            services.site.read("postgres.log").contains("ready to accept connections")
        });
        wait_until("PostgreSQL to answer", || {
            postgres::Client::connect(&services.database_url(), NoTls).is_ok()
        });
        wait_until("Redis to answer", || services.try_redis().is_ok());
        services
    }

    pub fn database_url(&self) -> String {
        format!("postgres:///postgres?user=shop&host={}", self.site.path("postgres").display())
    }

    pub fn redis_url(&self) -> String {
        format!("unix://{}", self.site.path("redis.sock").display())
    }

    pub fn postgres(&self) -> postgres::Client {
        postgres::Client::connect(&self.database_url(), NoTls).unwrap()
    }

    pub fn redis(&self) -> redis::Connection {
        self.try_redis().unwrap()
    }

    fn try_redis(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.redis_url())?.get_connection()
    }

    /// The result of a query for one `bigint`.
    pub fn number(&self, query: &str) -> i64 {
        self.postgres().query_one(query, &[]).unwrap().get(0)
    }

    pub fn blocked_statements(&self) -> i64 {
        self.number(&format!("SELECT count(*) {BLOCKED}"))
    }

    /// Rolls them back. A statement goes on waiting after its client has died.
    pub fn abort_blocked_statements(&self) {
        self.number(&format!("SELECT count(pg_terminate_backend(pid, 30000)) {BLOCKED}"));
    }

    /// How many entries were ever added to the stream.
    pub fn messages_sent(&self) -> i64 {
        let mut facts: HashMap<String, redis::Value> =
            redis::cmd("XINFO").arg(("STREAM", "orders")).query(&mut self.redis()).unwrap();
        redis::from_redis_value(facts.remove("entries-added").expect("Redis 7 or later")).unwrap()
    }

    /// Has both end every connection, as a restart would.
    pub fn cut_connections(&self) {
        self.number(&format!("SELECT count(pg_terminate_backend(pid, 30000)) {OTHERS}"));
        redis::cmd("CLIENT").arg(("KILL", "TYPE", "normal")).exec(&mut self.redis()).unwrap();
    }

    /// Asserts that no client is left, and that PostgreSQL saw no error and no unexpected end.
    #[track_caller]
    pub fn assert_all_closed_properly(&self) {
        wait_until("PostgreSQL to have no client", || {
            self.number(&format!("SELECT count(*) {OTHERS}")) == 0
        });
        wait_until("Redis to have no client", || {
            let list: String = redis::cmd("CLIENT").arg("LIST").query(&mut self.redis()).unwrap();
            list.lines().count() == 1
        });
        let log = self.site.read("postgres.log");
        let signs = ["unexpected EOF", "could not receive", "could not send", "ERROR", "FATAL"];
        let complaints: Vec<_> =
            log.lines().filter(|line| signs.iter().any(|sign| line.contains(sign))).collect();
        assert!(complaints.is_empty(), "{} complaints: {complaints:#?}", complaints.len());
    }
}

fn start_postgres(site: &Site) -> Daemon {
    let (programs, data) = (postgres_programs(), site.path("postgres"));
    fs::create_dir(&data).unwrap();
    // PostgreSQL refuses to run as root.
    let owner = Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap());
    chown(&data, owner.as_ref().map(|owner| owner.uid.as_raw()), None).unwrap();
    let command = |program| {
        let mut command = site.command(programs.join(program));
        if let Some(owner) = &owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        command.arg("-D").arg(&data);
        command
    };
    let made = site.run(command("initdb").args(["-U", "shop", "-A", "trust", "-E", "UTF8", "-N"]));
    assert_eq!(made.code, 0, "{}", made.text);

    let mut postgres = command("postgres");
    // A client that vanishes outside a transaction is logged only at this level.
    postgres.args(["--log_min_messages=debug1", "--listen_addresses=", "--fsync=off", "-k"]);
    // On SIGQUIT it ends its children and frees its shared memory.
    Daemon::spawn(postgres.arg(&data), site.path("postgres.log"), Signal::SIGQUIT)
}

/// Debian keeps the server out of `PATH`.
fn postgres_programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    (versions.map(|version| version.path().join("bin")))
        .filter(|programs| programs.join("initdb").exists())
        .max()
        .expect("no PostgreSQL under /usr/lib/postgresql (install the package postgresql)")
}

fn start_redis(site: &Site) -> Daemon {
    let mut redis = site.command("redis-server");
    redis.args(["--port", "0", "--save", "", "--unixsocket"]).arg(site.path("redis.sock"));
    Daemon::spawn(&mut redis, site.path("redis.log"), Signal::SIGKILL)
}

/// Ends a process when dropped. Both servers overwrite the environment by which a [`Site`] would
/// find them.
struct Daemon(Child, Signal);

impl Daemon {
    fn spawn(command: &mut Command, log: PathBuf, ending: Signal) -> Self {
        let log = File::create(log).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), ending)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        Process(self.0.id().cast_signed()).signal(self.1);
        let _ = self.0.wait();
    }
}
