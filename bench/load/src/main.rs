//! The kinds of load that wrk cannot make, as commands for the driver.
//!
//! Each opens its connections, prints `"ready"`, and takes its cues as lines on standard input.
//! Each report is a line of JSON. The end of the input ends the program.

mod broadcast;
mod connection;
mod hold;
mod http2;
mod paced;
mod post;
mod saturate;
mod tls;

use std::io::{self, Error};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use connection::Target;

const USAGE: &str = "usage: load COMMAND URL CONNECTIONS [ARGUMENTS]
  saturate URL N SECONDS      at each cue, keep one request or message in flight on each connection
  paced URL N SECONDS RATE    at each cue, send RATE requests a second, and time the answers
  hold URL N [RATE]           open at most RATE a second, stay idle, and at each cue ask on each
  post URL N                  POST all the time and never retry; at each cue, report the counts
  broadcast URL N SECONDS WS  at each cue, POST to URL, and time and count what the WebSocket WS hears
URL is SCHEME://IP:PORT/PATH, and SCHEME is http, https, ws, wss, h2, or h2c for plain-text HTTP/2.
For TLS, SSL_CERT_FILE names the server's certificate";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> io::Result<()> {
    let [command, url, count, rest @ ..] = arguments else { return Err(Error::other(USAGE)) };
    let (target, count) = (Target::parse(url)?, parse(count)?);
    let seconds = |text| parse(text).map(Duration::from_secs);
    match (*command, rest) {
        ("saturate", [time]) => saturate::run(&target, count, seconds(time)?),
        ("paced", [time, rate]) => paced::run(&target, count, seconds(time)?, parse(rate)?),
        ("hold", []) => hold::run(&target, count, Duration::ZERO),
        ("hold", [rate]) => {
            let rate: NonZeroU32 = parse(rate)?;
            hold::run(&target, count, Duration::from_secs(1) / rate.get())
        }
        ("post", []) => post::run(&target, count),
        ("broadcast", [time, listener]) => {
            broadcast::run(&target, count, seconds(time)?, &Target::parse(listener)?)
        }
        _ => Err(Error::other(USAGE)),
    }
}

fn parse<T: FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| Error::other(format!("`{text}` is not a whole number\n{USAGE}")))
}

/// Says that the load is ready, and then prints a report for each cue.
fn on_each_cue(mut report: impl FnMut() -> io::Result<serde_json::Value>) -> io::Result<()> {
    println!("\"ready\"");
    for cue in io::stdin().lines() {
        cue?;
        println!("{}", report()?);
    }
    Ok(())
}
