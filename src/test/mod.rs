//! For your own tests: an application in memory, or your real binary.
//!
//! [`App`] needs no port and no fork. Its sessions move through a real save and restore.
//!
//! ```
//! use tine::{Client, Message, Router, Session};
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! struct Counter(u64);
//!
//! impl Session for Counter {
//!     type Context = ();
//!
//!     fn message(&mut self, _: Message, client: &mut Client<'_, Self>) {
//!         self.0 += 1;
//!         client.send(self.0.to_string());
//!     }
//! }
//!
//! let app = tine::test::App::new(Router::new().websocket("/ws", |_request| Counter::default()));
//! let mut socket = app.websocket("/ws");
//! assert_eq!(socket.send("one").text(), "1");
//! app.reload();
//! assert_eq!(socket.send("two").text(), "2");
//! assert_eq!(app.get("/nowhere").status(), 404);
//! ```
//!
//! [`Process`] starts your binary, and reloads it. Both have the methods of a [`Client`]. Everything here
//! blocks, so use a plain `#[test]`. What goes wrong, or takes over 10 s, panics with the cause.

mod app;
mod client;
mod process;
mod stream;

use std::time::Duration;

pub use app::App;
pub use client::Client;
pub use process::Process;
pub use stream::Stream;

const PATIENCE: Duration = Duration::from_secs(10);
