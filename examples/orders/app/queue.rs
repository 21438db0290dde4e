//! Redis: a stream with one consumer group, as a queue that delivers at least once.

use std::time::Duration;

use r2d2_postgres::r2d2::CustomizeConnection;
use redis::streams::{StreamAutoClaimOptions, StreamId, StreamReadOptions};
use redis::{Client, Connection, RedisError, RedisResult, TypedCommands};
use tine::{Result, Worker};

use crate::pool::{self, Pool};

const STREAM: &str = "orders";
const GROUP: &str = "shipping";
/// One for each task.
const CONNECTIONS: u32 = 2;
const BATCH: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A stop cannot interrupt a blocking read, so this is how long it may have to wait for one.
const BLOCK_MS: usize = 100;
/// A message that has gone unacknowledged for this long is taken from its consumer.
const ABANDONED_MS: usize = 30_000;

/// The news that an order is to be shipped.
pub struct Message {
    pub order: i64,
    /// The span that placed the order.
    pub traceparent: String,
}

/// A message that stays in the queue until it is [acknowledged](Queue::acknowledge).
pub struct Delivery(StreamId);

impl Delivery {
    /// The message, unless something else wrote this entry.
    pub fn message(&self) -> Option<Message> {
        Some(Message { order: self.0.get("order")?, traceparent: self.0.get("traceparent")? })
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }
}

pub struct Queue {
    pool: Pool<Client>,
    consumer: String,
}

impl Queue {
    /// Creates the stream and its group if they are missing, and connects until the worker stops.
    pub fn open(worker: Worker, url: &str) -> Result<Self> {
        let client = Client::open(url)
            .map_err(|error| format!("bad REDIS_URL: {error} (write redis://HOST)"))?;
        let mut first = client.get_connection_with_timeout(TIMEOUT).map_err(|error| {
            let place = client.get_connection_info().addr();
            format!("cannot connect to Redis at {place}: {error} (start it, or correct REDIS_URL)")
        })?;
        Timeouts.on_acquire(&mut first)?;
        create_group(&mut first)
            .map_err(|error| format!("cannot create the Redis stream {STREAM:?}: {error}"))?;

        let settings = pool::of_size(CONNECTIONS).connection_customizer(Box::new(Timeouts));
        // Redis remembers every name, so a pid would add one per reload. Sharing one is harmless,
        // because messages are reclaimed by age and not by owner.
        let consumer = format!("worker-{}", worker.index());
        Ok(Self { pool: Pool::open(worker, "redis", settings, client)?, consumer })
    }

    pub fn send(&self, messages: &[Message]) -> Result<()> {
        let mut commands = redis::pipe();
        for Message { order, traceparent } in messages {
            let fields = [("order", &order.to_string()), ("traceparent", traceparent)];
            commands.xadd(STREAM, "*", &fields);
        }
        Ok(commands.exec(&mut *self.pool.get()?)?)
    }

    /// Takes messages that a crash or an error left behind, or else waits briefly for new ones.
    pub fn receive(&self) -> Result<Vec<Delivery>> {
        let mut redis = self.pool.get()?;
        let entries = match self.read(&mut redis) {
            // Redis has come back without its data.
            Err(error) if error.code() == Some("NOGROUP") => {
                create_group(&mut redis)?;
                return Err(error.into());
            }
            outcome => outcome?,
        };
        Ok(entries.into_iter().map(Delivery).collect())
    }

    fn read(&self, redis: &mut Connection) -> RedisResult<Vec<StreamId>> {
        let options = StreamAutoClaimOptions::default().count(BATCH);
        let abandoned =
            redis.xautoclaim_options(STREAM, GROUP, &self.consumer, ABANDONED_MS, "0", options)?;
        if !abandoned.claimed.is_empty() {
            return Ok(abandoned.claimed);
        }
        let options =
            StreamReadOptions::default().group(GROUP, &self.consumer).count(BATCH).block(BLOCK_MS);
        let new = redis.xread_options(&[STREAM], &[">"], &options)?.unwrap_or_default();
        Ok(new.keys.into_iter().flat_map(|stream| stream.ids).collect())
    }

    /// Deletes the entry too, or the stream would grow without end.
    pub fn acknowledge(&self, delivery: &Delivery) -> Result<()> {
        let ids = [delivery.id()];
        let mut commands = redis::pipe();
        commands.atomic().xack(STREAM, GROUP, &ids).xdel(STREAM, &ids);
        Ok(commands.exec(&mut *self.pool.get()?)?)
    }
}

fn create_group(redis: &mut Connection) -> RedisResult<()> {
    match redis.xgroup_create_mkstream(STREAM, GROUP, "0") {
        Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
        outcome => outcome,
    }
}

/// Keeps a Redis that has gone silent from holding a task, and so the drain.
#[derive(Debug)]
struct Timeouts;

impl CustomizeConnection<Connection, RedisError> for Timeouts {
    fn on_acquire(&self, redis: &mut Connection) -> RedisResult<()> {
        redis.set_read_timeout(Some(TIMEOUT))?;
        redis.set_write_timeout(Some(TIMEOUT))
    }
}
