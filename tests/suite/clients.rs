//! Real clients and a real proxy, each on one connection across reloads.
//!
//! Each client POSTs to one URL, up to a bound, and prints every response's body and status.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::sync::Arc;

use tine_tests::{Connection, Server, Site, wait_for, wait_until};

use crate::{DEMO, site_of};

/// It takes a moment, so that reloads meet requests in flight.
const TARGET: &str = "/sleep?ms=3";
const ANSWER: &str = "slept 200";

const PYTHON: &str = "
import requests, sys, time
session = requests.Session()
for _ in range(50000):
    response = session.post(sys.argv[1], data='order')
    print(response.text, response.status_code, flush=True)
    time.sleep(0.003)
";

const NODE: &str = "
for (let sent = 0; sent < 50000; sent++) {
    const response = await fetch(process.argv[1], { method: 'POST', body: 'order' });
    console.log(`${await response.text()} ${response.status}`);
    await new Promise((resolve) => setTimeout(resolve, 3));
}
";

const NGINX: &str = "
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    # The built-in paths are root's.
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    upstream tine {
        server UPSTREAM;
        keepalive 1;
        keepalive_requests 1000000;
    }
    server {
        listen unix:nginx.sock;
        location / {
            proxy_pass SCHEME://tine;
            proxy_http_version 1.1;
            proxy_set_header Connection '';
            proxy_next_upstream off;
        }
    }
}
";

/// A running program, with its output and its errors in one file.
struct Program {
    child: Child,
    site: Arc<Site>,
    file: &'static str,
}

impl Program {
    fn start(site: &Arc<Site>, file: &'static str, command: &mut Command) -> Self {
        let output = File::create(site.path(file)).unwrap();
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot run {:?}: {error} (see .ci/install)", command.get_program())
        });
        Self { child, site: Arc::clone(site), file }
    }

    /// All that it has printed. It must still be running.
    fn output(&mut self) -> String {
        let (status, output) = (self.child.try_wait().unwrap(), self.site.read(self.file));
        assert_eq!(status, None, "it has exited:\n{}", output.replace(&format!("{ANSWER}\n"), ""));
        output
    }

    /// How many answers it has printed. It must have printed nothing else.
    fn answers(&mut self) -> usize {
        let output = self.output();
        let (whole_lines, _) = output.rsplit_once('\n').unwrap_or_default();
        let failures: Vec<_> = whole_lines.lines().filter(|line| *line != ANSWER).collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        whole_lines.lines().count()
    }

    fn await_progress(&mut self) {
        let goal = self.answers() + 10;
        wait_until("the client to be answered", || self.answers() >= goal);
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The inode of the socket that is connected to `address`; see proc_net(5). The kernel is asked,
/// since clients reconnect without a word.
fn socket_to(address: SocketAddr) -> String {
    let SocketAddr::V4(address) = address else { panic!("{address} is not IPv4") };
    let wanted =
        format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port());
    // The table can skip a row while other sockets come and go.
    wait_for("an established connection", || {
        fs::read_to_string("/proc/net/tcp").unwrap().lines().find_map(|row| {
            let fields: Vec<_> = row.split_whitespace().collect();
            (fields[2] == wanted && fields[3] == "01").then(|| fields[9].to_owned())
        })
    })
}

fn assert_unharmed_by_reloads(server: &Server, client: &mut Command) {
    if server.site.path("cert.pem").exists() {
        let variables = ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
        client.envs(variables.map(|name| (name, "cert.pem")));
    }
    let mut client = Program::start(&server.site, "client.log", client);
    client.await_progress();
    let socket = socket_to(server.address);
    for _ in 0..5 {
        let old = server.workers();
        server.reload();
        // With the old workers gone, further answers can only come from new ones.
        server.await_workers(2, &old);
        client.await_progress();
        assert_eq!(socket_to(server.address), socket, "the client has reconnected");
    }
}

fn curl(server: &Server, url: &str) -> Command {
    let mut curl = server.site.command("curl");
    curl.args(["--disable", "--silent", "--show-error", "--no-buffer", "--fail-early"])
        .args(["--data", "order", "--write-out", " %{http_code}\n"])
        .arg(format!("{url}&request=[1-50000]"));
    curl
}

#[test]
#[ignore = "needs curl"]
fn curl_sees_no_failure_and_no_reconnect() {
    let server = site_of(DEMO).start("");
    assert_unharmed_by_reloads(&server, &mut curl(&server, &server.url(TARGET)));
}

#[test]
#[ignore = "needs python3-requests"]
fn python_requests_sees_no_failure_and_no_reconnect() {
    let server = site_of(DEMO).start("");
    // Another Python on PATH would not see the distribution's packages.
    let mut python = server.site.command("/usr/bin/python3");
    assert_unharmed_by_reloads(&server, python.args(["-c", PYTHON, &server.url(TARGET)]));
}

#[test]
#[ignore = "needs node 18 or later"]
fn node_fetch_sees_no_failure_and_no_reconnect() {
    let server = site_of(DEMO).start("");
    let mut node = server.site.command("node");
    node.args(["--no-warnings", "--input-type=module", "--eval", NODE, &server.url(TARGET)]);
    assert_unharmed_by_reloads(&server, &mut node);
}

#[test]
#[ignore = "needs nginx and curl"]
fn nginx_without_retries_sees_no_failure_and_keeps_its_upstream_connection() {
    let server = site_of(DEMO).start("");
    let site = &server.site;
    let url = server.url("");
    let (scheme, upstream) = url.split_once("://").unwrap();
    site.write("nginx.conf", NGINX.replace("SCHEME", scheme).replace("UPSTREAM", upstream));
    let mut command = site.command("nginx");
    // An ordinary user's PATH lacks it.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(site.path(""));
    let mut nginx = Program::start(site, "nginx.log", &mut command);
    wait_until("nginx to listen", || {
        assert_eq!(nginx.output(), "");
        Connection::open_unix(&site.path("nginx.sock")).is_ok()
    });

    let mut curl = curl(&server, &format!("http://nginx{TARGET}"));
    assert_unharmed_by_reloads(&server, curl.args(["--unix-socket", "nginx.sock"]));
    assert_eq!(nginx.output(), "");
}
