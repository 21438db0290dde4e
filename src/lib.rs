//! A prefork server framework for Linux, whose deploys lose no request and close no connection.
//!
//! ```no_run
//! fn main() -> tine::Exit {
//!     tine::Server::http(|_request| "Hello, World!").run()
//! }
//! ```
//!
//! That binary is a master with a worker per CPU. SIGTERM drains it, and SIGHUP rolls it over to
//! the binary that is on disk by then, with every connection still open.
//!
//! - [`Server`] builds and runs a server, and [`Settings`] tunes it.
//! - [`Router`], [`Request`] and [`Response`] are for HTTP.
//! - [`Session`] is for WebSockets and server-sent events, and [`Protocol`] for raw TCP.
//! - [`Worker`] has the hooks, timers and tasks of one process.
//! - [`Store`] is for what all workers share, and what has to outlive them.
//! - [`mod@test`] is for your own tests.
//! - [`engine`] is for bringing an event loop of your own.

mod flags;
mod launch;
mod loader;
mod logger;
mod server;
pub mod test;

pub use flags::Flags;
pub use http::{Method, StatusCode};
pub use launch::Exit;
pub use server::{Preload, Server};
#[cfg(feature = "tower")]
pub use tine_macros::main;
pub use tine_shared::Moment;
pub use tine_shared::settings::{
    Address, CancelOnDisconnect, FleetUrl, LogFormat, Settings, TrustedProxy,
};
pub use tine_shared::subscriptions::MessageId;
pub use tine_worker::{
    Body, Client, Closed, Endpoint, Handle, Handler, IntoResponse, IntoSession, Json, Message,
    Refusal, Request, Response, Router, Session, SseEvent as Event, inline, metrics, serial,
    streamed,
};
pub use tine_worker::{
    ClientCertificate, Completion, Error, Link, Listener, Missed, Phase, Protocol, PublishError,
    Published, Remote, Result, Save, SendError, Serial, SerialError, State, StopToken, Store,
    StoreError, StorePage, Subscription, Worker,
};

/// A JavaScript module for browsers and Node, whose `ResumingSocket` comes back to its session when a host
/// stops. Serve it as `text/javascript`.
pub const CLIENT_SCRIPT: &str = include_str!("../client/tine.mjs");

/// Serves an axum router, or any tower service, in place of binding a listener and `axum::serve`. It is for
/// the body of [`#[tine::main]`](main) or [`Server::main`], once.
///
/// It returns when this worker has drained. The rest of `main` then has what is left of `cleanup-timeout`.
#[cfg(feature = "tower")]
pub async fn serve(application: impl tower::Application) -> std::io::Result<()> {
    logger::install_if_deferred();
    tine_worker::tower::serve(application).await
}

/// For axum, tonic and other tower services. Start at [`#[tine::main]`](main).
#[cfg(feature = "tower")]
pub mod tower {
    pub use tine_worker::tower::{
        Application, AsyncWorker, ClientExt, MainOutput, Open, Received, SerialExt, Socket,
        set_body_limit,
    };
}

/// The seam between a worker and its event loop, for [`Server::engine`].
///
/// Start at [`Intake`](engine::Intake). The example `engine` is a whole engine on one screen.
pub mod engine {
    pub use tine_shared::record::Record;
    pub use tine_shared::scoreboard::HandOff;
    pub use tine_worker::{
        ActiveRequest, Adoptee, Cut, Event, Give, HandOffError, Incoming, Intake, Meter, Reactor,
        Seat, catch_handler,
    };
}

/// Has the code in the README and the manual compiled as doctests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)+) => {$(#[doc = include_str!($path)] mod $name {})+};
    }

    pages! {
        tls: "../docs/tls.md",
        cluster: "../docs/cluster.md",
        reload: "../docs/reload.md",
        releasing: "../docs/releasing.md",
        writing: "../docs/writing.md",
        shutdown: "../docs/shutdown.md",
        start_up: "../docs/start-up.md",
        fleet: "../docs/fleet.md",
    }
}
