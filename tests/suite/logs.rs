//! The log: its file, its formats, and one that cannot be written.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use tine_tests::Signal::SIGUSR1;
use tine_tests::{Server, Site, assert_contains, wait_until};

use crate::fixture;

fn objects(site: &Site, file: &str) -> Vec<Value> {
    site.read(file).lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn access_lines(site: &Site, file: &str) -> Vec<Value> {
    objects(site, file).into_iter().filter(|line| line["logger"] == "tine::access").collect()
}

fn await_switch(server: &Server, file: &str) {
    let has_it = |process: &tine_tests::Process| {
        fs::read_link(format!("/proc/{}/fd/2", process.0))
            .ok()
            .is_none_or(|path| path == server.site.path(file))
    };
    wait_until("every process to have the new file", || server.site.processes().iter().all(has_it));
}

#[test]
fn json_has_a_field_for_each_value_and_no_text_escapes_from_one() {
    let mut server = fixture("").start(
        "--access-log --access-log-skip-health --log-format json --trusted-proxies 127.0.0.1",
    );
    server.get("/healthz");
    let head = b"GET /variable/a?\"\\ HTTP/1.1\r\nHost: a\r\nUser-Agent: \"\xff\t\r\nX-Request-Id: 7\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n";
    let status = server.connect().send(head).reply().unwrap().status;
    assert_eq!(
        server.connect().send(b"GET /\x1b\xff\" HTTP/1.1\r\n\r\n").reply().unwrap().status,
        400
    );
    for way in ["log", "panic"] {
        server.connect().post(&format!("/repeat?{way}"), b"\"}\n{").unwrap();
    }
    server.reload();
    assert_eq!(server.stop(), 0);

    let lines = access_lines(&server.site, "log");
    assert_eq!(lines.len(), 4);
    let line = lines.iter().find(|line| line["request_id"] == "7").unwrap();
    let wanted = json!({ "client": "192.0.2.1", "method": "GET", "target": "/variable/a?\"\\", "protocol": "HTTP/1.1", "status": status, "user_agent": "\"\u{fffd}", "role": "worker", "generation": 1 });
    wanted
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&line[name], value, "{line}"));
    assert!(
        line["seconds"].is_f64()
            && line["bytes"].is_u64()
            && line["time"].is_string()
            && line["pid"].is_u64()
    );
    assert!(lines.iter().any(|line| line["target"] == "/\u{1b}\u{fffd}\""));
    assert!(objects(&server.site, "log").iter().any(|line| line["message"] == "\"}\n{"));
}

#[test]
#[ignore = "needs logrotate"]
fn ten_rotations_under_load_with_reloads_lose_and_tear_no_line() {
    let mut server =
        fixture("").start("--access-log --log-format json --log-file app.log --pidfile master.pid");
    let (site, tools) = (&*server.site.clone(), Site::new("/dev/null"));
    let recipe = include_str!("../../deploy/logrotate.conf")
        .replace("/var/log/app/app.log", site.path("app.log").to_str().unwrap())
        .replace("/run/app/master.pid", site.path("master.pid").to_str().unwrap())
        .replace("su app app", "");
    tools.write("recipe", recipe);
    let is_over = AtomicBool::new(false);
    let requests: usize = thread::scope(|scope| {
        let client = || {
            let (mut client, long) = (server.connect(), "x".repeat(9000));
            let requests = (0..50_000).take_while(|_| !is_over.load(Relaxed));
            requests.map(|number| client.get(&format!("/?{}", &long[..number % 10 * 1000]))).count()
        };
        let clients = [(); 3].map(|()| scope.spawn(client));
        for round in 0..10 {
            wait_until("lines in the file", || {
                site.read("app.log").matches("tine::access").count() > 20
            });
            let rotation = tools.run(
                tools.system_command("logrotate").args(["--force", "--state", "state", "recipe"]),
            );
            assert_eq!(rotation.code, 0, "{rotation:?}");
            match round % 4 {
                0 => _ = server.reload(),
                1 => assert_eq!(server.ctl("upgrade").code, 0),
                _ => {}
            }
            await_switch(&server, "app.log");
        }
        is_over.store(true, Relaxed);
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(server.stop(), 0);
    assert_eq!(site.run(site.command("sh").args(["-c", "zcat -f app.log* >all"])).code, 0);
    assert_eq!((access_lines(site, "all").len(), &*server.log()), (requests, ""));
}

#[test]
fn usr1_and_a_reload_open_the_file_again_and_a_failure_keeps_the_old_one() {
    let site = fixture("");
    site.write("tine.toml", "log-file = 'app.log'");
    let server = site.start("--config tine.toml");
    let rename = |to: &str| fs::rename(site.path("app.log"), site.path(to)).unwrap();
    rename("first");
    server.master.signal(SIGUSR1);
    await_switch(&server, "app.log");
    rename("second");
    server.reload();
    await_switch(&server, "app.log");

    rename("third");
    fs::create_dir(site.path("app.log")).unwrap();
    server.master.signal(SIGUSR1);
    wait_until("the warning", || site.read("third").contains("cannot open the --log-file app.log"));
    assert_eq!(server.ctl("upgrade").code, 0);
    wait_until("the new master's line", || site.read("third").contains("upgrade complete"));
    site.write("tine.toml", "log-file = 'nowhere/app.log'");
    assert_contains(
        &server.try_reload().unwrap_err(),
        "cannot open the --log-file nowhere/app.log",
    );
    site.write("tine.toml", "");
    server.reload();
    await_switch(&server, "log");
}

#[test]
fn a_failed_start_is_told_on_standard_error_and_only_root_refuses_a_link() {
    let site = fixture("");
    let failure = site.run(&mut site.app("--log-file app.log --bind 192.0.2.1:1"));
    [&failure.text, &site.read("app.log")]
        .iter()
        .for_each(|text| assert_contains(text, "cannot bind"));
    symlink("app.log", site.path("link")).unwrap();
    let failure = site.run(&mut site.app("--log-file link --bind 192.0.2.1:1"));
    let is_root = nix::unistd::Uid::effective().is_root();
    assert_contains(&failure.text, if is_root { "it is a link" } else { "cannot bind" });
}

#[test]
fn a_full_disk_stops_no_request_and_its_lost_lines_are_counted() {
    let server = fixture("").start("--access-log --log-file /dev/full");
    let mut client = server.connect();
    (0..1000).for_each(|_| assert_eq!(client.get("/").status, 200));
    wait_until("the losses to be counted", || server.metric("tine_log_lines_lost_total") >= 1000.0);
}

#[test]
fn a_pipe_that_nobody_reads_stops_no_request_and_each_line_is_written_or_counted() {
    let site = fixture("");
    let mut child = site.app("--access-log").stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stderr.take().unwrap();
    let mut server = site.adopt(child).ready();
    let (mut client, target) = (server.connect(), format!("/?{}", "x".repeat(3000)));
    (0..3000).for_each(|_| assert_eq!(client.get(&target).status, 200));
    let lost = server.metric("tine_log_lines_lost_total") as usize;
    assert_eq!(client.post("/repeat?log", b"the application's own").unwrap().status, 200);
    let reader = thread::spawn(move || {
        let mut log = String::new();
        pipe.read_to_string(&mut log).map(|_| log)
    });
    drop(client);
    assert_eq!(server.stop(), 0);
    let written = reader.join().unwrap().unwrap().matches(&format!("{target:?} 200")).count();
    assert!(lost > 0 && written + lost == 3000, "{written} and {lost}");
}
