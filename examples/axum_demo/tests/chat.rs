//! The example `axum_chat`, as real processes.

use std::thread;

use tine_tests::{Site, WebSocket};

#[test]
fn no_message_is_lost_or_doubled_over_twenty_reloads() {
    let mut server = Site::new(env!("CARGO_BIN_EXE_test-axum-chat")).start("");
    let names = ["ada", "bob", "cy", "dee"];
    let mut members =
        names.map(|name| WebSocket::open(server.target, &format!("/rooms/tea?name={name}")));
    members.iter_mut().for_each(|member| assert!(member.text().starts_with("welcome")));
    thread::scope(|scope| {
        let reloads = scope.spawn(|| (0..20).for_each(|_| _ = server.reload()));
        for round in (1..100_000).take_while(|_| !reloads.is_finished()) {
            members.iter_mut().for_each(|member| _ = member.send("hello"));
            let heard = members.each_mut().map(|member| names.map(|_| member.text()));
            assert!(heard.iter().all(|own| *own == heard[0]), "{heard:?}");
            assert!(
                names.iter().all(|name| heard[0].contains(&format!("{name} #{round}: hello"))),
                "{heard:?}"
            );
        }
    });
    server.await_workers(2, &[]);
    drop(members);
    assert_eq!(server.stop(), 0);
}
