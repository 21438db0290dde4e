//! Headless Chromium, driven over the DevTools protocol.

use std::fs::File;
use std::net::TcpStream;
use std::process::Child;
use std::sync::Arc;

use nix::sys::signal::killpg;
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tine_tests::Signal::SIGKILL;
use tine_tests::{PATIENCE, Site, wait_for};
use tungstenite::{Message, WebSocket};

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
pub struct Chromium {
    child: Child,
    site: Arc<Site>,
}

impl Chromium {
    pub fn start(site: &Arc<Site>) -> Self {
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
    pub fn open(&mut self, url: &str) -> Tab {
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
pub struct Tab {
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
    pub fn events(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.events
            .iter()
            .filter(move |event| event["method"] == name)
            .map(|event| &event["params"])
    }

    /// The value of a script in the page.
    pub fn evaluate(&mut self, script: &str) -> Value {
        let evaluation = json!({ "expression": script, "returnByValue": true });
        self.call("Runtime.evaluate", evaluation)["result"]["value"].take()
    }
}
