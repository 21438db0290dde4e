//! A program that was written against the release `254a93f`, and must work with every later one.
//!
//! **Never change this folder** to make it build: an error here is a break for tine's users. It uses each
//! documented item that has come since `tests/release/frozen`, with the types spelled out. `$FROZEN` chooses
//! what it does.

mod kit;
mod router;
mod settings;
mod tower;

use tine::{Exit, Flags, Result, Server, StopToken};

#[derive(clap::Parser)]
struct Arguments {
    #[command(flatten)]
    tine: Flags,
}

fn main() -> Exit {
    let server: Server = match std::env::var("FROZEN").unwrap_or_default().as_str() {
        "kit" => kit::exit_after(kit::test),
        "save" => kit::exit_after(kit::save),
        "restore" => kit::exit_after(kit::restore),
        "tower" => Server::tower(tower::application),
        _ => Server::http_with(router::routes),
    };
    let migrate = |stop: StopToken| -> Result<()> {
        Ok(std::fs::write("migrated", stop.is_set().to_string())?)
    };
    let Arguments { tine } = clap::Parser::parse();
    server
        .version("1.0")
        .before_release(migrate)
        .record_metrics()
        .configure(settings::configure)
        .flags(tine)
        .run()
}
