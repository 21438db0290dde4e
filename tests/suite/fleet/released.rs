//! A fleet that the release `254a93f` has left in Redis, or still has a host in.

use tine_tests::{Site, WebSocket, released};

use super::redis::Redis;
use super::singletons::{await_holder, evict_keys_that_expire, start_at, start_in};
use super::{Follower, await_redis, chat, post};

#[test]
#[ignore = "needs redis-server"]
fn its_stream_its_fences_and_its_schedules_go_on() {
    let redis = Redis::start();
    // A command to a line, with a character for each byte.
    for line in include_str!("../../release/254a93f/fleet.jsonl").lines() {
        let mut command = redis::Cmd::new();
        for word in serde_json::from_str::<Vec<String>>(line).unwrap() {
            command.arg(word.chars().map(|byte| byte as u8).collect::<Vec<_>>());
        }
        command.exec(&mut redis.connect().unwrap()).unwrap();
    }
    let stored = |key: &str| redis.ask::<u64>(&format!("HGET tine:{{tine}}:{key}"));
    let (epoch, fence, last) =
        ["state epoch", "singleton:leader fence", "singleton:report last"].map(stored).into();

    let server = chat(&redis, "");
    let mut follower = Follower::open(&server, &format!("{epoch}-1"));
    post(&server, "fourth");
    assert_eq!([(); 3].map(|()| follower.next()), ["second", "third", "fourth"]);
    assert_eq!(follower.last_id, format!("{epoch}-4"));

    let _holder = start_at(&redis, &redis.url(), "leased periodic=300");
    await_holder(&redis, 1);
    tine_tests::wait_until("a periodic call", || stored("singleton:report last") != last);
    assert!(stored("singleton:leader fence") > fence);
    assert_eq!(stored("singleton:report last") % 300, last % 300);
}

#[test]
#[ignore = "needs redis-server and git, and builds the release"]
fn its_host_and_one_of_this_build_hear_each_other_and_never_hold_one_singleton_together() {
    let redis = Redis::start();
    let start_released = || {
        let site = Site::new(released("254a93f", "fixture"));
        site.deploy("leased");
        start_in(&site, &redis, &redis.url())
    };
    let mut earlier = start_released();
    await_holder(&redis, 1);
    let mut later = start_at(&redis, &redis.url(), "leased");
    let mut sockets = [&earlier, &later].map(|server| {
        await_redis(server, true);
        WebSocket::open(server.target, "/ws/news")
    });
    for (number, server) in [&earlier, &later, &later, &earlier, &earlier].into_iter().enumerate() {
        server.connect().post("/publish", number.to_string().as_bytes()).unwrap();
        assert!(sockets.iter_mut().all(|socket| socket.text() == number.to_string()));
    }
    drop(sockets);

    evict_keys_that_expire(&redis);
    await_holder(&redis, 1);
    assert_eq!(earlier.stop(), 0);
    await_holder(&redis, 2);
    let _earlier = start_released();
    evict_keys_that_expire(&redis);
    await_holder(&redis, 2);
    assert_eq!(later.stop(), 0);
    await_holder(&redis, 3);
}
