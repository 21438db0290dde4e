//! Each limit, just within it and far beyond it, with little memory and beside other clients.

mod counts;
mod sizes;
mod times;

use std::ops::Deref;

use tine_tests::{Load, Process, Server, WebSocket};

use crate::fixture;

/// The most private memory that each process may ask for, touched or not, stacks included.
const MEMORY_CAP: usize = 128 << 20;

/// A server with one worker, which aborts if it needs more than [`MEMORY_CAP`].
fn capped(flags: &str) -> Server {
    let site = fixture("");
    let script =
        format!("ulimit -s 2048; ulimit -d {}; exec ./app --workers 1 {flags}", MEMORY_CAP >> 10);
    site.spawn(&mut site.wrapped(&["sh", "-ec", &script], "")).ready()
}

/// A [`capped`] server with bystanders. When it is dropped, it asserts that they noticed nothing.
struct Watched {
    worker: Process,
    socket: WebSocket,
    load: Option<Load>,
    server: Server,
}

impl Watched {
    /// The connections that the bystanders hold.
    const CONNECTIONS: u64 = 2;

    fn start(flags: &str) -> Self {
        let server = capped(flags);
        Self {
            worker: server.workers()[0],
            socket: WebSocket::open(server.address, "/ws"),
            load: Some(Load::start(server.address, 1, 0)),
            server,
        }
    }
}

impl Deref for Watched {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some(load) = self.load.take().filter(|_| !std::thread::panicking()) {
            load.assert_unharmed();
            assert_eq!(self.socket.send("hi").counted(), (1, self.worker.0, "hi".into()));
            assert_eq!(self.server.get("/").status, 200);
        }
    }
}
