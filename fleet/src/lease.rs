//! The right to run a singleton, which one host of the fleet has at a time.
//!
//! A holder trusts its lease only for part of its length, counted from before it asked. So it stops by its
//! own clock before Redis can give the lease to another, whatever the network does.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{FromRedisValue, Script, ToRedisArgs};
use tine_shared::Moment;
use tine_shared::message::Fleet;

use crate::connection::{Address, Connection};

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("prelude.lua"), include_str!("lease.lua"))));

/// One contender's side of a lease. Its methods wait for Redis: at each step, for a fifth of the lease's length.
pub struct Lease {
    connection: Connection,
    name: String,
    host: u64,
    length: Duration,
    /// Whether the lease is known to have had a holder, who may outlive Redis' memory of it.
    has_had_holder: bool,
    /// After an outage, a holder gets until then to put its lease back.
    defer_until: Moment,
    /// When the last periodic call was due, by Redis' clock.
    last_tick: Option<u64>,
}

/// What a periodic singleton is to do.
#[derive(Debug, PartialEq)]
pub enum Tick {
    /// Make the call. No other host will.
    Now,
    /// Ask again after this time.
    After(Duration),
}

impl Lease {
    /// It does not connect yet.
    pub fn new(fleet: Fleet, name: &str, host: u64, length: Duration) -> Self {
        let connection = Connection::new(Address::new(fleet), length / 5);
        Self {
            connection,
            name: name.to_owned(),
            host,
            length,
            has_had_holder: false,
            defer_until: Moment::default(),
            last_tick: None,
        }
    }

    /// The same lease on a connection of its own.
    pub fn for_another_thread(&self) -> Self {
        Self::new(self.connection.address.get(), &self.name, self.host, self.length)
    }

    /// How often a holder renews it.
    pub fn renewal_interval(&self) -> Duration {
        self.length / 10
    }

    /// Returns the fencing number, and until when that holds, if this host now has the lease.
    pub fn take(&mut self) -> Result<Option<(u64, Moment)>, String> {
        let (asked_at, grace) = (Moment::now(), 2 * self.renewal_interval());
        if asked_at < self.defer_until {
            return Ok(None);
        }
        if self.has_had_holder && !self.connection.is_open() {
            self.connection.call(|redis| redis::cmd("PING").exec(redis))?;
            self.defer_until = Moment::now() + grace;
            return Ok(None);
        }
        // A newcomer cannot tell a new Redis from one that has been emptied, and should not wait long for the first.
        let quarantine = if self.has_had_holder { self.length } else { grace };
        let fence: i64 = self.call("take", quarantine.as_millis() as u64)?;
        self.has_had_holder |= fence >= 0;
        // Another holder moves the schedule on.
        self.last_tick.take_if(|_| fence == 0);
        Ok((fence > 0).then(|| (fence.cast_unsigned(), self.trusted_until(asked_at))))
    }

    /// Returns until when it holds now, or `None` if another has taken it.
    pub fn renew(&mut self, fence: u64) -> Result<Option<Moment>, String> {
        let asked_at = Moment::now();
        Ok(self.call::<bool>("renew", fence)?.then(|| self.trusted_until(asked_at)))
    }

    /// Lets another take it at once. If this fails, it runs out by itself.
    pub fn release(&mut self, fence: u64) {
        let _ = self.call::<()>("release", fence);
    }

    /// Asks the fleet's one schedule.
    pub fn tick(&mut self, fence: u64, period: Duration) -> Result<Tick, String> {
        let (last, wait) = self.call("tick", (fence, period.as_millis() as u64, self.last_tick))?;
        self.last_tick = Some(last);
        Ok(if wait == 0 { Tick::Now } else { Tick::After(Duration::from_millis(wait)) })
    }

    /// The rest of its length is for the singleton to return in.
    fn trusted_until(&self, asked_at: Moment) -> Moment {
        asked_at + self.length / 5 * 3
    }

    fn call<T: FromRedisValue>(
        &mut self,
        action: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, String> {
        let mut call = SCRIPT.prepare_invoke();
        for kind in ["lease", "singleton"] {
            call.key(self.connection.address.key(&format!("{kind}:{}", self.name)));
        }
        call.arg((action, self.host, self.length.as_millis() as u64)).arg(arguments);
        self.connection.call(|redis| call.invoke(redis))
    }
}
