//! Broadcast, singletons and serial handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use tine_tests::Signal::{SIGCONT, SIGHUP, SIGKILL};
use tine_tests::{
    Process, Server, WebSocket, assert_contains, raise_descriptor_limit, wait_for, wait_until,
};

use crate::fixture;
use crate::hand_off::MANY_DESCRIPTORS;

#[test]
fn five_thousand_subscribers_get_each_message_once_and_in_one_order_over_twenty_reloads() {
    let _turn = MANY_DESCRIPTORS.lock();
    raise_descriptor_limit(6000);
    let server = fixture("").start("--workers 4 --ping-interval off");
    let mut subscribers: Vec<_> =
        (0..5000).map(|_| WebSocket::open(server.address, "/ws/news")).collect();
    let mut publishers = BTreeMap::new();
    wait_until("a publisher on each worker", || {
        let mut connection = server.connect();
        publishers.insert(connection.get("/whoami").json()["pid"].as_i64(), connection);
        publishers.len() == 4
    });

    for reload in 0..20 {
        server.master.signal(SIGHUP);
        // The connections are on the move from here on.
        server.await_log(&format!("gen {} passed probation", reload + 2));
        thread::scope(|scope| {
            for (number, publisher) in publishers.values_mut().enumerate() {
                scope.spawn(move || {
                    assert_eq!(
                        publisher
                            .post("/publish", format!("{reload} {number}").as_bytes())
                            .unwrap()
                            .status,
                        204
                    )
                });
            }
        });
        server.await_log(&format!("complete: gen {} serves", reload + 2));
    }
    server.connect().post("/publish", b"end").unwrap();

    let heard = |subscriber: &mut WebSocket| {
        std::iter::repeat_with(|| subscriber.text())
            .take_while(|text| text != "end")
            .collect::<Vec<_>>()
    };
    let orders: BTreeSet<_> = subscribers.iter_mut().map(heard).collect();
    let order = orders.first().unwrap();
    assert_eq!(
        (orders.len(), order.len(), order.iter().collect::<BTreeSet<_>>().len()),
        (1, 80, 80)
    );
}

#[test]
fn publishers_that_are_killed_or_stopped_at_random_tear_and_block_nothing() {
    let server = fixture("firehose").start("--workers 4");
    let mut subscriber = WebSocket::open(server.address, "/ws/news");
    let home = server.workers()
        [server.per_worker("connections").iter().position(|&count| count == 1).unwrap()];
    let (mut random, mut last) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut listen = |count| {
        for text in std::iter::repeat_with(|| subscriber.text()).take(count) {
            match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
                // On a busy machine this client can be a whole log behind.
                ["missed", _] => last.clear(),
                [pid, number, filling] => {
                    let number: usize = number.parse().unwrap();
                    assert!(filling == "x".repeat(number % 50 * 700), "a message is torn");
                    assert!(
                        last.insert(pid.to_owned(), number)
                            .is_none_or(|before| before + 1 == number)
                    );
                }
                _ => panic!("a message is torn"),
            }
        }
    };
    for _ in 0..12 {
        let others: Vec<_> =
            server.workers().into_iter().filter(|&worker| worker != home).collect();
        let victim = random.choice(others);
        thread::sleep(Duration::from_micros(random.u64(..3000)));
        victim.inspect(|victim| victim.signal(tine_tests::Signal::SIGSTOP));
        listen(150);
        victim.inspect(|victim| victim.signal(if random.bool() { SIGKILL } else { SIGCONT }));
        listen(150);
    }
}

#[test]
fn a_subscriber_that_falls_off_the_end_is_told_how_much_it_missed() {
    let server = fixture("").start("");
    let (mut slow, mut publisher) = (WebSocket::open(server.address, "/ws/news"), server.connect());
    let message = |number: u64| format!("{number:<4}{}", "x".repeat(1_048_568));
    assert_eq!(publisher.post("/publish", &[0; 1_048_573]).unwrap().status, 413);
    (0..60).for_each(|number| {
        assert_eq!(publisher.post("/publish", message(number).as_bytes()).unwrap().status, 204)
    });
    // Publishing returns before the master has taken a message, and a reader could keep up with that.
    let mut marker = WebSocket::open(server.address, "/ws/news?end");
    publisher.post("/publish?end", b"").unwrap();
    marker.text();
    let (mut next, mut missed) = (0, 0);
    while next < 60 {
        let text = slow.text();
        let count = text.strip_prefix("missed ").map(|count| count.parse::<u64>().unwrap());
        assert!(count.is_some() || text == message(next));
        next += count.unwrap_or(1);
        missed += count.unwrap_or(0);
    }
    assert!(next == 60 && missed > 0);
}

fn leaders(server: &Server) -> Vec<Process> {
    let events = server.site.read("events");
    events
        .lines()
        .map(|line| {
            Process(line.strip_prefix("leader ").expect("two ran at once").parse().unwrap())
        })
        .collect()
}

#[test]
fn singletons_never_overlap_and_one_runs_again_after_each_reload_and_kill() {
    let mut server = fixture("singleton").start("--workers 3");
    let current = |server: &Server| {
        wait_for("a leader", || {
            leaders(server).pop().filter(|leader| server.workers().contains(leader))
        })
    };
    for round in 0..10 {
        let leader = current(&server);
        if round % 2 == 0 {
            _ = server.reload()
        } else {
            leader.signal(SIGKILL)
        }
        wait_until("the leader to end", || !leader.exists());
    }
    current(&server);
    assert!(server.stop() == 0 && leaders(&server).len() >= 11);
}

#[test]
fn a_periodic_singleton_keeps_its_schedule_though_no_worker_lives_for_a_period() {
    let server = fixture("periodic=700").start("");
    let ticks = wait_for("four ticks", || {
        server.reload();
        let ticks: Vec<u64> =
            server.site.read("events").lines().map(|line| line.parse().unwrap()).collect();
        (ticks.len() >= 4).then_some(ticks)
    });
    // A tick may be late, but none is made twice.
    assert!(ticks[3] - ticks[0] > 2 * 700, "{ticks:?}");
}

#[test]
fn serial_calls_take_turns_in_a_bounded_queue_while_health_is_answered() {
    let server = fixture("").start("--workers 1");
    let mut clients: Vec<_> = (0..65).map(|_| server.connect()).collect();
    clients[0].ask("/serial?gated");
    wait_until("the first call", || server.site.read("events").contains("gated"));
    clients[1..].iter_mut().for_each(|client| _ = client.ask("/serial"));
    server.await_total("active_requests", 65);
    assert_eq!(["/serial", "/healthz"].map(|path| server.get(path).status), [503, 200]);
    server.site.write("go", "");
    let counts: BTreeSet<u64> =
        clients.iter_mut().map(|client| client.reply().unwrap().text().parse().unwrap()).collect();
    assert_eq!(counts, (1..=65).collect());
}

#[test]
fn a_serial_call_past_its_deadline_gets_503_and_has_the_worker_replaced() {
    let server = fixture("deadline=500").start("--workers 1");
    let (old, mut client) = (server.workers(), server.connect());
    assert_eq!(client.get("/serial?gated").status, 503);
    server.await_workers(1, &old);
    assert_eq!(client.get("/serial").text(), "1");
}

#[test]
fn workers_share_512_mib_and_a_segfault_costs_one_worker_and_no_preload() {
    let server = fixture("preload-512").start("--workers 4");
    let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
    let homes: Vec<_> = clients
        .iter_mut()
        .map(|client| Process(client.get("/whoami").json()["pid"].as_i64().unwrap() as i32))
        .collect();
    let total: u64 = server
        .site
        .processes()
        .into_iter()
        .map(|process| process.number("smaps_rollup", "Pss:"))
        .sum();
    assert!((512 << 10..(512 << 10) * 11 / 10).contains(&total), "{total} KiB");

    assert!(clients[0].ask("/serial?segfault").reply().is_err());
    let workers = server.await_workers(4, &homes[..1]);
    assert_contains(&server.log(), "SIGSEGV");
    for (client, home) in clients.iter_mut().zip(&homes).filter(|(_, home)| **home != homes[0]) {
        // Its connection may have been spread to the replacement.
        assert!(client.get("/whoami").status == 200 && workers.contains(home));
    }
    assert_eq!(server.site.read("events"), "preloaded\n");
}

#[test]
fn a_periodic_singleton_is_called_though_no_server_lives_for_a_period() {
    let site = fixture("periodic=2500");
    wait_until("a call", || {
        let mut server = site.start("--workers 1");
        // The server's whole life is what is under test.
        std::thread::sleep(std::time::Duration::from_millis(1200));
        server.stop() == 0 && !site.read("events").is_empty()
    });
}
