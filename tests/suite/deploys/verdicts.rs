//! Verdicts that are true at any traffic, and what is said of them.

use std::thread;
use std::time::Duration;

use tine_tests::{Connection, Server, WebSocket, assert_contains, wait_until};

use super::{generation, meanwhile};
use crate::fixture;

/// Asks for `/checked` twice a second during `work`, and returns how many answers were not 200.
fn at_two_a_second(server: &Server, work: impl FnOnce()) -> usize {
    (0..5).for_each(|_| _ = server.get("/checked"));
    let ask = |(): &mut ()| {
        thread::sleep(Duration::from_millis(500));
        server.get("/checked").status == 200
    };
    meanwhile(1, || (), ask, work)
}

#[test]
fn on_a_quiet_server_a_release_that_answers_only_500_is_rolled_back_after_the_command() {
    let server = fixture("build=good").start("");
    server.site.deploy("build=bad version=2.0 answers=500");
    let errors = at_two_a_second(&server, || {
        let output = server.ctl("reload");
        assert_eq!(output.code, 0, "{}", output.text);
        let last_line = output.text.lines().last().unwrap();
        assert_contains(last_line, "serving version 2.0, binary ");
        assert!(last_line.ends_with("(unjudged)"), "{last_line}");
        assert_eq!(server.status()["verdict"], "unjudged");
        server.await_log("gen 2 has failed since its reload, and is rolled back");
        wait_until("the old release", || server.get("/build").text() == "good");
    });
    assert!(errors <= 20, "{errors}");
    assert_eq!(server.status()["binary_rejected"], true);
    assert_eq!(server.metric(r#"tine_reloads_total{outcome="failure"}"#), 1.0);
}

#[test]
fn an_outage_that_begins_later_is_not_blamed_on_the_release() {
    let server = fixture("").start("");
    (0..5).for_each(|_| _ = server.get("/checked"));
    server.site.deploy("build=new");
    server.expect("reload", 0, "(unjudged)");
    (0..5).for_each(|_| _ = server.get("/checked"));
    server.site.write("outage", "");
    (0..40).for_each(|_| _ = server.get("/checked"));
    server.await_log("gen 2 is suspect, but stays");
    assert_eq!(server.get("/build").text(), "new");
    wait_until("the metric", || server.metric(r#"tine_release_verdict{verdict="suspect"}"#) == 1.0);
}

#[test]
fn errors_that_end_sooner_than_successes_roll_nothing_back() {
    let server = fixture("").start("--probation 1s --threads 200");
    let mut waiting: Vec<Connection> = Vec::new();
    let ask = std::sync::Mutex::new(|| {
        for _ in 0..3 {
            let mut client = server.connect();
            client.ask("/slow-success");
            waiting.push(client);
        }
        thread::sleep(Duration::from_millis(40));
        server.get("/inline-panic").status == 200
    });
    let load = |(): &mut ()| ask.lock().unwrap()();
    meanwhile(
        1,
        || (),
        load,
        || {
            wait_until("successes", || {
                let current = generation(&server, "current");
                current["requests"].as_u64() > current["errors"].as_u64().map(|errors| errors + 20)
            });
            server.expect("reload", 0, "reload complete");
        },
    );
}

#[test]
fn a_release_whose_sessions_panic_on_arrival_is_rolled_back_with_most_of_them_untouched() {
    let server = fixture("").start("--probation 1s");
    let mut sockets: Vec<_> = (0..50).map(|_| WebSocket::open(server.target, "/ws/tool")).collect();
    server.site.deploy("panics-on-arrival");
    server.expect("reload", 1, "sessions that moved to gen 2 panicked");
    let is_alive = |socket: &mut WebSocket| {
        socket.0.send("".into()).is_ok() && socket.0.read().is_ok_and(|answer| answer.is_text())
    };
    let alive = sockets.iter_mut().map(is_alive).filter(|&is_alive| is_alive).count();
    assert!((40..50).contains(&alive), "{alive} of 50");
    assert_eq!(server.metric("tine_session_errors_total"), (50 - alive) as f64);
}

#[test]
fn a_binary_that_has_failed_is_not_deployed_by_the_next_reload_which_still_takes_the_settings() {
    let site = fixture("build=good");
    site.write("tine.toml", "env-file = 'env'");
    site.write("env", "COLOUR=red");
    let server = site.start("--config tine.toml");
    site.deploy("build=bad preload-fails");
    server.expect("reload", 1, "the catalogue is corrupt");
    let status = server.ctl("status").text;
    assert!(!status.contains("ctl upgrade"), "{status}");

    site.write("env", "COLOUR=blue");
    server.expect("reload", 0, "keeping the running binary");
    let answers = ["/build", "/variable/COLOUR"].map(|path| server.get(path).text().to_owned());
    assert_eq!(answers, ["good", "blue"]);
    site.deploy("build=good");
    wait_until("the same bytes to count as the same", || {
        server.status()["binary_changed"] == false
    });
}

#[test]
fn a_rollback_passes_over_reloads_that_changed_nothing() {
    let server = fixture("build=good").start("");
    server.site.deploy("build=bad");
    server.reload();
    server.reload();
    server.expect("rollback", 0, "gen 1");
    assert_eq!(server.get("/build").text(), "good");
}

#[test]
fn a_script_gets_the_outcome_and_what_serves_as_json() {
    let server = fixture("version=1.0").start("");
    for (traits, code) in [("version=2.0", 0), ("version=3.0 preload-fails", 1)] {
        server.site.deploy(traits);
        let output = server.ctl("reload --json");
        let line = output.text.lines().find(|line| line.starts_with('{')).expect(&output.text);
        let outcome: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!((output.code, &outcome["succeeded"]), (code, &(code == 0).into()), "{line}");
        assert_eq!(outcome["version"], "2.0", "{line}");
        assert_eq!(outcome["hash"], generation(&server, "current")["hash"]);
    }
}
