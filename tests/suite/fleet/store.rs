//! The store on a real Redis.

use serde_json::json;
use tine_tests::Signal::SIGCONT;
use tine_tests::{Server, assert_contains, wait_until};

use super::redis::Redis;
use crate::fixture;
use crate::store::{self, call};

fn host(redis: &Redis, flags: &str) -> Server {
    fixture("").start(&format!("--fleet {} --fleet-name tine {flags}", redis.url()))
}

#[test]
#[ignore = "needs redis-server"]
fn two_hosts_count_exactly_through_deploys_and_lose_nothing_to_kills() {
    let redis = Redis::start();
    let hosts = [(); 2].map(|()| host(&redis, ""));
    store::counts_exactly_through_deploys(&hosts.each_ref(), 20_000);
    store::loses_no_confirmed_update_to_kills_and_freezes(&hosts.each_ref());
}

#[test]
#[ignore = "needs redis-server"]
fn it_behaves_like_a_map_whose_entries_expire() {
    let redis = Redis::start();
    store::matches_a_map(&host(&redis, store::SMALL));
    store::expires_and_pages(&host(&redis, "--fleet-name other"));
}

#[test]
#[ignore = "needs redis-server"]
fn calls_fail_while_redis_is_away_and_a_write_without_an_answer_is_not_made_again() {
    let mut redis = Redis::start();
    let server = host(&redis, "--workers 1");
    let add = || call(&server, json!({ "call": "add", "key": "n" }));
    assert_eq!(add()["ok"], json!([1]));
    redis.ask::<()>("CLIENT KILL TYPE normal");
    assert_eq!(add()["ok"], json!([2]));

    redis.process().freeze();
    assert_contains(add()["text"].as_str().unwrap(), "unavailable: the fleet's Redis is away");
    redis.process().signal(SIGCONT);
    wait_until("Redis", || add()["ok"] == json!([3]));

    // Redis now answers PING, and holds scripts back.
    wait_until("a write without an answer", || {
        redis.ask::<()>("CLIENT PAUSE 2500 WRITE");
        call(&server, json!({ "call": "set", "key": "other", "value": 1 }))["error"]
            == "OutcomeUnknown"
    });
    wait_until("Redis", || add()["ok"] == json!([4]));

    redis.ask::<()>("SAVE");
    redis.kill();
    assert_eq!(add()["error"], "Unavailable");
    redis.revive();
    wait_until("Redis", || add()["ok"] == json!([5]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_policy_that_evicts_gets_a_warning_and_a_full_redis_changes_nothing() {
    let redis = Redis::start();
    redis.ask::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    let server = host(&redis, "");
    let ask =
        |name: &str, value: u8| call(&server, json!({ "call": name, "key": "k", "value": value }));
    ask("set", 1);
    server.await_log("maxmemory-policy allkeys-lru, so it may evict the whole store");
    redis.ask::<()>("CONFIG SET maxmemory-policy noeviction");
    redis.ask::<()>("CONFIG SET maxmemory 1");
    assert_eq!((&ask("set", 2)["error"], &ask("get", 0)["ok"]), (&json!("Unavailable"), &json!(1)));
    assert_eq!(ask("remove", 0)["ok"], true);
}
