//! Running the clients, and telling a killed worker's connections from any other that breaks.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tine_tests::{Connection, Target, wait_until};

use super::clients::{self, News};

/// Uses one connection. It panics at a wrong answer, and fails if the connection breaks.
pub type Script = fn(Connection, &mut Client) -> io::Result<()>;
/// A script, with its name and how many clients run it.
pub type Kind = (&'static str, usize, Script);

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    /// The clients' ports that a worker held when it was killed, and when that was.
    doomed: Mutex<HashMap<u16, Instant>>,
    casualties: AtomicU64,
    news: News,
}

/// One thread that runs a script again and again.
pub struct Client {
    pub random: fastrand::Rng,
    shared: Arc<Shared>,
    exchanges: Arc<AtomicU64>,
}

impl Client {
    pub fn news(&self) -> &News {
        &self.shared.news
    }

    /// Counts an exchange that was right.
    pub fn succeed(&self) {
        self.exchanges.fetch_add(1, SeqCst);
    }

    /// Leaves the server some CPU, and says whether the run goes on.
    pub fn rest(&mut self, most_millis: u64) -> bool {
        thread::sleep(Duration::from_micros(self.random.u64(..=most_millis * 1000)));
        !self.shared.is_over.load(SeqCst)
    }

    fn run(mut self, target: Target, script: Script) {
        while self.rest(10) {
            let (opened, connection) = (Instant::now(), Connection::open(target).unwrap());
            let port = connection.0.get_ref().local_addr().unwrap().as_socket().unwrap().port();
            let Err(error) = script(connection, &mut self) else { continue };
            let was_doomed = self.shared.doomed.lock().unwrap().get(&port) >= Some(&opened);
            let hangs = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
            assert!(was_doomed && !hangs, "the connection from port {port} broke: {error}");
            self.shared.casualties.fetch_add(1, SeqCst);
        }
    }
}

/// All the clients.
pub struct Traffic {
    shared: Arc<Shared>,
    threads: RefCell<Vec<JoinHandle<()>>>,
    exchanges: Vec<Arc<AtomicU64>>,
}

impl Traffic {
    /// Starts the usual clients, and `more`.
    pub fn start(target: Target, more: &[Kind], random: &mut fastrand::Rng) -> Self {
        let (shared, mut threads, mut counters) =
            (Arc::<Shared>::default(), Vec::new(), Vec::new());
        for &(name, count, script) in clients::ALL.iter().chain(more) {
            for _ in 0..count {
                let exchanges = Arc::<AtomicU64>::default();
                counters.push(Arc::clone(&exchanges));
                let client =
                    Client { random: random.fork(), shared: Arc::clone(&shared), exchanges };
                let thread = thread::Builder::new().name(name.to_owned());
                threads.push(thread.spawn(move || client.run(target, script)).unwrap());
            }
        }
        let traffic = Self { shared, threads: threads.into(), exchanges: counters };
        traffic.await_progress();
        traffic
    }

    /// Allows the connections from these ports to break.
    pub fn doom(&self, ports: BTreeSet<u16>) {
        let now = Instant::now();
        self.shared.doomed.lock().unwrap().extend(ports.into_iter().map(|port| (port, now)));
    }

    /// How many doomed connections have broken.
    pub fn casualties(&self) -> u64 {
        self.shared.casualties.load(SeqCst)
    }

    /// Panics if a client has.
    pub fn check(&self) {
        assert!(!self.threads.borrow().iter().any(JoinHandle::is_finished), "a client has failed");
    }

    /// Waits until each client has begun and ended another exchange.
    pub fn await_progress(&self) {
        let goals: Vec<_> = self.exchanges.iter().map(|count| count.load(SeqCst) + 2).collect();
        wait_until("each client to be answered", || {
            self.check();
            self.exchanges.iter().zip(&goals).all(|(count, &goal)| count.load(SeqCst) >= goal)
        });
    }

    /// Ends the clients, and returns how many doomed connections broke.
    pub fn finish(self) -> u64 {
        self.await_progress();
        self.shared.is_over.store(true, SeqCst);
        self.threads.take().into_iter().for_each(|thread| thread.join().unwrap());
        let exchanges: u64 = self.exchanges.iter().map(|count| count.load(SeqCst)).sum();
        let casualties = self.casualties();
        println!(
            "{exchanges} exchanges were right; {casualties} connections were a killed worker's"
        );
        casualties
    }
}

impl Drop for Traffic {
    /// After a failure the clients end before the server does, or each would fail too.
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
        self.threads.take().into_iter().for_each(|thread| _ = thread.join());
    }
}
