//! A Redis of the test's own, with a password.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use tine_tests::{Daemon, Process, Site};

pub const PASSWORD: &str = "s3cr3t";

pub struct Redis {
    daemon: Option<Daemon>,
    /// Redis cannot bind port 0. While this is open, nobody is given its port on the other address.
    reservation: TcpListener,
    pub site: Arc<Site>,
    tls: bool,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(Site::new("/dev/null"), false)
    }

    /// Its certificate is the site's `cert.pem`.
    pub fn start_tls() -> Self {
        let (site, made) = (
            Site::new("/dev/null"),
            rcgen::generate_simple_self_signed(["127.0.0.2".to_owned()]).unwrap(),
        );
        site.write("key.pem", made.signing_key.serialize_pem());
        site.write("cert.pem", made.cert.pem());
        Self::start_with(site, true)
    }

    fn start_with(site: Arc<Site>, tls: bool) -> Self {
        let mut redis = Self {
            daemon: None,
            reservation: TcpListener::bind("127.0.0.1:0").unwrap(),
            site,
            tls,
        };
        redis.revive();
        redis
    }

    fn address(&self) -> SocketAddr {
        ([127, 0, 0, 2], self.reservation.local_addr().unwrap().port()).into()
    }

    pub fn url(&self) -> String {
        format!("{}://:{PASSWORD}@{}", if self.tls { "rediss" } else { "redis" }, self.address())
    }

    pub fn process(&self) -> Process {
        self.daemon.as_ref().unwrap().process()
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// It has what the last `SAVE` has written, if anything.
    pub fn revive(&mut self) {
        let (mut command, port) =
            (self.site.command("redis-server"), self.address().port().to_string());
        command.args([
            "--bind",
            "127.0.0.2",
            "--save",
            "",
            "--requirepass",
            PASSWORD,
            "--enable-debug-command",
            "local",
            "--unixsocket",
            "redis.sock",
        ]);
        match self.tls {
            true => command.args(["--port", "0", "--tls-port", &port]).args(
                "--tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no".split(' '),
            ),
            false => command.args(["--port", &port]),
        };
        self.daemon = Some(self.site.daemon(&mut command, || self.try_ask::<()>("PING").is_ok()));
    }

    fn try_ask<T: redis::FromRedisValue>(&self, words: &str) -> redis::RedisResult<T> {
        redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    pub fn connect(&self) -> redis::RedisResult<redis::Connection> {
        let url = format!("unix://{}?pass={PASSWORD}", self.site.path("redis.sock").display());
        redis::Client::open(url)?.get_connection()
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &str) -> T {
        self.try_ask(words).unwrap()
    }
}
