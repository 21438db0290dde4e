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
