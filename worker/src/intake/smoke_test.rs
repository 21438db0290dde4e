//! `smoke-path`: requests that a new worker makes of its own engine, before it takes a client.
//!
//! They come as ordinary connections, on socket pairs, so they work with any engine that speaks HTTP.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use crossbeam_channel::{Receiver, Sender, bounded};
use socket2::Socket;
use tine_shared::message::Report;
use tine_shared::settings::split_smoke_path;

use crate::Worker;
use crate::process::lifecycle::Order;
use crate::process::worker::shorten;

/// What the test's thread has for the intake, at each [`Order::SmokeTest`].
#[derive(Debug)]
pub(super) enum Step {
    Serve(Socket, Option<&'static str>),
    Passed,
}

/// Returns `None` if this worker has no test to pass, or if that is for another event loop to do.
pub(super) fn begin(worker: Worker) -> io::Result<Option<Receiver<Step>>> {
    if !worker.0.is_smoke_tested || worker.0.number > 0 || worker.settings().smoke_path.is_empty() {
        return Ok(None);
    }
    let (sender, steps) = bounded(1);
    crate::spawn("smoke test", move || run(worker, &sender))?;
    Ok(Some(steps))
}

fn run(worker: Worker, steps: &Sender<Step>) {
    let give = |step| {
        let _ = steps.send(step);
        worker.0.orders.send(Order::SmokeTest);
    };
    for target in &worker.settings().smoke_path {
        let (listener, path) = split_smoke_path(target);
        // For the master to quote, if `start-timeout` passes.
        worker.report_trouble(&format!("the smoke test GET {target} has had no answer"));
        let outcome = match ask(path, |socket| give(Step::Serve(socket, listener))) {
            Ok(200..300) => continue,
            Ok(status) => format!("was answered with {status}"),
            Err(error) => format!("had no answer: {error}"),
        };
        return worker
            .report(&Report::Unfit { cause: shorten(&format!("GET {target} {outcome}")) });
    }
    give(Step::Passed);
}

fn ask(path: &str, serve: impl FnOnce(Socket)) -> io::Result<u16> {
    let (mut ours, theirs) = UnixStream::pair()?;
    theirs.set_nonblocking(true)?;
    serve(theirs.into());
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: tine-smoke-test\r\nConnection: close\r\n\r\n"
    );
    ours.write_all(request.as_bytes())?;
    let mut line = String::new();
    BufReader::new(ours.take(1024)).read_line(&mut line)?;
    let status = line.split(' ').nth(1).and_then(|status| status.trim().parse().ok());
    status.ok_or_else(|| io::Error::other("what came is no HTTP response"))
}
