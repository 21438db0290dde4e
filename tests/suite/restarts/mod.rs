//! Parking, and what is built on it: `exclusive`, `ctl restart` and `systemctl restart`.

mod command;
mod exclusive;
mod parking;
mod systemd;

use std::fs;

use serde_json::{Value, json};
use tine_tests::{Server, WebSocket};

/// What an application has beside its connections, which a restart must keep too.
struct Memory {
    news: WebSocket,
    rounds: u64,
}

impl Memory {
    fn of(server: &Server) -> Self {
        Self { news: WebSocket::open(server.target, "/ws/news"), rounds: 0 }
    }

    /// Asserts that the store has counted each call of this, and that the subscriber still hears.
    #[track_caller]
    fn check(&mut self, server: &Server) {
        self.rounds += 1;
        let add = json!({ "call": "add", "key": "rounds" }).to_string();
        let counted: Value = server.connect().post("/store", add.as_bytes()).unwrap().json();
        assert_eq!(counted, json!({ "ok": [self.rounds] }));
        let text = self.rounds.to_string();
        assert_eq!(server.connect().post("/publish", text.as_bytes()).unwrap().status, 204);
        assert_eq!(self.news.text(), text);
    }
}

/// Never change the sample. It is put in the place of a store that nobody has opened yet.
#[test]
fn the_stores_file_of_format_1_opens_whole() {
    let call = |server: &Server, call: Value| {
        server.connect().post("/store", call.to_string().as_bytes()).unwrap().json()["ok"].take()
    };
    let file_of = |server: &Server| {
        let all = fs::read_dir(format!("/proc/{}/fd", server.master.0)).unwrap();
        let mut all = all.map(|entry| entry.unwrap().path());
        all.find(|path| {
            fs::read_link(path).is_ok_and(|own| own.ends_with("memfd:tine-store (deleted)"))
        })
        .unwrap()
    };
    let server = crate::fixture("").start("");
    fs::write(file_of(&server), fs::read("suite/restarts/store_format_1.mdb").unwrap()).unwrap();
    server.expect("restart", 0, "restart complete");
    let page = call(&server, json!({ "call": "list", "store": "rooms" }));
    assert_eq!(page["entries"], json!([["tea", { "likes": 3 }], ["é", [1.5, "two"]]]));
    assert_eq!(server.status()["store"]["entries"], 2);
}
