//! A program that was written against the release `e8b8dad`, and must work with every later one.
//!
//! **Never change this folder** to make it build: an error here is a break for tine's users. A later
//! release gets a folder of its own. It uses every documented item that can be reached from `tine`,
//! with the types spelled out. `$FROZEN` chooses how it serves.

mod engine;
mod http;
mod protocol;
mod session;
mod settings;
mod tower;
mod traits;
mod worker;

use std::process::{ExitCode, Termination};

use tine::{Exit, Flags, Preload, Request, Result, Router, Server, Worker};

/// Its own flags have the names of settings that tine has gained since, or may yet.
#[derive(clap::Parser)]
struct Arguments {
    #[arg(long, default_value = "its own")]
    queue_timeout: String,
    #[arg(long)]
    max_buffered: Option<String>,
    #[arg(long)]
    request_timeout: Option<String>,
    #[arg(long)]
    stream_grace: Option<String>,
    #[arg(long)]
    log_file: Option<String>,
    #[arg(long)]
    log_format: Option<String>,
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    tine: Flags,
}

fn main() -> ExitCode {
    let Arguments { queue_timeout, tine, .. } = clap::Parser::parse();
    let own = queue_timeout.clone();
    let preload: Preload<String> = Server::preload(move || -> Result<String> { Ok(own) });
    let server: Server = match std::env::var("FROZEN").unwrap_or_default().as_str() {
        "handler" => Server::http(move |_: Request| queue_timeout.clone()),
        "router" => Server::http_with(|worker: Worker| http::routes("router", worker)),
        "preloaded router" => {
            preload.http_with(|text: &'static String, worker: Worker| -> Result<Router> {
                http::routes(text, worker)
            })
        }
        "protocol" => Server::tcp::<protocol::Lines>(|_: Worker| -> Result<u64> { Ok(1) }),
        "preloaded protocol" => {
            preload.tcp::<protocol::Lines>(|_: &'static String, _: Worker| Ok(1))
        }
        "engine" => Server::engine(engine::serve),
        "preloaded engine" => {
            preload.engine(|_: &'static String, worker: Worker| engine::serve(worker))
        }
        "tower" => Server::tower(|worker| tower::application("tower", worker)),
        _ => preload.tower(|text: &'static String, worker| tower::application(text, worker)),
    };
    let exit: Exit = server.configure(settings::configure).flags(tine).without_logger().run();
    let _: u8 = exit.code();
    exit.report()
}
