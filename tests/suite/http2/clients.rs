//! Real clients, and what tonic's own server would do for a call.

use std::fs::{self, File};
use std::process::Child;

use serde_json::json;
use tine_tests::{Process, Server, assert_contains, wait_for, wait_until};

use crate::chromium::Chromium;
use crate::{fixture, tls};

/// Starts a client, with its output in the file `output`.
fn launch(server: &Server, words: &str, path: &str) -> Child {
    let (mut words, site) = (words.split(' '), &server.site);
    let mut command = site.command(words.next().unwrap());
    command.args(words).arg(server.url(path)).stdout(File::create(site.path("output")).unwrap());
    command.spawn().unwrap()
}

fn output_of(mut client: Child, server: &Server) -> String {
    wait_for("the client to end", || client.try_wait().unwrap());
    server.site.read("output")
}

/// h2load never reconnects, and counts what it could not send as failed.
fn assert_h2load_loses_nothing(mut server: Server) {
    let accepted = || server.site.read("events").lines().count();
    let close_the_gate = || {
        fs::remove_file(server.site.path("go")).unwrap();
        server.await_total("active_requests", 16);
    };
    server.site.write("go", "");
    let h2load = launch(&server, "h2load -n 8000 -c 4 -m 4", "/gated");
    close_the_gate();
    for _ in 0..20 {
        // Each reload meets a full window of requests that are all in their handlers.
        let (old, before) = (server.workers(), accepted());
        server.reload();
        server.site.write("go", "");
        wait_until("more requests", || accepted() > before + 16);
        let is_done = |worker: &serde_json::Value| {
            worker["state"] == "serving" || worker["active_requests"] == 0
        };
        wait_until("the old ones", || {
            server.status()["workers"].as_array().unwrap().iter().all(is_done)
        });
        close_the_gate();
        server.await_workers(2, &old);
    }
    server.site.write("go", "");
    let report = output_of(h2load, &server);
    assert_contains(&report, "Application protocol: h2");
    assert_contains(&report, "8000 succeeded, 0 failed, 0 errored");
    assert_eq!(accepted(), 8000);
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs h2load"]
fn no_request_of_h2load_fails_in_twenty_reloads() {
    assert_h2load_loses_nothing(fixture("").start(""));
    assert_h2load_loses_nothing(tls::start(""));
}

const PAGE: &str = "
    window.seen = { ids: [], sender: 0, fetches: 0, generation: 0, errors: [] };
    const events = new EventSource('/events');
    events.onmessage = (event) => { seen.ids.push(+event.lastEventId); seen.sender = +event.data; };
    events.onerror = () => seen.errors.push('the event stream');
    (async () => {
        for (;; seen.fetches++) {
            await fetch('/sleep?ms=20', { method: 'POST', body: 'order' });
            seen.generation = (await (await fetch('/whoami')).json()).generation;
        }
    })().catch((error) => seen.errors.push(`${error}`));
";

#[test]
#[ignore = "needs chromium"]
fn a_pages_event_source_and_fetches_go_on_over_reloads_on_one_connection() {
    let server = tls::start("");
    let mut chromium = Chromium::start(&server.site);
    let mut tab = chromium.open(&server.url("/"));
    wait_until("the page", || tab.evaluate("document.body?.innerText") == "Hello, World!");
    tab.evaluate(PAGE);
    for generation in 1..=6 {
        let workers = server.workers();
        wait_until("answers and events from the new code", || {
            let seen = tab.evaluate("seen");
            assert_eq!(seen["errors"], json!([]));
            let sender = Process(seen["sender"].as_i64().unwrap() as i32);
            seen["generation"] == generation && workers.contains(&sender)
        });
        server.reload();
        server.await_workers(2, &workers);
    }
    assert_eq!(tab.evaluate("seen.ids.every((id, place) => id == place + 1)"), true);
    let responses: Vec<_> =
        tab.events("Network.responseReceived").map(|event| &event["response"]).collect();
    let first = responses[0];
    assert_eq!(first["protocol"], "h2");
    assert!(responses.iter().all(|response| response["connectionId"] == first["connectionId"]));
}

#[test]
#[ignore = "needs curl"]
fn a_call_has_its_peer_its_timeout_and_the_status_of_a_layer() {
    let call = |server: &Server, method: &str| {
        let curl = "curl -si --http2-prior-knowledge -XPOST -Hcontent-type:application/grpc -Hgrpc-timeout:300m";
        output_of(launch(server, curl, &format!("/test.Service/{method}")), server)
    };
    let server = fixture("").start("");
    assert_contains(&call(&server, "peer"), "Some(127.0.0.1:");
    assert_contains(&call(&server, "hang"), "grpc-status: 1\r\ngrpc-message: Timeout%20expired");
    let refused = call(&fixture("refusing").start(""), "peer");
    assert!(refused.starts_with("HTTP/2 200") && refused.contains("grpc-status: 16"), "{refused}");
}
