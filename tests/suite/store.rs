//! The store. Each check that both back ends have to pass is a function here, which `fleet::store` calls too.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::{Value, json};
use tine_tests::Signal::{SIGCONT, SIGKILL};
use tine_tests::{Connection, Server, assert_contains, wait_for, wait_until};

use crate::fixture;

/// For [`matches_a_map`].
pub const SMALL: &str = "--store-size 30000";

fn try_call(connection: &mut Connection, call: &Value) -> io::Result<Value> {
    Ok(connection.post("/store", call.to_string().as_bytes())?.json())
}

pub fn call(server: &Server, call: Value) -> Value {
    try_call(&mut server.connect(), &call).unwrap()
}

fn counter(server: &Server) -> u64 {
    let get = json!({ "call": "get", "key": "n" });
    wait_for("the counter", || try_call(&mut server.connect(), &get).ok()?["ok"].as_u64())
}

/// Has eight clients add to one counter until they are `done`, and returns the numbers that were confirmed, in order.
fn add_until(
    servers: &[&Server],
    done: impl Fn(u64) -> bool + Sync,
    work: impl FnOnce(),
) -> Vec<u64> {
    let (asked, has_failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let client = |server: &Server| {
        let (mut numbers, mut kept) = (Vec::new(), None);
        while !has_failed.load(Relaxed) && !done(asked.fetch_add(50, Relaxed)) {
            let mut connection = kept.take().unwrap_or_else(|| server.connect());
            if let Ok(reply) =
                try_call(&mut connection, &json!({ "call": "add", "key": "n", "value": 50 }))
            {
                assert_ne!(reply["error"], "Full");
                numbers
                    .extend(reply["ok"].as_array().into_iter().flatten().filter_map(Value::as_u64));
                kept = Some(connection);
            }
        }
        numbers
    };
    let mut numbers: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> =
            servers.iter().cycle().take(8).map(|server| scope.spawn(|| client(server))).collect();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        has_failed.store(outcome.is_err(), Relaxed);
        outcome.unwrap();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    numbers.sort_unstable();
    numbers
}

pub fn counts_exactly_through_deploys(servers: &[&Server], least: u64) {
    let is_over = AtomicBool::new(false);
    let numbers = add_until(
        servers,
        |asked| asked >= least && is_over.load(Relaxed),
        || {
            for server in servers {
                for (build, commands) in [
                    (1, &["reload"][..]),
                    (2, &["reload --canary", "promote --force", "rollback"]),
                    (3, &["reload", "upgrade"]),
                ] {
                    server.site.deploy(&format!("build={build}"));
                    for command in commands {
                        let outcome = server.ctl(command);
                        assert_eq!(outcome.code, 0, "{}", outcome.text);
                    }
                }
            }
            is_over.store(true, Relaxed);
        },
    );
    let total = counter(servers[0]);
    assert!(total >= least && numbers.into_iter().eq(1..=total), "{total}");
}

pub fn loses_no_confirmed_update_to_kills_and_freezes(servers: &[&Server]) {
    let is_over = AtomicBool::new(false);
    let numbers = add_until(
        servers,
        |_| is_over.load(Relaxed),
        || {
            for round in 0..24 {
                let (server, before) = (servers[round % servers.len()], counter(servers[0]));
                wait_until("progress", || counter(server) > before + fastrand::u64(..100));
                let victim = wait_for("a worker", || fastrand::choice(server.workers()));
                if round % 3 > 0 {
                    victim.freeze();
                    // How long it is frozen is what varies, and nothing is waited for.
                    thread::sleep(Duration::from_millis(fastrand::u64(..60)));
                }
                victim.signal(if round % 3 == 1 { SIGCONT } else { SIGKILL });
            }
            is_over.store(true, Relaxed);
        },
    );
    assert!(numbers.is_sorted_by(|first, second| first < second), "a number came twice");
    assert!(counter(servers[0]) >= *numbers.last().unwrap());
    let large = json!({ "call": "set", "key": "large", "value": "x".repeat(900_000) });
    assert_eq!(call(servers[0], large), json!({ "ok": null }));
}

/// The server has the flags [`SMALL`].
pub fn matches_a_map(server: &Server) {
    let seed = fastrand::u64(..);
    let (mut random, mut connection) = (fastrand::Rng::with_seed(seed), server.connect());
    let (mut model, mut refusals) = (BTreeMap::<(&str, String), String>::new(), 0);
    let cost = |(store, key): &(&str, String), text: &String| {
        let head = [24, 256, 65_536].iter().take_while(|&&bound| text.len() >= bound).count() + 1;
        1 + store.len() + key.len() + head + text.len() + 64
    };
    for _ in 0..3000 {
        let letters = (0..random.usize(..4)).map(|_| random.choice(['a', 'b', '\0', 'é']).unwrap());
        let key: String = letters.collect();
        let place = (random.choice(["", "a", "ab"]).unwrap(), key.clone());
        let (text, old) = ("x".repeat(random.usize(..1000)), model.get(&place).cloned());
        let millis = random.choice([None, None, Some(0), Some(3_600_000), Some(u64::MAX)]).unwrap();
        let after = random.bool().then(|| random.choice(["", "a", "ab", "b\0", "z"]).unwrap());
        let (name, new, answer) = match random.u8(..8) {
            0 => ("get", old.clone(), json!(old)),
            1 => ("remove", None, json!(old.is_some())),
            2 => ("swap", None, json!(old)),
            3 | 4 => ("swap", Some(text), json!(old)),
            5 | 6 => ("set", Some(text), json!(null)),
            _ => {
                let is_listed = |(store, own): &(&str, String)| {
                    *store == place.0 && own.starts_with(&key) && Some(&**own) > after
                };
                let entries = model.iter().filter(|(own, _)| is_listed(own));
                let entries: Vec<_> = entries.map(|((_, own), text)| (own, text)).collect();
                ("list", old.clone(), json!({ "entries": entries, "next": null }))
            }
        };
        let asked = json!({
            "call": name, "store": place.0, "key": key, "value": new, "millis": millis, "after": after
        });
        let reply = try_call(&mut connection, &asked).unwrap();
        let used: usize = model.iter().map(|(place, text)| cost(place, text)).sum();
        let [before, wanted] =
            [&old, &new].map(|text| text.as_ref().map_or(0, |text| cost(&place, text)));
        if wanted > before && used - before + wanted > 30_000 {
            assert_eq!(reply["error"], "Full", "seed {seed}: {asked}");
            refusals += 1;
            continue;
        }
        assert_eq!(reply, json!({ "ok": answer }), "seed {seed}: {asked}");
        let has_expired = millis == Some(0) && (name == "set" || old.is_none());
        match new.filter(|_| !has_expired) {
            Some(text) => model.insert(place, text),
            None => model.remove(&place),
        };
    }
    assert!(refusals > 0);
    let used: usize = model.iter().map(|(place, text)| cost(place, text)).sum();
    let status = json!({ "entries": model.len(), "used_bytes": used, "size_bytes": 30_000 });
    wait_until("the status to agree", || server.status()["store"] == status);
    assert_eq!(server.metric("tine_store_entries"), model.len() as f64);
}

pub fn expires_and_pages(server: &Server) {
    let mut connection = server.connect();
    let mut ask = |call: Value| try_call(&mut connection, &call).unwrap();
    for number in 0..600 {
        let millis = (number % 2 == 1).then_some(500);
        ask(
            json!({ "call": "set", "key": format!("k{number:03}"), "value": number, "millis": millis }),
        );
    }
    ask(json!({ "call": "add", "key": "window", "millis": 500 }));
    // An update does not put the expiry off.
    wait_until("a new window", || {
        ask(json!({ "call": "add", "key": "window", "millis": 3_600_000 }))["ok"] == json!([1])
    });
    wait_until("the room to come back by itself", || server.status()["store"]["entries"] == 301);
    let (mut after, mut pages) = (Value::Null, Vec::new());
    while pages.is_empty() || !after.is_null() {
        let mut page = ask(json!({ "call": "list", "key": "k", "after": after }))["ok"].take();
        after = page["next"].take();
        pages.push(page["entries"].as_array().unwrap().clone());
    }
    let even = (0..600).step_by(2).map(|number| json!([format!("k{number:03}"), number]));
    assert!(pages.len() == 2 && pages.concat().into_iter().eq(even));
}

#[test]
fn four_workers_count_exactly_through_reloads_a_canary_a_rollback_and_an_upgrade() {
    counts_exactly_through_deploys(&[&fixture("").start("--workers 4")], 100_000);
}

#[test]
fn no_confirmed_update_is_lost_when_workers_are_killed_and_frozen() {
    let server = fixture("").start("--workers 4 --store-size 1MiB");
    call(&server, json!({ "call": "add", "key": "n" }));
    loses_no_confirmed_update_to_kills_and_freezes(&[&server]);
}

#[test]
fn it_behaves_like_a_map() {
    matches_a_map(&fixture("").start(SMALL));
}

#[test]
fn entries_expire_and_are_listed_in_pages() {
    expires_and_pages(&fixture("").start(""));
}

#[test]
fn a_store_that_was_filled_and_has_expired_is_filled_again() {
    let server = fixture("").start("--store-size 8MiB");
    let mut connection = server.connect();
    for (round, length) in [2100, 900_000, 4100, 900_000].into_iter().enumerate() {
        let set = |number: usize| {
            let key = format!("{round} {:0300}", number * 7919 % 10_007);
            json!({ "call": "set", "key": key, "value": "x".repeat(length), "millis": 1500 })
        };
        let fitting = (8 << 20) / (length + 400);
        for number in 0..fitting {
            assert_eq!(try_call(&mut connection, &set(number)).unwrap(), json!({ "ok": null }));
        }
        wait_until("all to expire", || server.status()["store"]["used_bytes"] == 0);
    }
}

#[test]
fn bad_input_gets_a_clear_error_and_changes_nothing() {
    let server = fixture("profile=first").start("");
    let set = |store: &str, key: &str, value: Value| {
        call(&server, json!({ "call": "set", "store": store, "key": key, "value": value }))
    };
    let (name, key) = ("n".repeat(64), "k".repeat(400));
    let timed = json!({ "call": "set", "store": name, "key": key, "value": 1, "millis": 60_000 });
    assert_eq!(call(&server, timed), json!({ "ok": null }));
    for (reply, text) in [
        (set(&name, &key, "x".repeat(1 << 20).into()), "a value of 1048581 bytes"),
        (set(&name, &format!("{key}k"), 2.into()), "a key of 401 bytes"),
        (set(&format!("{name}n"), &key, 2.into()), "a name of 65 bytes"),
    ] {
        assert_contains(reply["text"].as_str().unwrap(), text);
    }
    assert_eq!(call(&server, json!({ "call": "get", "store": name, "key": key }))["ok"], 1);

    set("profiles", "ada", json!({ "visits": "many" }));
    let reply = call(&server, json!({ "call": "visit", "key": "ada" }));
    assert_contains(
        reply["text"].as_str().unwrap(),
        r#"the store "profiles", key "ada": field `visits`"#,
    );
    let reply = server.connect().post("/inline-store", br#"{"call": "get"}"#).unwrap().json();
    assert_contains(reply["text"].as_str().unwrap(), "get_async");
}

#[test]
fn a_write_that_cannot_get_the_lock_fails_and_reads_go_on() {
    let server = fixture("").start("--workers 1");
    call(&server, json!({ "call": "set", "key": "k", "value": 1 }));
    let entries = fs::read_dir(format!("/proc/{}/fd", server.master.0)).unwrap().flatten();
    let is_region =
        |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("region"));
    let region = entries.map(|entry| entry.path()).find(is_region).unwrap();
    let region = fs::File::options().write(true).open(region).unwrap();
    let all = nix::libc::flock {
        l_type: nix::libc::F_WRLCK as _,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    nix::fcntl::fcntl(&region, nix::fcntl::FcntlArg::F_SETLKW(&all)).unwrap();
    let set = json!({ "call": "set", "key": "k", "value": 2 });
    assert_contains(call(&server, set.clone())["text"].as_str().unwrap(), "not free within 2s");
    assert_eq!(call(&server, json!({ "call": "get", "key": "k" }))["ok"], 1);
    drop(region);
    assert_eq!(call(&server, set), json!({ "ok": null }));
}

#[test]
fn a_reload_tries_the_values_and_an_update_keeps_fields_that_it_does_not_know() {
    let server = fixture("profile=first").start("");
    let ask = |name: &str, key: &str, value: Value| {
        call(&server, json!({ "call": name, "store": "profiles", "key": key, "value": value }))["ok"].take()
    };
    let deploy = |build: &str| {
        server.site.deploy(&format!("profile={build}"));
        server.try_reload()
    };
    ask("set", "ada", json!({ "visits": 0, "city": "Oslo", "later": [1] }));
    for build in ["retyped", "renamed"] {
        assert_contains(
            &deploy(build).unwrap_err(),
            r#"the store "profiles", key "ada": field `city`"#,
        );
    }
    deploy("aliased").unwrap();
    ask("visit", "ada", Value::Null);
    assert_eq!(
        ask("get", "ada", Value::Null),
        json!({ "visits": 1, "town": "Oslo", "later": [1] })
    );
    deploy("without").unwrap();
    ask("visit", "ada", Value::Null);
    assert_eq!(
        ask("get", "ada", Value::Null),
        json!({ "visits": 2, "town": "Oslo", "later": [1] })
    );
}

#[test]
fn it_works_as_another_user_costs_nothing_unused_and_leaves_no_file_or_descriptor() {
    let user = if fs::metadata("/proc/self").unwrap().uid() == 0 { "--user nobody" } else { "" };
    let server = fixture("").start(&format!("--workers 1 {user}"));
    let worker = server.workers()[0];
    assert!(server.status()["store"].is_null() && !worker.read("maps").contains("tine-store"));
    assert_eq!(call(&server, json!({ "call": "add", "key": "n" }))["ok"], json!([1]));
    assert!(worker.read("maps").contains("/memfd:tine-store"));
    assert!(!server.master.read("maps").contains("tine-store"));
    let inherited = server.get("/shell?script=ls+-l+/proc/self/fd/").text().to_owned();
    assert!(inherited.contains("/proc/") && !inherited.contains("tine-store"), "{inherited}");
    assert_contains(&server.ctl("status").text, "store: 1 entry, in 67 B of 32.0 MiB");
}
