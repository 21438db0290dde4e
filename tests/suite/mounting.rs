//! tine's sessions among axum's routes.

use tine_tests::{WebSocket, assert_contains};

use crate::fixture;

#[test]
fn sessions_under_prefixes_keep_their_router_parameters_and_user_across_reloads() {
    let server = fixture("").start("");
    let mut admin = WebSocket::open(server.address, "/admin/desk/1?secret");
    let mut tenant = WebSocket::open(server.address, "/tenants/a%20b/desk/2?secret");
    for generation in 1..=3 {
        assert_eq!(admin.send("where").text(), format!("admin - 1 ada {generation}"));
        assert_eq!(tenant.send("where").text(), format!("tenants a b 2 ada {generation}"));
        let old = server.workers();
        server.reload();
        server.await_workers(2, &old);
    }
    // Which of the two is left cannot be told, so neither session is given to it.
    server.site.deploy("no-admin");
    assert_contains(&server.try_reload().unwrap_err(), "was in 2 mounted routers, and is in 1");
    assert_eq!(admin.send("where").text(), "admin - 1 ada 4");
}

#[test]
fn middleware_sees_the_status_that_the_client_gets() {
    let server = fixture("").start("");
    for (path, version, status) in [("private", 13, 101), ("closed", 13, 403), ("private", 8, 426)]
    {
        let request = format!(
            "GET /ws/{path}?secret HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Version: {version}\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
        );
        let head = server.connect().send(request).head().unwrap();
        assert_eq!((head.status, head.header("x-seen")), (status, Some(&*status.to_string())));
    }
}
