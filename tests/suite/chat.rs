//! The example `chat`.

use tine_tests::{Site, WebSocket, assert_contains};

#[test]
fn a_post_reaches_its_room_unchanged_from_the_moment_of_joining() {
    let mut server = Site::new(env!("CARGO_BIN_EXE_test-chat")).start("--workers 3");
    let post = |room: &str, body: &[u8]| {
        server.connect().post(&format!("/rooms/{room}"), body).unwrap().status
    };
    assert_contains(server.get("/").text(), "<h1>Chat</h1>");
    assert_eq!(post("tea", b"too early"), 204);
    let mut members: Vec<_> =
        (0..20).map(|_| WebSocket::open(server.address, "/rooms/tea/ws")).collect();
    assert_eq!(
        [post("coffee", b"elsewhere"), post("tea", b"\xff"), post("tea", &[b'x'; 1 << 20])],
        [204, 400, 413]
    );
    for text in ["", "<b>é</b>\r\n", &"long".repeat(100_000)] {
        assert_eq!(post("tea", text.as_bytes()), 204);
        server.reload();
        assert!(members.iter_mut().all(|member| member.text() == text));
    }
    drop(members);
    assert_eq!(server.stop(), 0);
}
