//! Clients that order in a loop, each on one connection, and never retry.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;
use tine_tests::{Connection, wait_until};

const MOST_ORDERS: usize = 20_000;
/// Between two orders of a customer, so that the consumers get some CPU.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Customers {
    accepted: Arc<AtomicUsize>,
    threads: Vec<JoinHandle<Vec<(i64, String)>>>,
}

impl Customers {
    pub fn start(address: SocketAddr, count: usize) -> Self {
        let accepted = Arc::<AtomicUsize>::default();
        let spawn = |customer| {
            let accepted = Arc::clone(&accepted);
            thread::spawn(move || order_until_dismissed(address, customer, &accepted))
        };
        Self { threads: (0..count).map(spawn).collect(), accepted }
    }

    /// Waits for a few more orders, and asserts that every customer is still there.
    pub fn await_progress(&self) {
        let goal = self.accepted.load(Relaxed) + 5 * self.threads.len();
        wait_until("more orders", || {
            assert!(!self.threads.iter().any(JoinHandle::is_finished), "a customer has left");
            self.accepted.load(Relaxed) >= goal
        });
    }

    /// Waits until each was told to close, and returns the id and item of every order, sorted.
    pub fn await_dismissal(self) -> Vec<(i64, String)> {
        wait_until("the customers to leave", || self.threads.iter().all(JoinHandle::is_finished));
        let mut orders: Vec<_> =
            self.threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        orders.sort();
        orders
    }
}

fn order_until_dismissed(
    address: SocketAddr,
    customer: usize,
    accepted: &AtomicUsize,
) -> Vec<(i64, String)> {
    let (mut connection, mut orders) = (Connection::open(address).unwrap(), Vec::new());
    for number in 0..MOST_ORDERS {
        let item = format!("tea {number} of customer {customer}");
        let body = json!({ "item": item, "quantity": 2 }).to_string();
        let reply = connection.post("/orders", body.as_bytes()).unwrap();
        assert_eq!(reply.status, 201, "{reply:?}");
        orders.push((reply.json()["id"].as_i64().unwrap(), item));
        accepted.fetch_add(1, Relaxed);
        if reply.closes() {
            return orders;
        }
        thread::sleep(PAUSE);
    }
    panic!("customer {customer} was never told to close");
}
