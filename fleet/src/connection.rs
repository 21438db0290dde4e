//! A connection to Redis that is made when it is needed, and made again after any failure.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use redis::{Client, ConnectionAddr, RedisResult, TlsCertificates};
use tine_shared::message::Fleet;
use tine_shared::{Moment, lock};

/// Says what is wrong with a fleet's address, without connecting.
pub fn check(fleet: &Fleet) -> Result<(), String> {
    Client::open(fleet.url.with_password())
        .map(drop)
        .map_err(|error| format!("{error} (write any special character of a password as %XX)"))
}

/// A fleet's settings, whose password a reload may change.
#[derive(Clone, Debug)]
pub(crate) struct Address(Arc<Mutex<Fleet>>);

impl Address {
    pub fn new(fleet: Fleet) -> Self {
        Self(Arc::new(Mutex::new(fleet)))
    }

    pub fn get(&self) -> Fleet {
        lock(&self.0).clone()
    }

    pub fn set(&self, fleet: Fleet) {
        *lock(&self.0) = fleet;
    }

    pub fn key(&self, name: &str) -> String {
        format!("tine:{{{}}}:{name}", self.get().name)
    }
}

pub(crate) struct Connection {
    pub address: Address,
    /// For each step, so that a frozen Redis is noticed.
    timeout: Duration,
    open: Option<redis::Connection>,
}

impl Connection {
    pub fn new(address: Address, timeout: Duration) -> Self {
        Self { address, timeout, open: None }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// After an error, Redis may or may not carry the commands out, even much later.
    pub fn call<T>(
        &mut self,
        commands: impl FnOnce(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T, String> {
        let attempt = || {
            let mut connection = self.open.take().map_or_else(|| self.connect(), Ok)?;
            let outcome = commands(&mut connection)?;
            self.open = Some(connection);
            RedisResult::Ok(outcome)
        };
        attempt().map_err(|error| {
            if error.is_timeout() {
                format!("no answer within {:?}", self.timeout)
            } else {
                error.to_string()
            }
        })
    }

    /// For commands that may be sent twice. Redis may have closed a connection that was idle, which is no outage.
    /// An attempt that has taken longer than `patience` gets no second.
    pub fn call_with_retry<T>(
        &mut self,
        patience: Duration,
        commands: impl Fn(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T, String> {
        let (was_open, until) = (self.is_open(), Moment::now() + patience);
        self.call(&commands).or_else(|cause| match was_open && Moment::now() < until {
            true => self.call(commands),
            false => Err(cause),
        })
    }

    fn connect(&self) -> RedisResult<redis::Connection> {
        let Fleet { url, authorities, .. } = self.address.get();
        let mut client = Client::open(url.with_password())?;
        if let ConnectionAddr::TcpTls { .. } = client.get_connection_info().addr() {
            // With two providers in the binary and no default, rustls would panic.
            #[cfg(feature = "aws-lc")]
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            if !authorities.is_empty() {
                let trusted =
                    TlsCertificates { client_tls: None, root_cert: Some(read_all(&authorities)?) };
                client = Client::build_with_tls(url.with_password(), trusted)?;
            }
        }
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }
}

/// Joins these files, and the files in these folders.
fn read_all(paths: &[PathBuf]) -> io::Result<Vec<u8>> {
    let mut texts = Vec::new();
    for path in paths {
        match fs::read_dir(path) {
            Ok(folder) => {
                texts.extend(folder.flatten().filter_map(|file| fs::read(file.path()).ok()))
            }
            Err(_) => texts.push(fs::read(path).map_err(|error| {
                io::Error::other(format!(
                    "cannot read the certificates in {}: {error}",
                    path.display()
                ))
            })?),
        }
    }
    Ok(texts.join(&b'\n'))
}
