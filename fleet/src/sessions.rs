//! The sessions that hosts have saved as they stopped. Each is a string that expires, at `resume:NAME`.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use tine_shared::Moment;
use tine_shared::message::Fleet;
use tine_shared::store::{Failure, PATIENCE, TakenSession};

use crate::pool::{Effect, Pool};

static TAKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(include_str!("prelude.lua"), include_str!("sessions.lua")))
});

/// One worker's way to the saved sessions.
pub struct RedisSessions {
    pool: Pool,
    prefix: String,
}

impl RedisSessions {
    /// It does not connect yet.
    pub fn new(fleet: Fleet) -> Self {
        let pool = Pool::new(fleet);
        Self { prefix: pool.address.key("resume:"), pool }
    }

    /// Keeps each session under its name, for `window`.
    pub fn put(&self, sessions: &[(&str, &[u8])], window: Duration) -> Result<(), Failure> {
        let (mut commands, millis) = (redis::pipe(), window.as_millis().clamp(1, 1 << 50) as u64);
        for (name, saved) in sessions {
            commands.cmd("SET").arg((self.prefix.clone() + name, saved, "PX", millis));
        }
        self.pool.call(Effect::Repeatable, Moment::now() + PATIENCE, |redis| commands.exec(redis))
    }

    /// Removes the session of each name.
    pub fn take(&self, names: &[&str]) -> Result<Vec<TakenSession>, Failure> {
        let call =
            TAKE.key(names.iter().map(|name| self.prefix.clone() + name).collect::<Vec<_>>());
        let taken: Vec<(Option<Vec<u8>>, u64)> =
            self.pool.call(Effect::Once, Moment::now() + PATIENCE, |redis| call.invoke(redis))?;
        Ok(taken.into_iter().map(|(saved, left)| (saved, Duration::from_millis(left))).collect())
    }
}
