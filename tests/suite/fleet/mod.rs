//! Several servers on one real Redis. This file has their broadcast.

mod outages;
mod redis;
mod released;
mod resuming;
mod singletons;
mod store;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use tine_tests::Signal::{SIGCONT, SIGKILL};
use tine_tests::{Connection, PATIENCE, Server, Site, WebSocket, assert_contains, wait_until};

use self::redis::{PASSWORD, Redis};

const CHAT: &str = env!("CARGO_BIN_EXE_test-chat");

fn await_redis(server: &Server, is_up: bool) {
    wait_until("Redis to come or go", || server.metric("tine_fleet_up") == f64::from(is_up));
}

fn chat(redis: &Redis, flags: &str) -> Server {
    let server =
        Site::new(CHAT).start(&format!("--fleet {} --fleet-name tine {flags}", redis.url()));
    await_redis(&server, true);
    server
}

fn post(server: &Server, text: &str) -> u16 {
    server.connect().post("/rooms/tea", text.as_bytes()).unwrap().status
}

struct Follower {
    connection: Connection,
    last_id: String,
}

impl Follower {
    fn open(server: &Server, last_id: &str) -> Self {
        let mut connection = server.connect();
        connection
            .send(format!("GET /rooms/tea/events HTTP/1.0\r\nLast-Event-ID: {last_id}\r\n\r\n"))
            .head()
            .unwrap();
        Self { connection, last_id: last_id.to_owned() }
    }

    fn next(&mut self) -> String {
        let deadline = Instant::now() + PATIENCE;
        // A comment comes before each read times out.
        while Instant::now() < deadline {
            match self.connection.line().unwrap().split_once(": ") {
                Some(("id", id)) => id.clone_into(&mut self.last_id),
                Some(("data", text)) => return text.to_owned(),
                _ => {}
            }
        }
        panic!("no event has come")
    }
}

#[test]
#[ignore = "needs redis-server"]
fn forty_subscribers_on_two_servers_hear_all_once_and_in_one_order_over_reloads_and_upgrades() {
    let redis = Redis::start();
    let servers = [(); 2].map(|()| chat(&redis, ""));
    let mut members: Vec<_> = (0..40)
        .map(|number| WebSocket::open(servers[number % 2].target, "/rooms/tea/ws"))
        .collect();
    let is_over = AtomicBool::new(false);
    let counts = thread::scope(|scope| {
        let publishers = [0, 1].map(|host| {
            let (server, is_over) = (&servers[host], &is_over);
            scope.spawn(move || {
                let mut client = server.connect();
                let numbers = (0..5000)
                    .take_while(|_| !is_over.load(Relaxed))
                    .inspect(|_| thread::sleep(std::time::Duration::from_millis(2)));
                numbers
                    .map(|number| {
                        assert_eq!(
                            client
                                .post("/rooms/tea", format!("{host} {number}").as_bytes())
                                .unwrap()
                                .status,
                            204
                        )
                    })
                    .count()
            })
        });
        for server in servers.iter().cycle().take(6) {
            server.reload();
            assert_eq!(server.ctl("upgrade").code, 0);
            redis.ask::<()>("CLIENT KILL TYPE normal");
        }
        is_over.store(true, Relaxed);
        publishers.map(|publisher| publisher.join().unwrap())
    });
    let heard: Vec<Vec<_>> = members
        .iter_mut()
        .map(|member| (0..counts[0] + counts[1]).map(|_| member.text()).collect())
        .collect();
    assert!(heard.iter().all(|own| *own == heard[0]));
    for (host, count) in counts.into_iter().enumerate() {
        let own = heard[0]
            .iter()
            .filter_map(|text| text.strip_prefix(&format!("{host} "))?.parse::<usize>().ok());
        assert!(count > 0 && own.eq(0..count));
    }
    post(&servers[0], "the last");
    assert!(members.iter_mut().all(|member| member.text() == "the last"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_listener_whose_server_stops_gets_exactly_what_it_missed_from_another_even_a_new_one() {
    let redis = Redis::start();
    let (mut first, second, stranger) =
        (chat(&redis, ""), chat(&redis, ""), chat(&redis, "--fleet-name other"));
    let (mut follower, mut outsider) = (Follower::open(&first, ""), Follower::open(&stranger, ""));
    post(&first, "heard");
    assert_eq!(follower.next(), "heard");
    // A stop waits for Redis to take this.
    post(&first, "missed");
    assert_eq!(first.stop(), 0);
    post(&second, "missed too");

    let third = chat(&redis, "");
    let mut resumed = [&second, &third].map(|server| Follower::open(server, &follower.last_id));
    let mut fresh = Follower::open(&third, "");
    let mut ahead = Follower::open(&third, &format!("{}999", follower.last_id));
    assert_eq!(ahead.next(), "missed 1 messages");
    third.reload();
    post(&second, "new");
    for follower in &mut resumed {
        assert_eq!(
            [follower.next(), follower.next(), follower.next()],
            ["missed", "missed too", "new"]
        );
    }
    assert_eq!([fresh.next(), ahead.next()], ["new"; 2]);
    assert_eq!(resumed[0].last_id, resumed[1].last_id);
    post(&stranger, "its own");
    assert_eq!(outsider.next(), "its own");
}

#[test]
#[ignore = "needs redis-server"]
fn a_listener_that_has_had_no_event_yet_misses_nothing_either() {
    let redis = Redis::start();
    let (mut first, second) = (chat(&redis, ""), chat(&redis, ""));
    post(&first, "before its time");
    let mut witness = Follower::open(&first, "");
    post(&first, "so is this");
    while witness.next() != "so is this" {}
    let mut quiet = Follower::open(&first, "");
    first.reload();
    first.master.signal(tine_tests::Signal::SIGTERM);
    let lines: Vec<_> = std::iter::from_fn(|| quiet.connection.line().ok()).collect();
    let id = lines.iter().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    drop((quiet, witness));
    assert_eq!(first.exit_code(), 0);
    post(&second, "meanwhile");
    assert_eq!(Follower::open(&second, id).next(), "meanwhile");
}

#[test]
#[ignore = "needs redis-server"]
fn the_stream_is_bounded_and_a_listener_or_a_host_that_is_too_late_is_told() {
    let redis = Redis::start();
    let (busy, frozen) = (chat(&redis, ""), chat(&redis, ""));
    let (mut follower, mut behind) = (Follower::open(&busy, ""), Follower::open(&frozen, ""));
    post(&busy, "first");
    assert_eq!([follower.next(), behind.next()], ["first"; 2]);
    frozen.master.freeze();
    for _ in 0..80 {
        wait_until("room", || {
            busy.connect().post("/rooms/coffee", &[b'x'; 500_000]).unwrap().status == 204
        });
    }
    wait_until("room", || post(&busy, "last") == 204);
    let first_id = follower.last_id.clone();
    assert_eq!(follower.next(), "last");
    assert!(redis.ask::<u64>("XLEN tine:{tine}:stream") < 40);
    frozen.master.signal(SIGCONT);
    for follower in [&mut behind, &mut Follower::open(&busy, &first_id)] {
        assert_contains(&follower.next(), "missed ");
        assert!((0..3).any(|_| follower.next() == "last"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn while_redis_is_frozen_publishing_fills_a_bounded_queue_and_afterwards_nothing_is_lost_or_doubled()
 {
    let redis = Redis::start();
    let (publisher, other) = (chat(&redis, ""), chat(&redis, ""));
    let mut follower = Follower::open(&other, "");
    assert_eq!((post(&publisher, "before"), follower.next().as_str()), (204, "before"));
    redis.process().freeze();
    // On the connection that is open by now, this one reaches Redis, and is sent again all the same.
    assert_eq!(post(&publisher, "unanswered"), 204);
    let text = |number: usize| format!("{number} {}", "x".repeat(200_000));
    let accepted = (0..100).take_while(|&number| post(&publisher, &text(number)) == 204).count();
    assert!((40..60).contains(&accepted), "{accepted}");
    await_redis(&publisher, false);
    publisher.await_log("is away: no answer within 3s");
    // The queue is the master's, and outlives these.
    publisher.workers().iter().for_each(|worker| worker.signal(SIGKILL));
    assert_eq!(publisher.ctl("upgrade").code, 0);
    redis.process().signal(SIGCONT);
    assert_eq!(follower.next(), "unanswered");
    (0..accepted).for_each(|number| assert!(follower.next() == text(number)));
    wait_until("room", || post(&publisher, "after") == 204);
    assert_eq!(follower.next(), "after");
}

#[test]
#[ignore = "needs redis-server"]
fn subscribers_are_told_when_redis_has_lost_the_stream_and_only_then() {
    let mut redis = Redis::start();
    let servers = [(); 2].map(|()| chat(&redis, ""));
    let mut followers = servers.each_ref().map(|server| Follower::open(server, ""));
    let mut expect = |wanted: &str| {
        followers.iter_mut().for_each(|follower| assert_contains(&follower.next(), wanted))
    };
    post(&servers[0], "saved");
    expect("saved");
    redis.ask::<()>("SAVE");
    for is_behind in [false, true] {
        redis.kill();
        servers.iter().for_each(|server| await_redis(server, false));
        if !is_behind {
            assert_eq!(post(&servers[1], "not saved"), 204);
        }
        redis.revive();
        expect(if is_behind { "missed " } else { "not saved" });
    }
    for loss in ["FLUSHALL", "DEL tine:{tine}:stream"] {
        redis.ask::<()>(loss);
        expect("missed ");
        post(&servers[0], "on again");
        expect("on again");
    }
    assert_eq!(servers[0].metric("tine_fleet_gaps_total"), 3.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_wrong_password_is_mended_by_a_reload_over_tls_and_no_password_is_ever_shown() {
    let (redis, site) = (Redis::start_tls(), Site::new(CHAT));
    let set = |url: &str| site.write("tine.toml", format!("fleet = '{url}'"));
    set(&redis.url().replace(PASSWORD, &format!("{PASSWORD}-wrong")));
    let mut command =
        site.app("--config tine.toml --fleet-name tine --env-file app.env --drain-timeout 3s");
    site.write("app.env", format!("SSL_CERT_FILE={}", redis.site.path("cert.pem").display()));
    let mut server = site.spawn(command.env("RUST_LOG", "trace")).ready();
    let mut follower = Follower::open(&server, "");
    server.await_log("is away");
    assert_eq!(post(&server, "waited"), 204);
    set(&redis.url());
    server.reload();
    assert_eq!(follower.next(), "waited");

    let mut shown =
        vec![server.ctl("status --json").text, server.get("/metrics").text().to_owned()];
    for text in [
        format!("'{}'", redis.url()),
        redis.url(),
        format!("'reds://:{PASSWORD}@a'"),
        format!("'redis://:{PASSWORD}/?#@a'"),
        format!("'redis+unix:///a?pass={PASSWORD}'"),
    ] {
        site.write("tine.toml", format!("fleet = {text}"));
        shown.push(site.run(&mut site.app("--config tine.toml --fleet-name tine --check")).text);
    }
    assert_contains(&server.try_reload().unwrap_err(), "fleet has changed, which needs a restart");
    assert!(
        shown
            .into_iter()
            .chain([server.log()])
            .all(|text| !text.is_empty() && !text.contains(PASSWORD))
    );

    redis.process().freeze();
    post(&server, "never taken");
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "1 published message may not have reached");
}
