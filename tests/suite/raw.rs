//! Below HTTP: a raw TCP protocol, and an engine of the application's own.

use tine_tests::Site;

use crate::{LINES, site_of};

#[test]
fn a_raw_protocol_keeps_its_count_and_its_half_read_line() {
    let mut server = site_of(LINES).start("--workers 1 --max-message 100KiB");
    let (old, mut client) = (server.workers(), server.connect());
    assert_eq!(client.send("one\ntw").line().unwrap(), format!("1 {} one", old[0].0));
    server.reload();
    let new = server.await_workers(1, &old);
    assert_eq!(client.send("o\n").line().unwrap(), format!("2 {} two", new[0].0));
    assert_eq!(
        server.connect().send("last\n").end_input().line().unwrap(),
        format!("1 {} last", new[0].0)
    );
    let longest = "x".repeat(100 << 10);
    assert!(server.connect().send(&longest).send("\n").line().unwrap().ends_with(&longest));
    server.connect().send(vec![b'x'; 1 << 20]).assert_closed();
    assert_eq!(server.stop(), 0);
    client.assert_closed();
}

#[test]
fn an_applications_own_engine_hands_off_through_the_public_seam() {
    let mut server = Site::new(env!("CARGO_BIN_EXE_test-engine")).start("--workers 1");
    let (old, mut client) = (server.workers(), server.connect());
    assert_eq!(client.send("?").line().unwrap(), old[0].0.to_string());
    server.reload();
    let new = server.await_workers(1, &old);
    assert_eq!(client.send("?").line().unwrap(), new[0].0.to_string());
    assert_eq!(server.stop(), 0);
    client.assert_closed();
}

#[cfg(feature = "full")]
#[test]
fn a_raw_protocol_is_not_told_of_a_clean_end_when_tls_is_cut_short() {
    let site = crate::fixture("raw");
    site.certify();
    let server = site.start("");
    for (is_whole, events) in [(false, "closed\n"), (true, "closed\nwhole\nclosed\n")] {
        let mut client = server.connect();
        assert_eq!(client.send("word\n").line().unwrap(), "word");
        if is_whole {
            let tine_tests::Transport { socket, tls: Some(tls) } = client.0.get_mut() else {
                panic!()
            };
            tls.send_close_notify();
            tls.write_tls(socket).unwrap();
        }
        client.end_input();
        tine_tests::wait_until(events, || site.read("events") == events);
    }
}

#[cfg(feature = "full")]
#[test]
fn beside_client_certificates_a_raw_protocol_is_plain_only_on_a_listener_with_a_name() {
    let site = crate::fixture("raw");
    site.certify();
    let _server = site.start("--tls-client-ca cert.pem --plain-bind unix:a.sock,inner=unix:b.sock");
    let connect = |file| tine_tests::Connection::open_unix(&site.path(file)).unwrap();
    connect("a.sock").assert_closed();
    assert_eq!(connect("b.sock").send("word\n").line().unwrap(), "word");
}
