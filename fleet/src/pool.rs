//! Connections to Redis for any number of threads, whose calls fail at once while it is away.

use std::sync::Mutex;
use std::time::Duration;

use redis::RedisResult;
use tine_shared::message::Fleet;
use tine_shared::store::{Failure, PATIENCE};
use tine_shared::{Moment, lock};

use crate::connection::{Address, Connection};

const IDLE_LIMIT: usize = 64;
/// A connection that has rested for longer is tried before a write is trusted to it.
const FRESH: Duration = Duration::from_millis(100);
/// How long after a failure Redis is left alone.
const REST: Duration = Duration::from_millis(50);

pub(crate) struct Pool {
    pub address: Address,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the time of its last answer.
    idle: Vec<(Connection, Moment)>,
    /// Set while Redis is away: why, and when one call may try again.
    outage: Option<(String, Moment)>,
}

/// Whether commands may be sent a second time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Repeatable,
    Once,
}

impl Pool {
    /// It does not connect yet.
    pub fn new(fleet: Fleet) -> Self {
        Self { address: Address::new(fleet), state: Mutex::default() }
    }

    pub fn call<T>(
        &self,
        effect: Effect,
        deadline: Moment,
        commands: impl Fn(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T, Failure> {
        let (mut connection, answered_at) = self.take(deadline)?;
        let away = |cause: String| Failure::Unavailable(self.note_outage(&cause));
        // An error that Redis itself gives leaves the connection sound, and the outcome known.
        let send = |redis: &mut redis::Connection| match commands(redis) {
            Err(refusal) if refusal.code().is_some() => Ok(Err(refusal)),
            outcome => outcome.map(Ok),
        };
        let answer = match effect {
            Effect::Repeatable => connection.call_with_retry(PATIENCE / 2, send).map_err(away)?,
            Effect::Once => {
                if Moment::now() - answered_at > FRESH {
                    connection
                        .call_with_retry(PATIENCE / 2, |redis| redis::cmd("PING").exec(redis))
                        .map_err(away)?;
                }
                connection
                    .call(send)
                    .map_err(|cause| Failure::OutcomeUnknown(self.note_outage(&cause)))?
            }
        };
        self.put_back(connection);
        answer.map_err(|refusal| {
            Failure::Unavailable(format!("the fleet's Redis refuses: {refusal}"))
        })
    }

    fn take(&self, deadline: Moment) -> Result<(Connection, Moment), Failure> {
        let (mut state, now) = (lock(&self.state), Moment::now());
        match &mut state.outage {
            Some((cause, retry_at)) if now < *retry_at => {
                return Err(Failure::Unavailable(cause.clone()));
            }
            Some((_, retry_at)) => *retry_at = now + PATIENCE,
            None if now >= deadline => {
                return Err(Failure::Unavailable(format!(
                    "no thread was free within {PATIENCE:?}"
                )));
            }
            None => {}
        }
        let new = || (Connection::new(self.address.clone(), PATIENCE), Moment::default());
        Ok(state.idle.pop().unwrap_or_else(new))
    }

    fn put_back(&self, connection: Connection) {
        let mut state = lock(&self.state);
        state.outage = None;
        if state.idle.len() < IDLE_LIMIT {
            state.idle.push((connection, Moment::now()));
        }
    }

    fn note_outage(&self, cause: &str) -> String {
        let cause = format!("the fleet's Redis is away: {cause}");
        *lock(&self.state) =
            State { idle: Vec::new(), outage: Some((cause.clone(), Moment::now() + REST)) };
        cause
    }
}
