//! Health checks: whose answer they get, and that a full server gives one.

use std::net::SocketAddr;

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, assert_contains};

use crate::fixture;

#[test]
fn the_applications_own_route_answers_on_every_listener_until_the_stop_signal() {
    let server = fixture("health=own").start("--drain-delay 1m --plain-bind admin=unix:admin.sock");
    let admin = Connection::open_unix(&server.site.path("admin.sock")).unwrap();
    for mut client in [server.connect(), admin] {
        assert_eq!(client.get("/healthz").text(), "own");
        server.site.write("outage", "");
        assert_eq!(["/healthz", "/livez"].map(|path| client.get(path).status), [503, 200]);
        assert_eq!(client.send("OPTIONS /healthz HTTP/1.0\r\n\r\n").reply().unwrap().status, 503);
        std::fs::remove_file(server.site.path("outage")).unwrap();
    }
    server.begin_stop(SIGTERM);
    assert_eq!(server.get("/healthz").json()["status"], "draining");
}

#[test]
fn a_fallback_or_a_parameter_is_no_health_route() {
    for traits in ["health=fallback", "health=parameter"] {
        let server = fixture(traits).start("");
        server.site.write("outage", "");
        assert_eq!(
            ["/healthz", "/livez", "/other"].map(|path| server.get(path).status),
            [200, 200, 503]
        );
    }
}

#[test]
fn the_manifests_probes_are_answered_at_max_connections() {
    let manifest = include_str!("../../deploy/kubernetes.yaml");
    assert_contains(manifest, "{ name: TINE_PLAIN_BIND, value: \"health=:8081\" }");
    assert_contains(manifest, "{ name: health, containerPort: 8081 }");
    assert_eq!(manifest.matches("port: health }").count(), manifest.matches("Probe:").count());

    let server = fixture("").start("--workers 1 --max-connections 2 --plain-bind health=0");
    let health: SocketAddr = server.status()["listeners"][1].as_str().unwrap().parse().unwrap();
    let mut clients = [(); 3].map(|()| server.connect());
    clients.iter_mut().for_each(|client| _ = client.ask("/"));
    server.await_total("connections", 2);
    for path in ["/healthz", "/livez"] {
        assert_eq!(Connection::open(health).unwrap().get(path).status, 200);
    }
    assert!(!clients[2].has_input());
}

#[test]
fn the_manifest_waits_for_a_long_migration() {
    let manifest = include_str!("../../deploy/kubernetes.yaml");
    let number = |text: &str, key: &str| -> u64 {
        text.split_once(key).unwrap().1.lines().next().unwrap().trim().parse().unwrap()
    };
    let probe = manifest.split_once("startupProbe:").unwrap().1;
    let patience = number(probe, "periodSeconds:") * number(probe, "failureThreshold:");
    assert!((1800..=number(manifest, "progressDeadlineSeconds:")).contains(&patience));
}
