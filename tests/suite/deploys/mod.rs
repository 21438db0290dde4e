//! Deploys that judge themselves, and what an operator can do about one.

mod before_release;
mod canary;
mod command;
mod errors;
mod going_back;
mod in_place;
mod spreading;
mod upgrade;
mod verdicts;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::Value;
use tine_tests::{Connection, Process, Server, WebSocket};

/// The status of the generation in this role.
#[track_caller]
fn generation(server: &Server, role: &str) -> Value {
    let status = server.status();
    status["generations"]
        .as_array()
        .unwrap()
        .iter()
        .find(|own| own["role"] == role)
        .expect(role)
        .clone()
}

pub fn open_sockets(server: &Server, count: usize) -> Vec<WebSocket> {
    (0..count).map(|_| WebSocket::open(server.target, "/ws")).collect()
}

/// Asserts that each socket has its `count`, and returns who has answered.
#[track_caller]
pub fn count_on(sockets: &mut [WebSocket], count: u64) -> Vec<Process> {
    let answer = |socket: &mut WebSocket| {
        let (own, pid, _) = socket.send("").counted();
        assert_eq!(own, count);
        Process(pid)
    };
    sockets.iter_mut().map(answer).collect()
}

/// Repeats `request` on threads while `work` runs, and returns how often it gave `false`.
pub fn meanwhile<S>(
    clients: usize,
    state: impl Fn() -> S + Sync,
    request: impl Fn(&mut S) -> bool + Sync,
    work: impl FnOnce(),
) -> usize {
    let is_over = AtomicBool::new(false);
    let client = || {
        let mut state = state();
        let rounds = (0..30_000).take_while(|_| !is_over.load(Relaxed));
        rounds
            .inspect(|_| thread::sleep(std::time::Duration::from_millis(2)))
            .filter(|_| !request(&mut state))
            .count()
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        let failures = clients.into_iter().map(|client| client.join().unwrap()).sum();
        outcome.map_or_else(|panic| std::panic::resume_unwind(panic), |()| failures)
    })
}

/// Asks for `/checked` during `work`, and returns how many answers were not 200.
fn under_load(server: &Server, keeps_alive: bool, work: impl FnOnce()) -> usize {
    let ask = |kept: &mut Connection| {
        let reply = if keeps_alive { kept.get("/checked") } else { server.get("/checked") };
        reply.status == 200
    };
    let before = answered(server);
    meanwhile(
        4,
        || server.connect(),
        ask,
        || {
            tine_tests::wait_until("the load", || answered(server) > before + 100);
            work();
        },
    )
}

fn answered(server: &Server) -> u64 {
    generation(server, "current")["requests"].as_u64().unwrap()
}
