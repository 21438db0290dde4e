//! Connections that move by themselves: to even things out, and to give a canary its share.

use tine_tests::{Connection, Load, Server, wait_until};

use super::{count_on, meanwhile, open_sockets};
use crate::fixture;

#[track_caller]
fn await_even(server: &Server, workers: usize, connections: u64) {
    wait_until("even shares", || {
        let held = server.per_worker("connections");
        let mean = connections as f64 / workers as f64;
        held.len() == workers
            && held.iter().sum::<u64>() == connections
            && held.iter().all(|&count| count as f64 <= 1.3 * mean)
    });
}

#[test]
fn after_scaling_and_after_a_reload_no_worker_holds_much_more_than_the_mean() {
    let server = fixture("").start("");
    let mut sockets = open_sockets(&server, 100);
    count_on(&mut sockets, 1);
    server.expect("scale 4", 0, "4 workers");
    await_even(&server, 4, 100);
    count_on(&mut sockets, 2);
    drop(sockets);

    let load = Load::start(server.target, 8, 0);
    server.reload();
    await_even(&server, 4, 8);
    load.assert_unharmed();
}

#[test]
fn nothing_moves_while_things_are_even() {
    let server = fixture("").start("");
    let load = Load::start(server.target, 20, 2);
    let await_uptime = |seconds| {
        wait_until("time to pass", || server.status()["uptime_seconds"].as_f64() >= Some(seconds));
        server.metric("tine_spread_connections_total")
    };
    // Past the time in which a new server is evened out closely.
    assert_eq!(await_uptime(6.0), await_uptime(10.0));
    load.assert_unharmed();
}

#[test]
fn a_canary_that_has_answered_nothing_is_promoted_only_by_force() {
    let server = fixture("").start("--workers 1");
    let mut busy = server.connect();
    busy.get("/");
    server.expect("reload --canary", 0, "do not share memory");
    let canary = *server.workers().last().unwrap();
    canary.signal(tine_tests::Signal::SIGSTOP);
    (0..30).for_each(|_| _ = busy.get("/"));
    wait_until("the figures", || super::answered(&server) > 0);
    server.expect("promote", 1, "has answered nothing");
    canary.signal(tine_tests::Signal::SIGCONT);
    server.expect("promote --force", 0, "gen 2 serves");
}

const NGINX: &str = "
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    upstream tine { server UPSTREAM; keepalive 64; keepalive_requests 1000000; }
    server {
        listen unix:nginx.sock;
        location / { proxy_pass http://tine; proxy_http_version 1.1; proxy_set_header Connection ''; }
    }
}";

#[test]
#[ignore = "needs nginx"]
fn behind_nginx_with_a_warm_pool_a_canary_gets_its_share_and_a_bad_one_is_rolled_back() {
    let server = fixture("build=old").start("");
    let site = &server.site;
    site.write("nginx.conf", NGINX.replace("UPSTREAM", &server.address.to_string()));
    let mut command = site.system_command("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(site.path(""));
    let connect = || Connection::open_unix(&site.path("nginx.sock"));
    let _nginx = site.daemon(&mut command, || connect().is_ok());
    let is_old = |client: &mut Connection| client.get("/checked").text() == "old";
    let with_clients = |work: &dyn Fn()| meanwhile(6, || connect().unwrap(), is_old, work);
    let requests = |role| super::generation(&server, role)["requests"].as_f64().unwrap();

    with_clients(&|| wait_until("a warm pool", || requests("current") > 300.0));
    site.deploy("build=new");
    with_clients(&|| {
        server.expect("reload --canary", 0, "beside the old ones");
        wait_until("requests", || requests("current") + requests("canary") > 6000.0);
    });
    let share = requests("canary") / (requests("current") + requests("canary"));
    assert!((0.22..0.45).contains(&share), "{share}");

    server.expect("rollback", 0, "gen 1");
    site.deploy("answers=500");
    with_clients(&|| {
        server.ctl("reload --canary");
        server.await_log("rolled back from gen 3 to gen 1: gen 3 has errors");
    });
}
