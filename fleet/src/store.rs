//! The store of a fleet. Each call is one run of `store.lua`.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{FromRedisValue, Script, ToRedisArgs};
use tine_shared::message::Fleet;
use tine_shared::scoreboard::StoreCells;
use tine_shared::store::{
    Backend, ENTRY_OVERHEAD, Failure, PAGE_LIMIT, Page, SWEEP_LIMIT, Write, WriteKind, Written,
};
use tine_shared::{Moment, note};

use crate::pool::{Effect, Pool};

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("prelude.lua"), include_str!("store.lua"))));

/// Lua's numbers are exact for no longer times. It is over 30,000 years.
const LONGEST_LIFE: Duration = Duration::from_secs(1 << 40);

/// One worker's way to the store in Redis.
pub struct RedisStore {
    pool: Pool,
    keys: [String; 3],
    size: usize,
    cells: &'static StoreCells,
    has_read_policy: AtomicBool,
}

impl RedisStore {
    /// It does not connect yet. `size` is `store-size`.
    pub fn new(fleet: Fleet, size: usize, cells: &'static StoreCells) -> Self {
        let pool = Pool::new(fleet);
        let keys =
            ["values", "keys", "expiries"].map(|part| pool.address.key(&format!("store:{part}")));
        Self { pool, keys, size, cells, has_read_policy: AtomicBool::new(false) }
    }

    fn run<T: FromRedisValue>(
        &self,
        action: &str,
        effect: Effect,
        arguments: impl ToRedisArgs,
        deadline: Moment,
    ) -> Result<T, Failure> {
        let mut call = SCRIPT.key(&self.keys[..]);
        call.arg((action, ENTRY_OVERHEAD)).arg(arguments);
        self.pool.call(effect, deadline, |redis| call.invoke(redis))
    }

    fn note_usage(&self, (outcome, used, entries): (usize, u64, u64)) -> usize {
        self.cells.used.set(used);
        self.cells.entries.set(entries);
        outcome
    }

    /// An ACL may forbid asking, and then nothing is said.
    fn warn_of_eviction(&self, deadline: Moment) {
        let ask =
            |redis: &mut redis::Connection| redis::cmd("INFO").arg("memory").query::<String>(redis);
        let info = self.pool.call(Effect::Repeatable, deadline, ask).unwrap_or_default();
        let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"));
        if let Some(policy) = policy.filter(|policy| policy.starts_with("allkeys")) {
            note!(
                Warn,
                "the fleet's Redis has the maxmemory-policy {policy}, so it may evict the whole store (use noeviction, or a volatile one)"
            );
        }
    }
}

impl Backend for RedisStore {
    fn get(&self, key: &[u8], deadline: Moment) -> Result<Option<Vec<u8>>, Failure> {
        self.run("get", Effect::Repeatable, key, deadline)
    }

    fn write(&self, write: &Write, deadline: Moment) -> Result<Written, Failure> {
        let (action, seen) = match &write.kind {
            WriteKind::Replace => ("replace", None),
            WriteKind::Swap(seen) => ("swap", seen.as_deref()),
        };
        let millis = |time: Duration| time.min(LONGEST_LIFE).as_micros().div_ceil(1000).to_string();
        let (value, lifetime) = (write.value.as_deref(), write.time_to_live.map(millis));
        let arguments = (
            &write.key[..],
            value.unwrap_or_default(),
            lifetime.unwrap_or_default(),
            self.size,
            seen.unwrap_or_default(),
        );
        Ok(match self.note_usage(self.run(action, Effect::Once, arguments, deadline)?) {
            2 => Written::Conflict,
            3 => Written::Full,
            entries => Written::Done { had_entry: entries == 1 },
        })
    }

    fn list(&self, prefix: &[u8], from: &[u8], deadline: Moment) -> Result<Page, Failure> {
        let (entries, last) =
            self.run("list", Effect::Repeatable, (prefix, from, PAGE_LIMIT), deadline)?;
        Ok(Page { entries, last })
    }

    fn sweep(&self, deadline: Moment) -> Result<bool, Failure> {
        let removed =
            self.note_usage(self.run("sweep", Effect::Repeatable, SWEEP_LIMIT, deadline)?);
        if !self.has_read_policy.swap(true, Relaxed) {
            self.warn_of_eviction(deadline);
        }
        Ok(removed == SWEEP_LIMIT)
    }

    fn reads_at_once(&self) -> bool {
        false
    }
}
