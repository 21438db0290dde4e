//! The demo's `/live` page in headless Chromium, driven over the DevTools protocol.

use std::fs::File;
use std::net::TcpStream;
use std::process::Child;
use std::sync::Arc;

use nix::sys::signal::killpg;
use nix::unistd::{Pid, geteuid};
use serde::Deserialize;
use serde_json::{Value, json};
use tine_tests::Signal::SIGKILL;
use tine_tests::{PATIENCE, Site, wait_for};
use tungstenite::{Message, WebSocket};

use crate::{DEMO, site_of};

const FLAGS: [&str; 11] = [
    "--headless",
    "--ignore-certificate-errors",
    "--disable-gpu",
    "--no-first-run",
    "--user-data-dir=profile",
    "--remote-debugging-port=0",
    // Nothing may leave the machine.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A running browser, with all its files in a site.
struct Chromium {
    child: Child,
    site: Arc<Site>,
}

impl Chromium {
    fn start(site: &Arc<Site>) -> Self {
        let child = site
            .command("chromium")
            .args(FLAGS)
            // Its sandbox refuses to start as root.
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .envs([("HOME", site.path("")), ("TMPDIR", site.path(""))])
            .stderr(File::create(site.path("chromium.log")).unwrap())
            .spawn()
            .expect("cannot run chromium (install it, and put it on PATH)");
        Self { child, site: Arc::clone(site) }
    }

    /// Opens a tab, and records its network events from the first one on.
    fn open(&mut self, url: &str) -> Tab {
        let (host, path) = wait_for("Chromium to listen", || {
            let log = self.site.read("chromium.log");
            assert!(self.child.try_wait().unwrap().is_none(), "Chromium has exited:\n{log}");
            let file = self.site.read("profile/DevToolsActivePort");
            file.split_once('\n').map(|(port, path)| (format!("127.0.0.1:{port}"), path.to_owned()))
        });
        let stream = TcpStream::connect(&host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://{host}{path}"), stream).unwrap();

        let mut tab = Tab { socket, session: String::new(), events: Vec::new() };
        let target = tab.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attachment = json!({ "targetId": target["targetId"], "flatten": true });
        let attached = tab.call("Target.attachToTarget", attachment);
        tab.session = attached["sessionId"].as_str().unwrap().to_owned();
        tab.call("Network.enable", json!({}));
        assert_eq!(tab.call("Page.navigate", json!({ "url": url })).get("errorText"), None);
        tab
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // Its processes write their titles over the environment by which the site would find them.
        let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), SIGKILL);
        let _ = self.child.wait();
    }
}

/// A DevTools session with one tab.
struct Tab {
    socket: WebSocket<TcpStream>,
    session: String,
    events: Vec<Value>,
}

impl Tab {
    fn call(&mut self, method: &str, params: Value) -> Value {
        let call =
            json!({ "id": 1, "sessionId": self.session, "method": method, "params": params });
        self.socket.send(Message::text(call.to_string())).unwrap();
        loop {
            let mut message: Value =
                serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            assert_eq!(message.get("error"), None, "{method} failed");
            if message["id"] == 1 {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// The parameters of each event with this name so far.
    fn events(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.events
            .iter()
            .filter(move |event| event["method"] == name)
            .map(|event| &event["params"])
    }

    /// Waits until the page shows an answer from this generation.
    fn await_generation(&mut self, generation: u64) -> Shown {
        let script = "{
            const text = (id) => document.getElementById(id)?.innerText;
            ({ state: text('state'), generation: +text('generation'), pid: +text('pid'), count: +text('count') })
        }";
        wait_for(&format!("the page to show generation {generation}"), || {
            let evaluation = json!({ "expression": script, "returnByValue": true });
            let value = self.call("Runtime.evaluate", evaluation)["result"]["value"].take();
            assert_eq!(self.events("Network.webSocketClosed").count(), 0, "closed at {value}");
            // Until the first answer, the page has no numbers.
            Shown::deserialize(value).ok().filter(|shown| shown.generation == generation)
        })
    }
}

/// What a visitor reads on the page.
#[derive(Debug, Deserialize)]
struct Shown {
    state: String,
    generation: u64,
    pid: i32,
    count: u64,
}

#[test]
#[ignore = "needs chromium"]
fn the_live_page_keeps_one_websocket_over_reloads_and_shows_each_generation() {
    let server = site_of(DEMO).start("");
    let mut chromium = Chromium::start(&server.site);
    let mut tab = chromium.open(&server.url("/live"));
    let mut before = tab.await_generation(1);
    for generation in 2..=4 {
        let old = server.workers();
        server.reload();
        let new = server.await_workers(2, &old);
        let shown = tab.await_generation(generation);
        assert_eq!(shown.state, "open");
        assert!(new.iter().any(|worker| worker.0 == shown.pid), "{shown:?} is not of {new:?}");
        assert!(shown.count > before.count, "the count did not go on: {before:?}, then {shown:?}");
        before = shown;
    }

    assert_eq!(tab.events("Network.webSocketCreated").count(), 1);
    let counts = tab.events("Network.webSocketFrameReceived").map(|frame| {
        let answer = frame["response"]["payloadData"].as_str().unwrap();
        serde_json::from_str::<Value>(answer).unwrap()["count"].as_u64().unwrap()
    });
    let counts: Vec<_> = counts.take(before.count as usize).collect();
    assert_eq!(counts, Vec::from_iter(1..=before.count));
}
