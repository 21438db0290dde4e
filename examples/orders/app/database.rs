//! PostgreSQL: the tables, and every statement on them.

use std::time::Duration;

use postgres::config::Host;
use postgres::{Client, Config, NoTls};
use r2d2_postgres::PostgresConnectionManager;
use tine::{Result, Worker};

use crate::errors::explain;
use crate::pool::{self, Pool};
use crate::queue::Message;

const CONNECTIONS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Two `CREATE TABLE IF NOT EXISTS` at once can collide, so several hosts take turns under a lock.
/// Statements that are sent together are one transaction, whose end releases it.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(hashtext('the schema of orders'));
    SET LOCAL client_min_messages = warning;
    CREATE TABLE IF NOT EXISTS orders (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        item text NOT NULL,
        quantity integer NOT NULL,
        shipped_at timestamptz
    );
    CREATE TABLE IF NOT EXISTS outbox (order_id bigint PRIMARY KEY, traceparent text NOT NULL);
    CREATE TABLE IF NOT EXISTS sales (item text PRIMARY KEY, quantity bigint NOT NULL);";

const PLACE: &str = "
    WITH placed AS (INSERT INTO orders (item, quantity) VALUES ($1, $2) RETURNING id)
    INSERT INTO outbox SELECT id, $3 FROM placed RETURNING order_id";

/// `SKIP LOCKED` gives the relays of all workers different rows.
const TAKE_FROM_OUTBOX: &str = "
    WITH batch AS (SELECT order_id FROM outbox ORDER BY order_id LIMIT 100 FOR UPDATE SKIP LOCKED)
    DELETE FROM outbox USING batch WHERE outbox.order_id = batch.order_id
    RETURNING outbox.order_id, traceparent";

/// The mark and the effect are one statement, so a repeat finds either both or neither.
const SHIP: &str = "
    WITH shipped AS (
        UPDATE orders SET shipped_at = now() WHERE id = $1 AND shipped_at IS NULL
        RETURNING item, quantity
    )
    INSERT INTO sales SELECT item, quantity FROM shipped
    ON CONFLICT (item) DO UPDATE SET quantity = sales.quantity + excluded.quantity";

pub struct Database(Pool<PostgresConnectionManager<NoTls>>);

/// Creates the tables that are missing.
pub fn migrate(url: &str) -> Result<()> {
    let (_, mut client) = connect(url)?;
    client
        .batch_execute(SCHEMA)
        .map_err(|error| format!("cannot create the tables: {}", explain(&error)))?;
    Ok(client.close()?)
}

/// Not through a pool, which would retry until its timeout and then hide the cause.
fn connect(url: &str) -> Result<(Config, Client)> {
    let mut config: Config = url.parse().map_err(|error| {
        format!("bad DATABASE_URL: {} (write postgres://USER@HOST/NAME)", explain(&error))
    })?;
    config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
    let client = config.connect(NoTls).map_err(|error| {
        let (place, cause) = (place(&config), explain(&error));
        format!(
            "cannot connect to PostgreSQL at {place}: {cause} (start it, or correct DATABASE_URL)"
        )
    })?;
    Ok((config, client))
}

impl Database {
    /// Opens a pool, until the worker stops.
    pub fn open(worker: Worker, url: &str) -> Result<Self> {
        let (config, client) = connect(url)?;
        client.close()?;
        let manager = PostgresConnectionManager::new(config, NoTls);
        Ok(Self(Pool::open(worker, "postgres", pool::of_size(CONNECTIONS), manager)?))
    }

    /// Commits an order together with its row in the outbox, and returns its id.
    pub fn place(&self, item: &str, quantity: i32, traceparent: &str) -> Result<i64> {
        Ok(self.0.get()?.query_one(PLACE, &[&item, &quantity, &traceparent])?.get(0))
    }

    /// Has `send` pass on some of the outbox, and returns how many messages that was. They stay
    /// in the outbox unless it succeeds.
    pub fn take_from_outbox(&self, send: impl FnOnce(&[Message]) -> Result<()>) -> Result<usize> {
        let mut client = self.0.get()?;
        let mut transaction = client.transaction()?;
        let messages: Vec<_> = (transaction.query(TAKE_FROM_OUTBOX, &[])?.iter())
            .map(|row| Message { order: row.get(0), traceparent: row.get(1) })
            .collect();
        if !messages.is_empty() {
            send(&messages)?;
        }
        transaction.commit()?;
        Ok(messages.len())
    }

    /// Marks an order as shipped and adds it to the sales. Returns false if that had been done.
    pub fn ship(&self, order: i64) -> Result<bool> {
        Ok(self.0.get()?.execute(SHIP, &[&order])? == 1)
    }
}

/// Where the server is. The URL itself may hold a password, so it stays out of the log.
fn place(config: &Config) -> String {
    let port = config.get_ports().first().unwrap_or(&5432);
    match config.get_hosts().first() {
        Some(Host::Tcp(host)) => format!("{host}:{port}"),
        Some(Host::Unix(directory)) => directory.display().to_string(),
        None => "an unnamed host".to_owned(),
    }
}
