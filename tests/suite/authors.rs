//! Named listeners, subscriptions outside a session, and an application's own metrics.

use std::net::SocketAddr;

use tine_tests::Signal::SIGKILL;
use tine_tests::{Connection, Server, WebSocket, assert_contains, wait_until};

use crate::fixture;

fn listener(server: &Server, place: usize) -> SocketAddr {
    server.status()["listeners"][place].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_named_listener_has_its_own_routes_and_its_connections_keep_its_name() {
    let site = fixture("");
    let name = |second: &str| {
        site.write(
            "tine.toml",
            format!("bind = ['127.0.0.1:0', '{second}=127.0.0.1:0', 'admin=127.0.0.1:0']"),
        )
    };
    name("web");
    let server = site.spawn(site.app("--config tine.toml").env_remove("TINE_BIND")).ready();
    let [mut public, mut web, mut admin] =
        [0, 1, 2].map(|place| Connection::open(listener(&server, place)).unwrap());
    let mut socket = WebSocket::open(listener(&server, 2), "/ws/admin");
    assert_contains(&server.ctl("status").text, &format!("web={}", listener(&server, 1)));
    for _ in 0..2 {
        assert_eq!(public.get("/whoami").json()["listener"], serde_json::Value::Null);
        assert_eq!(web.get("/whoami").json()["listener"], "web");
        assert_eq!(
            [public.get("/secret").status, web.get("/secret").status, admin.get("/").status],
            [404; 3]
        );
        assert_eq!([admin.get("/secret").text(), &socket.send("").text()], ["admin"; 2]);
        let old = server.workers();
        name("renamed");
        server.reload();
        server.await_workers(2, &old);
    }
    assert_eq!(
        Connection::open(listener(&server, 1)).unwrap().get("/whoami").json()["listener"],
        "renamed"
    );
    assert_contains(&site.run(&mut site.app("--bind Admin=:0")).text, "lower-case letters");
}

#[test]
fn a_slip_in_a_listeners_name_is_warned_of() {
    let site = fixture("");
    let server = site.start("--bind 127.0.0.1:0 --bind admn=127.0.0.1:0");
    server
        .await_log("routes for a listener admin, but none has that name; the listener admn serves");
    for flags in ["", "--bind 127.0.0.1:0 --bind web=127.0.0.1:0 --bind admin=127.0.0.1:0"] {
        let mut server = fixture("").start(flags);
        assert_eq!(server.stop(), 0);
        assert!(!server.log().contains("routes for a listener"), "{}", server.log());
    }
}

#[test]
fn the_test_kit_reaches_a_named_listener_of_a_real_server() {
    let site = fixture("");
    let server = tine::test::Process::start_with(site.path("app"), |command| {
        command.current_dir(site.path("")).args([
            "--bind",
            "127.0.0.1:0",
            "--bind",
            "admin=127.0.0.1:0",
        ]);
    });
    assert_eq!(server.get("/secret").status(), 404);
    assert_eq!(server.on_listener("admin").get("/secret").body(), "admin");
}

#[test]
fn a_subscription_in_set_up_is_woken() {
    let server = fixture("").start("--workers 1");
    server.site.deploy("set-up-listens");
    let old = server.workers();
    server.master.signal(tine_tests::Signal::SIGHUP);
    wait_until("the set-up", || server.site.read("events") == "listening\n");
    server.connect().post("/publish", b"news").unwrap();
    server.await_workers(1, &old);
}

#[test]
fn a_long_poll_hears_any_worker_even_while_its_own_retires_and_is_answered_before_a_deadline() {
    let mut server = fixture("").start("--workers 3 --drain-timeout 2s");
    let poll = || {
        let mut clients: Vec<_> = (0..12).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.ask("/next-news"));
        server.await_total("active_requests", 12);
        clients
    };
    for mut client in poll() {
        wait_until("its answer", || {
            client.has_input() || server.connect().post("/publish", b"news").is_err()
        });
        assert_eq!(client.reply().unwrap().text(), "news");
    }
    let (old, clients) = (server.workers(), poll());
    server.reload();
    server.connect().post("/publish", b"later").unwrap();
    assert!(clients.into_iter().all(|mut client| client.reply().unwrap().text() == "later"));
    server.await_workers(3, &old);

    let clients = poll();
    server.begin_stop(tine_tests::Signal::SIGTERM);
    assert!(clients.into_iter().all(|mut client| client.reply().unwrap().status == 200));
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn a_subscription_that_has_lagged_says_so_and_goes_on() {
    let worker = tine::test::App::new(tine::Router::new()).worker();
    let [mut busy, mut quiet] = ["busy", "quiet"].map(|topic| worker.subscribe(topic));
    (0..20).for_each(|number| worker.publish("busy", vec![number; 1_000_000]).unwrap());
    worker.publish("quiet", "word").unwrap();
    assert_eq!(busy.next(), Some(Err(tine::Missed(4))));
    assert_eq!(busy.next().unwrap().unwrap().payload[0], 4);
    assert_eq!(quiet.next().unwrap().unwrap().payload, b"word");
}

#[test]
fn after_a_hundred_echoes_over_reloads_and_a_crash_every_scrape_says_a_hundred() {
    let server = fixture("").start("--workers 4");
    assert_eq!(server.metric("demo_echoes_total"), 0.0);
    for round in 0..4 {
        let (old, mut clients) = (server.workers(), [(); 25].map(|()| server.connect()));
        clients.iter_mut().for_each(|client| _ = client.post("/echo", b"").unwrap());
        match round {
            0 | 1 => _ = server.reload(),
            _ => old.iter().for_each(|worker| worker.signal(SIGKILL)),
        }
        server.await_workers(4, &old);
    }
    assert!((0..20).all(|_| server.metric("demo_echoes_total") == 100.0));
}

#[test]
fn a_gauge_is_of_the_live_workers_and_series_have_a_limit() {
    let server = fixture("").start("");
    let labels = r#"{app_le="reserved",the_text="a"}"#;
    let figures = || {
        ["own_count", "own_level", "app_tine_own_seconds_sum"]
            .map(|name| server.metric(&format!("{name}{labels}")))
    };
    let mut clients = [(); 10].map(|()| server.connect());
    clients.iter_mut().for_each(|client| _ = client.post("/measure", b"a").unwrap());
    assert_eq!(figures().map(f64::round), [10.0, 25.0, 3.0]);
    for _ in 0..2 {
        let old = server.workers();
        server.reload();
        server.await_workers(2, &old);
        assert_eq!(figures().map(f64::round), [10.0, 0.0, 3.0]);
    }

    let many: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    assert_eq!(server.connect().post("/measure", many.join(";").as_bytes()).unwrap().status, 200);
    server.await_log("there may be 2000");
    let page = server.get("/metrics");
    assert!((660..670).contains(&page.text().matches("\nown_count{").count()));
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_labels_with_quotes_and_line_breaks() {
    let server = fixture("").start("");
    server.connect().post("/measure", "a\"} 1\nforged 2\\;é;".as_bytes()).unwrap();
    server.site.write("page", server.get("/metrics").body);
    assert_contains(&server.site.read("page"), r#"the_text="a\"} 1\nforged 2\\"} 1"#);
    let verdict =
        server.site.run(server.site.command("sh").args(["-c", "promtool check metrics <page"]));
    // It has its own taste in the fixture's names, and says so with the status 3.
    let is_about_a_name = |line: &str| {
        ["own_count ", "app_jobs_count ", "unlabelled "].iter().any(|name| line.starts_with(name))
    };
    assert!(
        matches!(verdict.code, 0 | 3) && verdict.text.lines().all(is_about_a_name),
        "{verdict:?}"
    );
}
