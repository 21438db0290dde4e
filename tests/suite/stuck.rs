//! Requests that take too long: seeing them, naming them, and `request-timeout`.

use serde_json::Value;
use tine_tests::{Server, WebSocket, assert_contains, wait_for, wait_until};

use crate::fixture;

const TEN_MINUTES: &str = "/sleep?ms=600000";
const HAS_THREADS: bool = !crate::IS_TOWER;

pub fn await_requests(server: &Server, count: usize) -> Vec<Value> {
    wait_for("the requests to be listed", || {
        let listed: Vec<Value> = serde_json::from_str(&server.ctl("requests --json").text).unwrap();
        (listed.len() == count && listed.iter().all(|request| request["route"] != "other"))
            .then_some(listed)
    })
}

/// A request that still waits for its thread would be dropped when its client leaves.
pub fn await_handlers(server: &Server, count: usize) {
    let has_begun = |request: &Value| !HAS_THREADS || request["state"] == "on_thread";
    wait_until("the handlers to begin", || await_requests(server, count).iter().all(has_begun));
}

#[test]
fn a_handler_that_hangs_is_listed_named_and_timed_out_and_websockets_live_on() {
    let server = fixture("").start("--workers 1 --request-timeout 3s --slow-request 300ms");
    let (mut socket, mut client, worker) =
        (WebSocket::open(server.target, "/ws"), server.connect(), server.workers()[0]);
    client.ask(TEN_MINUTES);
    let listed = &await_requests(&server, 1)[0];
    assert!(
        listed["pid"] == worker.0 && listed["method"] == "GET" && listed["route"] == "/sleep",
        "{listed}"
    );
    server.await_log("slow request: GET /sleep (");
    assert_eq!(client.reply().unwrap().status, 504);
    server.await_log("GET /sleep has timed out after 3s");
    // A thread runs on, and a future is dropped.
    await_requests(&server, HAS_THREADS.into());
    assert_eq!(socket.send("still there").counted().1, worker.0);
    assert_eq!(server.log().matches("slow request").count(), 1);
    assert_eq!(server.metric(r#"tine_route_requests_total{route="/sleep",class="5xx"}"#), 1.0);
}

#[test]
fn the_timeout_spares_a_response_that_has_begun_and_holds_in_a_retiring_worker() {
    let server = fixture("").start("--workers 1 --request-timeout 2s --slow-request 1s");
    let (mut download, mut hung) =
        (tine_tests::Connection::with_small_window(server.target), server.connect());
    let head = download.ask("/bytes?n=20000000").head().unwrap();
    hung.ask(TEN_MINUTES);
    await_requests(&server, 2);
    server.reload();
    assert_eq!(hung.reply().unwrap().status, 504);
    assert_eq!(download.body(head).unwrap().body.len(), 20_000_000);
    assert!(!server.log().contains("GET /bytes"), "{}", server.log());
}

#[test]
fn handlers_whose_clients_have_left_are_overdue_too() {
    let server =
        fixture("").start("--workers 1 --threads 4 --request-timeout 2s --retire-timeout 500ms");
    let (mut socket, old) = (WebSocket::open(server.target, "/ws"), server.workers());
    let mut clients = [server.connect(), server.connect()];
    for client in &mut clients {
        client.send(format!(
            "POST {TEN_MINUTES} HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n"
        ));
    }
    await_handlers(&server, 2);
    for client in clients {
        client.reset();
    }
    let worker = if HAS_THREADS {
        server.await_log(
            "half of its threads are held beyond --request-timeout, by POST /sleep (2 of them",
        );
        server.await_log("the deadline cuts POST /sleep");
        server.await_workers(1, &old)[0]
    } else {
        server.await_log("POST /sleep has timed out");
        old[0]
    };
    await_requests(&server, 0);
    assert_eq!(socket.send("still there").counted().1, worker.0);
}

#[test]
fn waiting_for_a_thread_times_out_but_costs_no_worker() {
    let server = fixture("").start("--workers 1 --threads 1 --request-timeout 1s");
    let (workers, mut clients) = (server.workers(), [(); 12].map(|()| server.connect()));
    clients.iter_mut().for_each(|client| _ = client.ask("/sleep?ms=300"));
    let statuses = clients.map(|mut client| client.reply().unwrap().status);
    assert!(statuses.contains(&200) && statuses.contains(&504) == HAS_THREADS, "{statuses:?}");
    await_requests(&server, 0);
    assert_eq!(server.workers(), workers);
}

#[test]
fn a_handler_that_blocks_the_loop_is_listed_and_named_before_and_when_it_is_killed() {
    let server = fixture("").start("--workers 1 --worker-timeout 4s");
    let (old, mut waiting, mut blocking) = (server.workers(), server.connect(), server.connect());
    // Under tower, that earns the route its place on the loop. A poll that the scheduler holds up sets it back.
    let mut is_on_loop = || blocking.get("/blocker").text().starts_with("event loop");
    tine_tests::wait_until("the route to be on the loop", || (0..200).all(|_| is_on_loop()));
    waiting.ask("/hang");
    await_requests(&server, 1);
    blocking.ask("/blocker?for-ever");
    assert_eq!(await_requests(&server, 2)[1]["state"], "on_loop");
    assert_contains(&server.ctl("requests").text, "on_loop     GET      /blocker\n");
    server.await_log("a handler keeps every other client waiting: GET /blocker (");
    server.await_log("has ended in the middle of GET /blocker (");
    assert_contains(&server.log(), "blocking the event loop), GET /hang (");
    server.await_workers(1, &old);
    await_requests(&server, 0);
}

#[test]
fn a_stop_names_what_it_cuts_and_a_flood_of_slow_requests_is_few_lines() {
    let mut server = fixture("").start("--workers 1 --slow-request 50ms --drain-timeout 200ms");
    let mut clients = [(); 60].map(|()| server.connect());
    clients.iter_mut().for_each(|client| _ = client.ask("/hang"));
    await_requests(&server, 60);
    server.await_log("slow request: GET /hang");
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "the deadline cuts GET /hang (60 of them");
    assert!(server.log().matches("slow request").count() < 10);
}

#[test]
fn metrics_go_by_pattern_and_by_protocol_across_a_reload() {
    let server = fixture("").start("");
    let (_socket, mut events, mut client) =
        (WebSocket::open(server.target, "/ws"), server.connect(), server.connect());
    events.ask("/events/quiet").head().unwrap();
    for _ in 0..2 {
        let paths = ["/variable/secret-a", "/", "/", "/secret-b", "/variable/secret-c"];
        client
            .send(paths.map(|path| format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).concat());
        paths.iter().for_each(|_| _ = client.reply().unwrap());
        let old = server.workers();
        server.reload();
        server.await_workers(2, &old);
    }
    for (labels, count) in [
        (r#""/variable/{name}",class="2xx""#, 4.0),
        (r#""/",class="2xx""#, 4.0),
        (r#""other",class="4xx""#, 2.0),
    ] {
        assert_eq!(server.metric(&format!("tine_route_requests_total{{route={labels}}}")), count);
    }
    assert_eq!(server.metric(r#"tine_route_request_duration_seconds_count{route="/"}"#), 4.0);
    assert!(!server.get("/metrics").text().contains("secret-"));
    let open =
        |protocol| server.metric(&format!("tine_protocol_connections{{protocol=\"{protocol}\"}}"));
    wait_until("the connections to be counted", || {
        ["http/1.1", "http/2", "websocket", "sse", "other"].map(open) == [2.0, 0.0, 1.0, 1.0, 0.0]
    });
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_are_valid_and_use_only_metrics_that_exist() {
    let (server, rules) = (fixture("").start(""), include_str!("../../deploy/alerts.yml"));
    server.site.write("alerts.yml", rules);
    let verdict =
        server.site.run(server.site.command("promtool").args(["check", "rules", "alerts.yml"]));
    assert_eq!(verdict.code, 0, "{verdict:?}");
    server.get("/");
    server.connect().post("/store", br#"{"call": "get"}"#).unwrap();
    let page = server.get("/metrics");
    for word in rules
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("tine_") && *word != "tine_fleet_up")
    {
        assert_contains(page.text(), &format!("\n{word}"));
    }
}
