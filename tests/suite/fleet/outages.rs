//! A Redis that is slow, full, forgetful, a replica, or strict about what it allows.

use tine_tests::Signal::{SIGCONT, SIGTERM};
use tine_tests::{Site, assert_contains, wait_until};

use super::redis::{PASSWORD, Redis};
use super::singletons::{await_holder, start_at};
use super::{CHAT, Follower, await_redis, chat, post};

#[test]
#[ignore = "needs redis-server"]
fn a_stop_waits_for_a_slow_redis_and_answers_ctl_meanwhile() {
    let redis = Redis::start();
    let (mut leaving, other) = (chat(&redis, ""), chat(&redis, ""));
    let mut follower = Follower::open(&other, "");
    redis.process().freeze();
    // The second is not on its way yet.
    assert_eq!(["first", "second"].map(|text| post(&leaving, text)), [204; 2]);
    leaving.begin_stop(SIGTERM);
    leaving.await_log("is away");
    assert_contains(&leaving.ctl("status").text, "is down (no answer within 3s)");
    redis.process().signal(SIGCONT);
    assert_eq!(leaving.exit_code(), 0);
    assert_eq!([follower.next(), follower.next()], ["first", "second"]);
}

#[test]
#[ignore = "needs redis-server"]
fn no_connection_rests_for_long_enough_to_be_dropped() {
    let redis = Redis::start();
    let server = chat(&redis, "");
    post(&server, "opens the writer's connection");
    let field = |client: &str, name: &str| -> u64 {
        client.split(' ').find_map(|field| field.strip_prefix(name)).unwrap().parse().unwrap()
    };
    // The master has two, and each worker one for the store.
    wait_until("four old connections, all in use", || {
        let clients: String = redis.ask("CLIENT LIST");
        clients
            .lines()
            .filter(|client| field(client, "age=") >= 5 && field(client, "idle=") <= 2)
            .count()
            == 4
    });
}

#[test]
#[ignore = "needs redis-server"]
fn subscribers_are_told_when_the_stream_loses_its_end_under_open_connections() {
    let redis = Redis::start();
    let (publisher, other) = (chat(&redis, ""), chat(&redis, ""));
    let mut follower = Follower::open(&other, "");
    redis.ask::<()>("SAVE");
    for text in ["1", "2", "3"] {
        post(&publisher, text);
        assert_eq!(follower.next(), text);
    }
    // As one step, so that no reader has a look in between: the loss, and five messages of another host.
    let mut steps = redis::pipe();
    steps.atomic().cmd("DEBUG").arg(("RELOAD", "NOSAVE"));
    let epoch: String = redis.ask("HGET tine:{tine}:state epoch");
    for number in 1..=5 {
        let message = b"\x81\xa3etopicctea\x67payload\x41xdtime\x01";
        steps.cmd("XADD").arg(("tine:{tine}:stream", format!("{epoch}-{number}")));
        steps.arg(("origin", format!("7:{number}"), "time", 1, "messages", message));
    }
    steps.cmd("HSET").arg(("tine:{tine}:state", "number", 5));
    steps.exec(&mut redis.connect().unwrap()).unwrap();
    assert_contains(&follower.next(), "missed ");
    assert_eq!(other.metric("tine_fleet_gaps_total"), 1.0);
}

#[test]
#[ignore = "needs redis-server"]
fn in_a_small_redis_the_stream_is_trimmed_and_goes_on() {
    let redis = Redis::start();
    redis.ask::<()>("CONFIG SET maxmemory 12mb");
    let server = chat(&redis, "");
    let mut follower = Follower::open(&server, "");
    for number in 0..100 {
        let text = format!("{number} {}", "x".repeat(300_000));
        assert_eq!(post(&server, &text), 204);
        assert!(follower.next() == text, "{number}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_metrics_and_the_status_tell_of_a_replica_and_of_a_full_redis() {
    let redis = Redis::start();
    let server = chat(&redis, "");
    // Its primary never answers.
    let primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = format!("REPLICAOF 127.0.0.1 {}", primary.local_addr().unwrap().port());
    for (harm, cause, cure) in [
        (replica.as_str(), "read only replica", "REPLICAOF NO ONE"),
        ("CONFIG SET maxmemory 1", "maxmemory", "CONFIG SET maxmemory 0"),
    ] {
        redis.ask::<()>(harm);
        await_redis(&server, false);
        wait_until(cause, || server.ctl("status").text.contains(cause));
        redis.ask::<()>(cure);
        await_redis(&server, true);
        assert_eq!(server.status()["fleet"]["is_up"], true);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn it_works_with_no_more_than_the_commands_that_the_manual_lists() {
    let redis = Redis::start();
    let manual = include_str!("../../../docs/fleet.md");
    let rule = manual.split_once("ACL SETUSER").unwrap().1.split_once("```").unwrap().0;
    let rule = rule.split_whitespace().filter(|word| *word != "\\").collect::<Vec<_>>().join(" ");
    redis.ask::<()>(&format!(
        "ACL SETUSER{}",
        format!(" {rule}").replace("PASSWORD", PASSWORD).replace('\'', "")
    ));
    let url = redis.url().replace("redis://", "valkey://app");
    let server = Site::new(CHAT).start(&format!("--fleet {url} --fleet-name tine"));
    await_redis(&server, true);
    let mut follower = Follower::open(&server, "");
    for size in [1, 900_000].into_iter().cycle().take(44) {
        assert_eq!((post(&server, &"x".repeat(size)), follower.next().len()), (204, size));
    }
    let mut holder = start_at(&redis, &url, "leased");
    await_holder(&redis, 1);
    crate::store::expires_and_pages(&holder);
    assert_eq!(holder.stop(), 0);
    assert!(!redis.ask::<bool>("EXISTS tine:{tine}:lease:leader"));

    redis.ask::<()>("ACL SETUSER app -xlen");
    server.await_log("(at XLEN)");
}
