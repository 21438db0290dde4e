//! A connection pool that an `on_stop` hook closes.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use r2d2_postgres::r2d2::{self, Builder, ManageConnection, PooledConnection};
use scheduled_thread_pool::ScheduledThreadPool;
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
        let (pool, close) = Self::fill(settings, manager)
            .map_err(|error| format!("cannot fill the pool for {name}: {error}"))?;
        worker.on_stop(name, close);
        Ok(pool)
    }

    /// Waits for a connection that works.
    pub fn get(&self) -> Result<PooledConnection<M>> {
        let pool = self.0.lock().unwrap().clone().ok_or("the pool is closed")?;
        Ok(pool.get()?)
    }

    /// Returns the pool, and what closes it.
    fn fill(
        settings: Builder<M>,
        manager: M,
    ) -> Result<(Self, impl FnOnce() -> Result<()> + Send + use<M>)> {
        let connector = Arc::new(ScheduledThreadPool::builder().num_threads(1).build());
        let pool = settings
            .thread_pool(Arc::clone(&connector))
            .build(manager)
            .inspect_err(|_| _ = await_release(&connector))?;
        let pool = Self(Arc::new(Mutex::new(Some(pool))));
        let for_hook = Self(Arc::clone(&pool.0));
        Ok((pool, move || for_hook.close(&connector)))
    }

    fn close(&self, connector: &ScheduledThreadPool) -> Result<()> {
        let Some(pool) = self.0.lock().unwrap().take() else { return Ok(()) };
        let state = pool.state();
        drop(pool);
        await_release(connector)?;
        match state.connections - state.idle_connections {
            0 => Ok(()),
            busy => Err(format!("work that was cut still holds {busy} of the connections").into()),
        }
    }
}

/// The thread that connects holds a clone of the pool during each job, so the closing may fall to
/// it. It is a single thread: once it has run a further job, it has let go.
fn await_release(connector: &ScheduledThreadPool) -> Result<()> {
    let (done, is_done) = mpsc::channel();
    connector.execute(move || _ = done.send(()));
    Ok(is_done.recv_timeout(CHECKOUT_TIMEOUT).map_err(|_| "a connection is still being opened")?)
}

#[cfg(test)]
mod tests {
    use std::{io, thread};

    use super::*;

    /// Its connections are clones of `token`, so that they can be counted.
    struct SlowServer {
        token: Arc<()>,
        connecting: mpsc::Sender<()>,
    }

    impl ManageConnection for SlowServer {
        type Connection = Arc<()>;
        type Error = io::Error;

        fn connect(&self) -> io::Result<Arc<()>> {
            self.connecting.send(()).unwrap();
            thread::sleep(Duration::from_millis(200));
            Ok(Arc::clone(&self.token))
        }

        fn is_valid(&self, _: &mut Arc<()>) -> io::Result<()> {
            Ok(())
        }

        fn has_broken(&self, _: &mut Arc<()>) -> bool {
            false
        }
    }

    #[test]
    fn no_connection_outlives_a_close_that_comes_while_one_is_being_opened() {
        let (token, (connecting, attempts)) = (Arc::new(()), mpsc::channel());
        let server = SlowServer { token: Arc::clone(&token), connecting };
        let (pool, close) = Pool::fill(of_size(2).min_idle(Some(1)), server).unwrap();
        // Taking the only idle connection has a second one opened.
        drop(pool.get().unwrap());
        for _ in 0..2 {
            attempts.recv_timeout(tine_tests::PATIENCE).unwrap();
        }
        close().unwrap();
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
