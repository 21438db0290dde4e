//! A connection pool that an `on_stop` hook closes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use r2d2_postgres::r2d2::{self, Builder, ManageConnection, PooledConnection};
use tine::{Result, Worker};

const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(5);

/// r2d2 closes its connections when the last clone of a pool is dropped, but a worker exits
/// without dropping its handlers. So there is only one clone, where the hook can take it away.
pub struct Pool<M: ManageConnection>(Arc<Mutex<Option<r2d2::Pool<M>>>>);

/// The settings of a pool that opens all its connections before the worker is ready.
pub fn of_size<M: ManageConnection>(connections: u32) -> Builder<M> {
    Builder::new().max_size(connections).connection_timeout(CHECKOUT_TIMEOUT)
}

impl<M: ManageConnection> Pool<M> {
    /// Opens the connections, and registers the hook `name` to close them.
    pub fn open(worker: Worker, name: &str, settings: Builder<M>, manager: M) -> Result<Self> {
        let pool = settings
            .build(manager)
            .map_err(|error| format!("cannot fill the pool for {name}: {error}"))?;
        let pool = Self(Arc::new(Mutex::new(Some(pool))));
        let for_hook = Self(Arc::clone(&pool.0));
        worker.on_stop(name, move || for_hook.close());
        Ok(pool)
    }

    /// Waits for a connection that works.
    pub fn get(&self) -> Result<PooledConnection<M>> {
        let pool = self.0.lock().unwrap().clone().ok_or("the pool is closed")?;
        Ok(pool.get()?)
    }

    fn close(&self) -> Result<()> {
        let Some(pool) = self.0.lock().unwrap().take() else { return Ok(()) };
        let state = pool.state();
        drop(pool);
        match state.connections - state.idle_connections {
            0 => Ok(()),
            busy => Err(format!("work that was cut still holds {busy} of the connections").into()),
        }
    }
}
