//! An event loop of your own, on poll(2): it answers whatever it receives with its pid.
//!
//! Run it with `cargo run --example engine`, and talk to it with `nc 127.0.0.1 8080`. Send the
//! master SIGHUP, and the pid changes while the connection stays.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tine::engine::{Event, HandOffError, Incoming, Intake, Record};
use tine::{Phase, Worker};

fn serve(worker: Worker) -> tine::Result<()> {
    let mut intake = worker.open_intake()?;
    let (mut connections, mut phase) = (Vec::new(), Phase::Serving);
    loop {
        while let Some(event) = intake.next_event() {
            match event {
                Event::Connection(incoming) => connections.push(incoming),
                Event::Phase(next) => phase = next,
                // These connections have no state that a new release could fail to restore.
                Event::Sample => intake.submit_samples(&[]),
                Event::Trial(_) => intake.submit_trial(Ok(())),
                _ => {}
            }
        }
        connections.retain(answer);
        match phase {
            Phase::Retire => connections.retain(|connection| !leaves(connection, &intake)),
            Phase::Drain => connections.clear(),
            Phase::Cleanup => return Ok(()),
            _ => {}
        }
        if intake.is_exhausted() && connections.is_empty() {
            return Ok(());
        }

        let sockets = connections.iter().map(|connection| connection.socket.as_fd());
        let mut watched: Vec<_> =
            sockets.chain([intake.as_fd()]).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let timeout = match phase {
            Phase::Retire => Intake::RETRY.try_into()?,
            _ => PollTimeout::NONE,
        };
        // A signal may end the wait early, which does no harm.
        let _ = poll(&mut watched, timeout);
    }
}

/// Returns whether the connection is still open. A client that reads no answers is dropped.
fn answer(Incoming { socket, .. }: &Incoming) -> bool {
    let mut socket = socket;
    match socket.read(&mut [0; 4096]) {
        Ok(0) => false,
        Ok(_) => socket.write_all(format!("{}\n", std::process::id()).as_bytes()).is_ok(),
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

/// Hands a connection to a current worker, and returns whether this one is done with it.
fn leaves(connection: &Incoming, intake: &Intake) -> bool {
    // A record without a protocol arrives as a new connection. `is_plain` rules out TLS.
    let mut record = Record::default();
    (record.peer, record.is_plain) = (connection.peer, true);
    intake.hand_off(&[record], &[connection.socket.as_fd()]) != Err(HandOffError::Full)
}

fn main() -> tine::Exit {
    tine::Server::engine(serve).run()
}
