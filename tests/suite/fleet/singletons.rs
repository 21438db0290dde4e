//! Singletons on a lease.

use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tine_tests::Signal::{SIGCONT, SIGKILL};
use tine_tests::{Process, Server, Site, wait_for, wait_until};

use super::redis::Redis;
use crate::fixture;

const LEASE: Duration = Duration::from_secs(3);

/// All servers record their events in the one file of the Redis' site.
fn start(redis: &Redis, traits: &str) -> Server {
    start_at(redis, &redis.url(), traits)
}

pub fn start_at(redis: &Redis, url: &str, traits: &str) -> Server {
    start_in(&fixture(traits), redis, url)
}

pub fn start_in(site: &Arc<Site>, redis: &Redis, url: &str) -> Server {
    symlink(redis.site.path("events"), site.path("events")).unwrap();
    let mut command =
        site.app(&format!("--workers 1 --fleet {url} --fleet-name tine --fleet-lease {LEASE:?}"));
    site.spawn(command.env("PROOF", redis.site.path("proof"))).ready()
}

/// Waits until there have been so many holders, with rising fences, and returns the last.
pub fn await_holder(redis: &Redis, count: usize) -> Process {
    wait_for("the next holder", || {
        let events = redis.site.read("events");
        assert!(!events.contains("overlap"), "{events}");
        let words = events.lines().filter_map(|line| line.strip_prefix("began ")?.split_once(' '));
        let holders: Vec<(u64, i32)> =
            words.map(|(fence, pid)| (fence.parse().unwrap(), pid.parse().unwrap())).collect();
        assert!(
            holders.len() <= count && holders.is_sorted_by(|earlier, later| earlier.0 < later.0),
            "{events}"
        );
        holders.get(count - 1).map(|(_, pid)| Process(*pid))
    })
}

#[test]
#[ignore = "needs redis-server"]
fn one_runs_in_the_fleet_and_another_takes_over_at_a_reload_a_crash_and_the_death_of_its_host() {
    let redis = Redis::start();
    let servers = [(); 2].map(|()| start(&redis, "leased"));
    let host_of =
        |holder| servers.iter().find(|server| server.site.processes().contains(&holder)).unwrap();
    host_of(await_holder(&redis, 1)).reload();
    await_holder(&redis, 2).signal(SIGKILL);
    let host = host_of(await_holder(&redis, 3));
    host.master.freeze();
    host.site.processes().iter().for_each(|process| process.signal(SIGKILL));
    assert!(redis.ask::<u128>("PTTL tine:{tine}:lease:leader") <= LEASE.as_millis());
    await_holder(&redis, 4);
}

#[test]
#[ignore = "needs redis-server"]
fn no_two_overlap_when_redis_is_emptied_frozen_or_restarted() {
    let mut redis = Redis::start();
    let _servers = [(); 2].map(|()| start(&redis, "leased"));
    await_holder(&redis, 1);
    redis.ask::<()>("FLUSHALL");
    wait_until("the lease to be put back", || redis.ask("EXISTS tine:{tine}:lease:leader"));
    let await_end = |redis: &Redis| {
        wait_until("the holder to stop", || redis.site.read("events").ends_with("ended\n"))
    };

    await_holder(&redis, 1);
    redis.process().freeze();
    await_end(&redis);
    redis.process().signal(SIGCONT);
    await_holder(&redis, 2);
    redis.kill();
    await_end(&redis);
    redis.revive();
    await_holder(&redis, 3);
}

/// Does for the length of two leases what a full Redis does under `volatile-lru`.
pub fn evict_keys_that_expire(redis: &Redis) {
    let began = Instant::now();
    wait_until("two leases to pass", || {
        let keys: Vec<String> = redis.ask("KEYS *");
        for key in keys.iter().filter(|key| redis.ask::<i64>(&format!("PTTL {key}")) >= 0) {
            redis.ask::<()>(&format!("DEL {key}"));
        }
        began.elapsed() > 2 * LEASE
    });
}

#[test]
#[ignore = "needs redis-server"]
fn one_keeps_its_lease_in_a_redis_that_is_full_and_evicts() {
    let redis = Redis::start();
    let _servers = [(); 2].map(|()| start(&redis, "leased"));
    let holder = await_holder(&redis, 1);
    redis.ask::<()>("CONFIG SET maxmemory 1");
    evict_keys_that_expire(&redis);
    assert_eq!(await_holder(&redis, 1), holder);
    assert!(!redis.site.read("events").contains("ended"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_periodic_one_keeps_one_schedule_over_hosts_and_their_stops() {
    let (redis, began) = (Redis::start(), Instant::now());
    let mut servers = [(); 2].map(|()| start(&redis, "periodic=300"));
    let ticks = || redis.site.read("events").lines().count();
    let last_due = || redis.ask::<u64>("HGET tine:{tine}:singleton:report last");
    wait_until("the first call", || ticks() > 0);
    let phase = last_due() % 300;
    for round in 0..4 {
        let (server, before) = (&mut servers[round % 2], ticks());
        assert_eq!(server.stop(), 0);
        wait_until("more calls", || ticks() > before + 1);
        *server = start(&redis, "periodic=300");
    }
    assert!(ticks() as u128 <= began.elapsed().as_millis() / 300 && last_due() % 300 == phase);
}
