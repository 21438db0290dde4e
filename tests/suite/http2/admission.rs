//! What a request may reach over HTTP/2, and its body after an error.

use tine_tests::{Connection, assert_contains, wait_until};

use super::peer::{DATA, Peer, RST_STREAM};
use crate::fixture;

#[test]
fn the_applications_own_health_route_answers() {
    for traits in ["health=own", "health=own wrapped"] {
        assert_eq!(Peer::open(&fixture(traits).start("")).get(1, "/healthz"), "own");
    }
    for traits in ["health=fallback", "health=fallback wrapped", "wrapped"] {
        let server = fixture(traits).start("");
        server.site.write("outage", "");
        assert_contains(&Peer::open(&server).get(1, "/healthz"), "\"status\":\"ok\"");
    }
}

#[test]
fn beside_client_certificates_a_plain_listener_has_only_health() {
    let site = fixture("");
    site.certify();
    let _server = site.start("--tls-client-ca cert.pem --plain-bind unix:plain.sock");
    let mut peer = Peer::over(Connection::open_unix(&site.path("plain.sock")).unwrap());
    assert_eq!(peer.get(1, "/livez"), "alive\n");
    assert_contains(&peer.get(3, "/whoami"), "not found");
}

#[test]
fn a_body_that_is_too_large_or_stalls_gives_one_error_and_ends() {
    let server = fixture("").start("--body-timeout 200ms");
    let mut peer = Peer::open(&server);
    for (stream, size, refusal) in [(1, 2000, "larger than 1000"), (3, 1, "paused for too long")] {
        peer.begin_post(stream, "/lenient");
        peer.send(DATA, 0, stream, &vec![0; size]);
        assert_contains(&peer.body(stream).unwrap(), refusal);
        peer.send(RST_STREAM, 0, stream, &[0; 4]);
    }
    wait_until("both handlers", || server.site.read("events") == "1 errors\n".repeat(2));
}
